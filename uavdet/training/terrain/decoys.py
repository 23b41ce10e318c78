"""Draws lumps like rocks, sticks and shrubs. Without them, a model takes any lump on open ground for an object."""

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.media.images import Pixels
from uavdet.training.terrain.pasting import MARGIN, Cutout, paste

SIDES = (20, 110)
HEAPED = (10, 40)  # lumps in a heap
ROCK_SHARE = 0.7  # the others keep the ground's colours, as plants do


def decoy(ground: Pixels, rng: np.random.Generator) -> Cutout:
    """A lump with the texture of `ground`, and faces that catch the light differently."""
    side = int(np.exp(rng.uniform(*np.log(SIDES))))
    extent = side + 2 * MARGIN
    left, top = rng.integers(len(ground) - extent, size=2)
    pixels = ground[top : top + extent, left : left + extent].astype(np.float32)
    if rng.random() < ROCK_SHARE:
        grey = pixels.mean(2, keepdims=True)
        grain = 1 + rng.uniform(0.03, 0.35) * (grey - grey.mean()) / (grey.std() + 1)
        warmth = rng.uniform(-0.04, 0.16) * np.array([1, 0, -1])
        pixels = grain * rng.uniform(35, 200) * (1 + warmth + rng.normal(0, 0.035, 3))
    pixels = pixels * _faces(extent, rng)[..., None]
    return Cutout(pixels.clip(0, 255).astype(np.uint8), _outline(side, rng), float(ground.mean()))


def heap(patch: Pixels, ground: Pixels, rng: np.random.Generator) -> None:
    """Cover much of `patch` with lumps, as on a scree or a shore."""
    for _ in range(rng.integers(*HEAPED)):
        paste(decoy(ground, rng), patch, rng)


def _faces(extent: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """The brightness of each pixel, which is that of the nearest of a few points."""
    count = int(rng.integers(2, 10))
    points = rng.uniform(0.15, 0.85, (count, 2, 1, 1)) * extent
    nearest = np.square(np.mgrid[:extent, :extent] - points).sum(1).argmin(0)
    light = np.exp(rng.normal(0, rng.uniform(0.1, 0.5), count)).clip(0.25, 1.5).astype(np.float32)
    return np.asarray(cv2.GaussianBlur(light[nearest], (0, 0), rng.uniform(0.3, extent / 20)), np.float32)


def _outline(side: int, rng: np.random.Generator) -> NDArray[np.float32]:
    count = int(rng.integers(5, 14))
    angles = (np.arange(count) + rng.uniform(-0.4, 0.4, count)) * 2 * np.pi / count
    radii = rng.uniform(rng.uniform(0.3, 0.9), 1, (count, 1)) * [rng.uniform(0.15, 1), 1] * side / 2
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) * radii + side / 2 + MARGIN
    mask = np.zeros((side + 2 * MARGIN, side + 2 * MARGIN), np.float32)
    cv2.fillPoly(mask, [corners.round().astype(np.int32)], (1,))
    return mask
