"""Cuts labelled objects out of their pictures, and pastes them onto others."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.datasets import Sample
from uavdet.geometry import iou
from uavdet.media.images import Pixels
from uavdet.training.views import read_sample

SIDES = (24, 120)  # of an object's longer side: smaller ones have no outline to find, and larger ones are slow to cut
MARGIN = 6  # pixels around a box, from which GrabCut learns the ground's colours
FILL = (0.3, 0.85)  # the share of its box that a well-cut object covers
PASTED_SIDES = (10, 72)
SHADOW_SHARE = 0.7


class Cutout(NamedTuple):
    pixels: Pixels
    mask: NDArray[np.float32]
    ground: float  # the brightness around it


def cut_out(sample: Sample, class_id: int, most: int) -> Iterator[Cutout]:
    """Up to `most` of the objects of one class that stand alone."""
    sides = (sample.boxes[:, 2:] - sample.boxes[:, :2]).max(1)
    windows = sample.boxes.round() + np.array([-MARGIN, -MARGIN, MARGIN, MARGIN], np.float32)
    alone = (iou(windows, sample.boxes) > 0).sum(1) == 1
    inside = (windows >= 0).all(1) & (windows[:, 2:] <= [sample.width, sample.height]).all(1)
    windows = windows[(sample.class_ids == class_id) & (sides >= SIDES[0]) & (sides <= SIDES[1]) & alone & inside]
    if not len(windows):
        return
    image = read_sample(sample)
    for left, top, right, bottom in windows[:most].astype(int).tolist():
        pixels = image[top:bottom, left:right].copy()
        box = (MARGIN, MARGIN, right - left - 2 * MARGIN, bottom - top - 2 * MARGIN)
        labels = np.zeros(pixels.shape[:2], np.uint8)
        cv2.grabCut(pixels, labels, box, np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_RECT)
        mask = labels == cv2.GC_PR_FGD
        if FILL[0] < mask.sum() / (box[2] * box[3]) < FILL[1] and mask.any(1).sum() > 0.85 * box[3]:
            yield Cutout(pixels, mask.astype(np.float32), float(pixels[~mask].mean()))


def paste(cutout: Cutout, patch: Pixels, rng: np.random.Generator) -> tuple[int, int, int, int]:
    """Draw a cutout on a square patch, at any angle. Returns its left, top, width and height."""
    height, width = cutout.mask.shape
    side = max(height, width) - 2 * MARGIN
    scale = float(np.clip(side * rng.uniform(0.45, 1.1), *PASTED_SIDES)) / side
    angle = rng.uniform(0, 360) if rng.random() < 0.6 else 0
    move = cv2.getRotationMatrix2D((width / 2, height / 2), angle, scale)
    move[:, 2] += len(patch) * rng.uniform(0.15, 0.85, 2) - [width / 2, height / 2]
    layers = cv2.GaussianBlur(np.dstack([cutout.pixels * cutout.mask[..., None], cutout.mask]), (3, 3), 0.35 / scale)
    layers = cv2.warpAffine(layers, move, patch.shape[:2])
    colour, cover = layers[..., :3], layers[..., 3:]
    if rng.random() < SHADOW_SHARE:
        _cast_shadow(cover, patch, side * scale, rng)
    light = (patch.mean() / max(cutout.ground, 1)) ** 0.5
    patch[:] = (patch * (1 - cover) + colour * light).clip(0, 255)
    left, top, width, height = cv2.boundingRect((cover > 0.2).astype(np.uint8))
    return left, top, width, height


def _cast_shadow(cover: NDArray[Any], patch: Pixels, side: float, rng: np.random.Generator) -> None:
    reach = rng.normal(0, 0.17 * side, 2)
    moves = [np.column_stack([np.eye(2), share * reach]) for share in (1 / 3, 2 / 3, 1)]
    shadow = np.max([cv2.warpAffine(cover, move, patch.shape[:2]) for move in moves], 0)
    patch[:] = patch * (1 - rng.uniform(0.3, 0.85) * shadow[..., None])
