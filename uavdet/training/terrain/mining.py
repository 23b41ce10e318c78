"""Finds the patches of terrain on which a model sees objects that are not there."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.datasets import Sample
from uavdet.detector import Detector
from uavdet.geometry import iou
from uavdet.media.images import Pixels
from uavdet.training.views import read_sample

PATCH = 192  # pixels a side
SCALES = (0.3, 1.2)  # the range in which each picture is looked at
LEAST_SCORE = 0.02
SWAPPED_SHARE = 0.3  # of looks, whose colour channels change places
MOST_A_LOOK = 18  # so that one confusing picture cannot fill the set
PLAIN_A_LOOK = 6  # patches from anywhere, as lumps and people stand out on plain ground


def mine(detector: Detector, sample: Sample, rng: np.random.Generator) -> Iterator[tuple[float, Pixels]]:
    """Scores and patches from one look at `sample`: its false alarms, and then plain ground, which scores 0.

    Its labelled boxes are real, and left out.
    """
    scale = max(float(np.exp(rng.uniform(*np.log(SCALES)))), PATCH / min(sample.width, sample.height))
    resized = cv2.resize(read_sample(sample), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    pixels = _recoloured(np.asarray(resized, np.uint8), rng)
    found = detector(_padded(pixels, detector.manifest.input_size), conf=LEAST_SCORE, tile=detector.manifest.input_size)
    real = np.concatenate([sample.boxes, sample.ignored]) * scale
    last_corner = np.array(pixels.shape[1::-1]) - PATCH
    taken = np.zeros((0, 4), np.float32)

    def cut(centre: NDArray[Any]) -> Pixels | None:
        nonlocal taken
        left, top = (centre - PATCH * rng.uniform(0.3, 0.7, 2)).clip(0, last_corner).astype(int)
        patch = np.array([[left, top, left + PATCH, top + PATCH]], np.float32)
        if iou(patch, real).any() or (iou(patch, taken) > 0.25).any():
            return None
        taken = np.concatenate([taken, patch])
        return pixels[top : top + PATCH, left : left + PATCH].copy()

    for box, score in zip(found.boxes, found.scores.tolist(), strict=True):
        if len(taken) < MOST_A_LOOK and (alarm := cut((box[:2] + box[2:]) / 2)) is not None:
            yield score, alarm
    for centre in rng.uniform(0, pixels.shape[1::-1], (PLAIN_A_LOOK, 2)):
        if (plain := cut(centre)) is not None:
            yield 0, plain


def _padded(pixels: Pixels, side: int) -> Pixels:
    """The detector would enlarge a smaller picture."""
    return np.pad(pixels, [(0, max(side - extent, 0)) for extent in pixels.shape[:2]] + [(0, 0)])


def _recoloured(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Another season, light and camera, as there are few sites."""
    mean = max(float(pixels[::8, ::8].mean()), 1)
    saturation = rng.uniform(0.3, 1.8)
    contrast = rng.uniform(0.8, 2.2)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    if rng.random() < SWAPPED_SHARE:
        mixing = rng.permutation(mixing)
    tint = rng.uniform(0.85, 1.15, (3, 1))
    offset = np.full(3, rng.uniform(80, 140) - contrast * mean)
    return np.asarray(cv2.transform(pixels, tint * np.column_stack([contrast * mixing, offset])), np.uint8)
