"""Patches whose colour is rare in their photo, such as clothing or a pack in open country."""

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.media.images import Pixels

_MOST_PATCHES = 5
_COMMON_SHARE = 5e-4  # a colour is common if this share of the pixels lies within `_NEAR` of it
_NEAR = 2
_LEAST_DISTANCE = 10.0  # from the nearest common colour, in CIELAB's a and b
_HALF_SCORE_DISTANCE = 50.0
_LEAST_PIXELS = 4


def rare_patches(pixels: Pixels) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Boxes and scores from 0 to 1, best first. Lightness plays no part, since sun and shade change it."""
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB)
    counts = cv2.calcHist([lab[::2, ::2]], [1, 2], None, [256, 256], [0, 256, 0, 256])
    nearby = cv2.boxFilter(counts, -1, (2 * _NEAR + 1,) * 2, normalize=False)
    is_rare = nearby < min(_COMMON_SHARE * counts.sum(), nearby.max())
    distances = cv2.distanceTransform(is_rare.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    rarity = cv2.calcBackProject([lab], [1, 2], distances, [0, 256, 0, 256], 1)
    mask = cv2.morphologyEx((rarity >= _LEAST_DISTANCE).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    patches = []
    for outline in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(outline)
        values = np.sort(rarity[y : y + height, x : x + width], axis=None)
        if len(values) >= _LEAST_PIXELS and (distance := float(values[-_LEAST_PIXELS])) >= _LEAST_DISTANCE:
            patches.append((distance / (distance + _HALF_SCORE_DISTANCE), x, y, x + width, y + height))
    rows = np.array(sorted(patches, reverse=True)[:_MOST_PATCHES], np.float32).reshape(-1, 5)
    return rows[:, 1:], rows[:, 0]
