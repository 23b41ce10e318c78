"""The pipeline in host memory."""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from uavdet.geometry import Size, render
from uavdet.media import images
from uavdet.media.images import Pixels
from uavdet.pipeline.interface import Encoded, Pass, View
from uavdet.pipeline.nms import Found, select
from uavdet_engines.network import HostNetwork, Shape

if TYPE_CHECKING:
    from uavdet_engines.openvino_cpu import OpenVinoNetwork


class _Decoded(NamedTuple):
    pixels: Pixels
    reduction: int  # of each side, against the full-size image

    def canvas(self, view: View) -> Pixels:
        left, top, right, bottom = (edge // self.reduction for edge in view.region.corners)
        return render(self.pixels[top:bottom, left:right], view.placement)


class CpuPipeline:
    """One pass at a time, on every core."""

    batch = 1
    workers = 1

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
        while views[0].placement.bilinear and decoded.reduction < _reduction(views):
            # Halving is ten times as fast as averaging by any other factor.
            decoded = _Decoded(np.asarray(cv2.resize(decoded.pixels, None, fx=0.5, fy=0.5)), 2 * decoded.reduction)
        return decoded.canvas(views[0]) if len(views) == 1 else decoded

    def run(self, passes: Sequence[Pass]) -> list[Found]:
        [one] = passes
        tensor = _tensor(one)
        with self._lock:
            boxes, scores = self._network.run(tensor)
        return [select(boxes[0], scores[0], one.selection)]

    def close(self) -> None:
        """There is nothing that garbage collection does not free."""


class OpenVinoPipeline(CpuPipeline):
    """Passes that meet run side by side, each on its share of the cores."""

    def __init__(self, network: "OpenVinoNetwork") -> None:
        super().__init__(network)
        self._openvino = network
        self.batch = network.streams
        self.workers = network.streams

    def load(self, image: Encoded | Pixels, views: Sequence[View]) -> _Decoded | Pixels:
        """A new shape is compiled here, so that it holds up no other image."""
        picture = super().load(image, views)
        for canvas, count in Counter(view.placement.canvas for view in views).items():
            # The flexible form can round differently, and a survey's results must not depend on the photos before.
            self._openvino.prepare(_shape(canvas), count, fixed=len(views) > 1)
        return picture

    def run(self, passes: Sequence[Pass]) -> list[Found]:
        shape = _shape(passes[0].view.placement.canvas)
        outputs = self._openvino.run_each(shape, map(_tensor, passes), len(passes))
        rows = zip(outputs, passes, strict=True)
        return [select(boxes[0], scores[0], one.selection) for (boxes, scores), one in rows]


def _shape(canvas: Size) -> Shape:
    return 1, canvas.height, canvas.width, 3


def _tensor(one: Pass) -> Pixels:
    canvas: Pixels = one.picture if isinstance(one.picture, np.ndarray) else one.picture.canvas(one.view)
    return canvas[None]


def _reduction(views: Sequence[View]) -> int:
    """The most that the image may shrink beforehand, with no view enlarged again or moved off whole pixels."""
    aligned = math.gcd(8, *(edge for view in views for edge in view.region))
    spare = min(min(np.floor_divide(region.size, placement.resized).tolist()) for region, placement in views)
    return max(factor for factor in (1, 2, 4, 8) if factor <= min(aligned, max(spare, 1)))
