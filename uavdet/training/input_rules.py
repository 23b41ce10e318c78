"""Chooses, from the training data, the size at which a model sees images and whether they are thermal."""

from collections.abc import Sequence

import numpy as np

from uavdet.datasets import Sample
from uavdet.errors import OptionError
from uavdet.models import DetectionNetwork
from uavdet.training.views import read_sample

USUAL_SIZE = 640  # small images are enlarged to this, and no further
USABLE_SPAN = 0.7  # of the longest box that a head can give; augmentation enlarges objects
LONG_OBJECT_PERCENTILE = 98
_INSPECTED_IMAGES = 8
_GREY_TOLERANCE = 4  # mean levels between a pixel's channels; JPEG and overlays leave a few


def default_size(model_size: int, network: DetectionNetwork, samples: Sequence[Sample]) -> int:
    """The model's size, lowered for small images, and until the head can span the long objects."""
    image_side = float(np.median([max(sample.width, sample.height) for sample in samples]))
    size = min(max(image_side, USUAL_SIZE), USABLE_SPAN * spanning_size(network, samples))
    multiple = network.size_multiple
    return model_size if size >= model_size else int(size // multiple * multiple)


def spanning_size(network: DetectionNetwork, samples: Sequence[Sample]) -> float:
    """The input size past which long objects come out in pieces."""
    shares = [
        (sample.boxes[:, 2:] - sample.boxes[:, :2]).max(1) / max(sample.width, sample.height) for sample in samples
    ]
    return network.head.longest_side / float(np.percentile(np.concatenate(shares), LONG_OBJECT_PERCENTILE))


def uses_palettes(asked: bool | None, thermal_start: bool, samples: Sequence[Sample]) -> bool:
    """Only grey pictures can be shown in other palettes."""
    if not (thermal_start if asked is None else asked):
        return False
    for sample in samples[:: -(-len(samples) // _INSPECTED_IMAGES)]:
        if np.ptp(read_sample(sample)[::8, ::8], axis=2).mean() > _GREY_TOLERANCE:
            if asked:
                raise OptionError(f"--thermal needs grey pictures, and {sample.path} is in colour.")
            return False
    return True
