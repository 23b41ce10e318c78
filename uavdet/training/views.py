"""A labelled image as training holds it: shrunk to a useful size, with its labels and ignored regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.datasets import Sample
from uavdet.errors import DatasetError, UavdetError
from uavdet.geometry import Framing, Region, Size
from uavdet.media.images import read_image
from uavdet.pipeline import interface, tiling

DETAIL = 4 / 3  # against the network's input: enough to zoom in, and little enough for bilinear sampling to zoom out
MIN_VISIBLE_SHARE, MIN_VISIBLE_SIDE = 0.25, 1.5  # of a box that an edge cuts; in pixels

Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class TrainingView:
    size: Size
    scale: float  # from these pixels to those of the network's input
    boxes: Floats
    class_ids: NDArray[np.int64]
    rarity: Floats  # summed up to each box

    @property
    def sampling_weight(self) -> float:
        """How often to show this view: more often with many or rare objects, and empty ones too."""
        return 1 + float(self.rarity[-1]) ** 0.5 / 2 if len(self.rarity) else 1

    @property
    def transposed(self) -> "TrainingView":
        return replace(self, size=Size(self.size.height, self.size.width), boxes=self.boxes[:, [1, 0, 3, 2]])

    def pick_object(self, rng: np.random.Generator) -> Floats:
        """The middle of a box, of a rare class rather than a common one."""
        box = self.boxes[self.rarity.searchsorted(rng.random() * self.rarity[-1])]
        return np.asarray((box[:2] + box[2:]) / 2)


class Viewer:
    """Turns a sample into the views that the detector would take of it: the whole, and a large one's tiles."""

    def __init__(self, samples: Sequence[Sample], framing: Framing, min_scale: float | None) -> None:
        self._framing = framing
        self._min_scale = min_scale
        counts = np.bincount(np.concatenate([sample.class_ids for sample in samples])).clip(min=1)
        self._rarity = np.minimum((counts.mean() / counts) ** 0.5, 4)

    def regions(self, sample: Sample) -> list[Region]:
        return [view.region for view in self._plan(sample)]

    def input_sizes(self, sample: Sample) -> list[Size]:
        return [view.placement.resized for view in self._plan(sample)]

    def stored_sizes(self, sample: Sample) -> list[Size]:
        return [
            min(region.size, Size(round(DETAIL * seen.width), round(DETAIL * seen.height)), key=lambda size: size.area)
            for region, seen in zip(self.regions(sample), self.input_sizes(sample), strict=True)
        ]

    def decode(self, sample: Sample) -> list[tuple[TrainingView, NDArray[np.int32]]]:
        image = read_sample(sample)
        views = zip(self.regions(sample), self.stored_sizes(sample), self.input_sizes(sample), strict=True)
        return [self._cut(sample, image, *view) for view in views]

    def _plan(self, sample: Sample) -> list[interface.View]:
        return tiling.plan(Size(sample.width, sample.height), "auto", self._framing, self._min_scale)

    def _cut(
        self, sample: Sample, image: NDArray[np.uint8], region: Region, size: Size, seen: Size
    ) -> tuple[TrainingView, NDArray[np.int32]]:
        left, top, right, bottom = region.corners
        pixels = np.zeros((size.height, size.width, 4), np.uint8)
        pixels[..., :3] = cv2.resize(image[top:bottom, left:right], size, interpolation=cv2.INTER_AREA)
        origin, scale = np.tile([left, top], 2), np.tile(np.divide(size, region.size), 2)
        for x1, y1, x2, y2 in ((sample.ignored - origin) * scale).round().clip(min=0).astype(int):
            pixels[y1:y2, x1:x2, 3] = 1
        boxes, kept = visible_parts((sample.boxes - origin) * scale, np.zeros(2), np.array(size, float))
        class_ids = sample.class_ids[kept]
        view = TrainingView(size, max(seen) / max(size), boxes[kept], class_ids, self._rarity[class_ids].cumsum())
        return view, pixels.view("<i4")[..., 0]


def read_sample(sample: Sample) -> NDArray[np.uint8]:
    try:
        return read_image(sample.path)
    except UavdetError as error:
        cause = str(error).removeprefix(f"{sample.path}: ")
        raise DatasetError(f"{sample.path}: {cause}\nFix or remove it, and run again with --resume.") from error


def visible_parts(boxes: Floats, low: Floats, high: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """N x 4 boxes cut to a window's corners, and whether enough of each is left to learn from."""
    first, second = boxes[:, :2].clip(low, high), boxes[:, 2:].clip(low, high)
    (width, height), (whole_width, whole_height) = (second - first).T, (boxes[:, 2:] - boxes[:, :2]).T
    large = np.minimum(width, height) > MIN_VISIBLE_SIDE
    return np.hstack([first, second]), large & (width * height > MIN_VISIBLE_SHARE * whole_width * whole_height)
