"""How an image becomes the network's input, for training, the CPU and the GPU alike.

The image is scaled to fit, by area averaging or bilinearly, and put at the top left of a padded canvas.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.errors import OptionError

PAD_VALUE = 114
MIN_SIDE, MAX_SIDE = 32, 4096  # of the network's input


class Size(NamedTuple):
    width: int
    height: int

    @property
    def area(self) -> int:
        return self.width * self.height

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


class Region(NamedTuple):
    """Whole pixels of an upright image."""

    left: int
    top: int
    width: int
    height: int

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)

    @property
    def corners(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.width, self.top + self.height


class Placement(NamedTuple):
    resized: Size
    canvas: Size
    bilinear: bool = False

    def averages(self, source: Size) -> bool:
        """Whether `source` is resized by area averaging. Bilinear sampling would skip pixels below half size."""
        least = 2 if self.bilinear else 1
        return source.width >= least * self.resized.width and source.height >= least * self.resized.height


@dataclass(frozen=True)
class Framing:
    """The canvases that a network takes."""

    limit: Size  # an image is scaled to fit this
    multiple: int
    fixed: tuple[Size, ...] = ()  # if any, the only canvases there are
    stretch: bool = False  # an image fills the limit, whatever its shape
    bilinear: bool = False  # down to half size

    @classmethod
    def of(cls, size: int | tuple[int, int], multiple: int) -> Framing:
        """`size` is the long side, or the width and height of one fixed canvas."""
        sides = np.asarray(size)
        if sides.dtype.kind not in "iu" or sides.shape not in ((), (2,)):
            raise OptionError(f"size must be a whole number, or a width and a height, not {size!r}")
        limit = Size(*np.broadcast_to(sides, 2).tolist())
        if not MIN_SIDE <= min(limit) <= max(limit) <= MAX_SIDE:
            raise OptionError(f"size must be from {MIN_SIDE} to {MAX_SIDE} pixels a side, not {size}")
        return cls(limit, multiple, (_round_up(limit, multiple),) if sides.shape else ())

    def place(self, region: Size, max_scale: float = math.inf) -> Placement:
        """Scale `region` as large as the limit and canvases allow, on the smallest canvas that holds it."""
        if self.stretch:
            return Placement(self.limit, self.limit, self.bilinear)
        if not self.fixed:
            resized = _fit(region, self.limit, max_scale)
            return Placement(resized, _round_up(resized, self.multiple), self.bilinear)
        choices = [
            Placement(_fit(region, Size(*map(min, canvas, self.limit)), max_scale), canvas, self.bilinear)
            for canvas in self.fixed
        ]
        return max(choices, key=lambda choice: (choice.resized.area, -choice.canvas.area))


def _fit(region: Size, limit: Size, max_scale: float) -> Size:
    scale = min(limit.width / region.width, limit.height / region.height, max_scale)
    return Size(max(round(region.width * scale), 1), max(round(region.height * scale), 1))


def _round_up(size: Size, multiple: int) -> Size:
    return Size(*(side + -side % multiple for side in size))


def render(pixels: NDArray[np.uint8], placement: Placement) -> NDArray[np.uint8]:
    """H x W x 3 pixels on their canvas. kernels/render.cu does the same on the GPU."""
    width, height = placement.resized
    canvas = np.empty((placement.canvas.height, placement.canvas.width, 3), np.uint8)
    canvas[height:] = PAD_VALUE
    canvas[:, width:] = PAD_VALUE
    method = cv2.INTER_AREA if placement.averages(Size(pixels.shape[1], pixels.shape[0])) else cv2.INTER_LINEAR
    cv2.resize(pixels, placement.resized, canvas[:height, :width], interpolation=method)
    return canvas


def restore(boxes: NDArray[np.float32], placement: Placement, region: Region) -> NDArray[np.float32]:
    """N x 4 boxes on a canvas, in pixels of the image and clipped to the region that the canvas shows."""
    scale = np.array([region.width / placement.resized.width, region.height / placement.resized.height] * 2, np.float32)
    corners = np.array(region.corners, np.float32)
    moved: NDArray[np.float32] = boxes * scale + corners[[0, 1, 0, 1]]
    return moved.clip(corners[[0, 1, 0, 1]], corners[[2, 3, 2, 3]])


def area(boxes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Of N x 4 boxes, each x1, y1, x2, y2."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def intersection(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.float32]:
    """N x M areas that N x 4 and M x 4 boxes share."""
    width = (np.minimum(a[:, None, 2], b[:, 2]) - np.maximum(a[:, None, 0], b[:, 0])).clip(0)
    height = (np.minimum(a[:, None, 3], b[:, 3]) - np.maximum(a[:, None, 1], b[:, 1])).clip(0)
    return np.asarray(width * height)


def iou(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.float32]:
    """N x M intersections over unions of N x 4 and M x 4 boxes."""
    shared = intersection(a, b)
    return np.asarray(shared / (area(a)[:, None] + area(b) - shared).clip(1e-9))
