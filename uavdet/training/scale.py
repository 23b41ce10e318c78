"""Works out from the training data how far a model's input may be shrunk before it is tiled."""

from collections.abc import Sequence

import numpy as np

from uavdet.datasets import Sample
from uavdet.pipeline.tiling import SHRINK

LARGE_OBJECT = 1 / 16  # of the image's long side
STILL_SCALE = 0.3  # images that the input shrinks more are stills of many megapixels
OBJECT_PIXELS = 24  # the least that a typical object in such a still should measure in the input


def min_scale(samples: Sequence[Sample], input_size: int) -> float | None:
    """The manifest's `min_scale`. None for large objects, which grow with the picture and which tiles would cut up."""
    counts = [len(sample.boxes) for sample in samples]
    image_sides = np.repeat([max(sample.width, sample.height) for sample in samples], counts)
    object_sides = np.concatenate([(sample.boxes[:, 2:] - sample.boxes[:, :2]).max(1) for sample in samples])
    if not len(object_sides) or np.percentile(object_sides / image_sides, 25) >= LARGE_OBJECT:
        return None
    whole = input_size / float(np.median(image_sides))
    least = SHRINK * whole
    if whole < STILL_SCALE:
        least = max(least, OBJECT_PIXELS / float(np.median(object_sides)))
    return min(least, 1)
