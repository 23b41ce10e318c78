"""The pipeline in host memory."""

import math
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uavdet.geometry import render
from uavdet.media import images
from uavdet.media.images import Pixels
from uavdet.pipeline.interface import Encoded, Pass, View
from uavdet.pipeline.nms import Found, select
from uavdet_engines.network import HostNetwork


class _Decoded(NamedTuple):
    pixels: Pixels
    reduction: int  # of each side, against the full-size image

    def canvas(self, view: View) -> Pixels:
        left, top, right, bottom = (edge // self.reduction for edge in view.region.corners)
        return render(self.pixels[top:bottom, left:right], view.placement)


class CpuPipeline:
    batch = 1  # one image keeps every core busy, so a batch would only add delay

    def __init__(self, network: HostNetwork) -> None:
        self._network = network
        self._lock = threading.Lock()

    def load(self, image: Encoded | Pixels, views: Sequence[View]) -> _Decoded | Pixels:
        """A lone view is rendered at once, beside the network's work. Tiles come later, to save memory."""
        if isinstance(image, Encoded):
            pixels = images.decode(image.data, image.header, _reduction(views))
            decoded = _Decoded(pixels, image.header.width // pixels.shape[1])
        else:
            decoded = _Decoded(image, 1)
        return decoded.canvas(views[0]) if len(views) == 1 else decoded

    def run(self, passes: Sequence[Pass]) -> list[Found]:
        [(picture, view, selection)] = passes
        canvas = picture if isinstance(picture, np.ndarray) else picture.canvas(view)
        with self._lock:
            boxes, scores = self._network.run(canvas[None])
        return [select(boxes[0], scores[0], selection)]

    def close(self) -> None:
        """There is nothing that garbage collection does not free."""


def _reduction(views: Sequence[View]) -> int:
    """The most that decoding may shrink the image, with no view enlarged again or moved off whole pixels."""
    aligned = math.gcd(8, *(edge for view in views for edge in view.region))
    spare = min(min(region.width // resized.width, region.height // resized.height) for region, (resized, _) in views)
    return max(factor for factor in (1, 2, 4, 8) if factor <= min(aligned, max(spare, 1)))
