"""Made-up drone video: coloured patches drive over textured ground, under a camera that may move."""

from functools import cache

import cv2
import numpy as np

from uavdet.media.writers import video_writer

SIZE = WIDTH, HEIGHT = 320, 192
MARGIN = 200


@cache
def ground(seed=0):
    """Darker than any patch, so that the patch network finds nothing on it."""
    coarse = np.random.default_rng(seed).integers(10, 120, ((HEIGHT + 2 * MARGIN) // 6, (WIDTH + 2 * MARGIN) // 6))
    grey = cv2.resize(coarse.astype(np.uint8), (WIDTH + 2 * MARGIN, HEIGHT + 2 * MARGIN))
    return np.dstack([grey] * 3)


def pose(x=0, y=0, degrees=0):
    """2 x 3, from the ground to the picture."""
    matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), degrees, 1)
    matrix[:, 2] += x, y
    return matrix


def picture(cars=(), camera=None, seed=0):
    """Each car is x, y on the ground, and its class. It is 20 x 12 pixels."""
    world = ground(seed).copy()
    for x, y, class_id in cars:
        left, top = round(x) + MARGIN - 10, round(y) + MARGIN - 6
        world[top : top + 12, left : left + 20] = np.roll([250, 40, 40], class_id)
    matrix = pose() if camera is None else camera.copy()
    matrix[:, 2] -= matrix[:, :2] @ (MARGIN, MARGIN)
    return cv2.warpAffine(world, matrix, SIZE)


def write_clip(path, pictures, rate=10):
    with video_writer(path, rate) as writer:
        for index, pixels in enumerate(pictures):
            writer.write(pixels, index / rate)
    return path
