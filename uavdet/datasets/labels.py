"""Labels as a reader finds them, and the cleaning that every format shares."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uavdet.datasets.dataset import Dataset, Sample, Split
from uavdet.errors import DatasetError, UavdetError
from uavdet.media.images import Header, orientation_steps, read_header
from uavdet.names import class_key, fold

IGNORED = "ignored"  # the class of an ignored region
_IGNORED_CLASSES = {"dontcare", "dont care", "don't care", "ignore", "ignored", "ignored region", "ignored regions"}
NOT_AREAS = "shapes skipped as they are no box or outline"

Box = tuple[float, float, float, float]  # x1, y1, x2, y2
Row = tuple[Box, str]  # with its class


@dataclass
class ImageLabels:
    image: Path
    rows: list[Row]
    stated_size: tuple[int, int] | None = None  # the width and height that the label file gives
    origin: str = ""  # where it gives them
    notes: Counter[str] = field(default_factory=Counter)


@dataclass
class Labels:
    format: str
    classes: list[str]
    images: list[ImageLabels] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    fractions: bool = False  # coordinates are fractions of the width and height


# What is recognised at a path: a way to read each split, or one under None if the set is not split.
Parts = dict[Split | None, Callable[[], Labels]]


def stated_size(width: float, height: float) -> tuple[int, int] | None:
    """Some tools write 0 for a size that they do not know."""
    return (round(width), round(height)) if width and height else None


def bounds(points: Iterable[tuple[float, float]]) -> Box:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def rotated_bounds(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """The bounds of `box` once it is turned clockwise about `pivot`, by default its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    x, y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = [(dx, dy) for dx in (x1 - x, x2 - x) for dy in (y1 - y, y2 - y)]
    return bounds((x + dx * cos - dy * sin, y + dx * sin + dy * cos) for dx, dy in corners)


def classes_in(images: Iterable[ImageLabels]) -> list[str]:
    """For formats that have no class list."""
    names = {name for image in images for _, name in image.rows}
    return sorted(names, key=lambda name: (fold(name), name))


def clean(labels: Labels, split: Split | None) -> Dataset:
    """Boxes upright and inside their images, empty ones dropped, and classes like DontCare made ignored regions."""
    names: dict[str, str] = {}
    for name in labels.classes:
        if class_key(name) not in _IGNORED_CLASSES:
            names.setdefault(class_key(name), name.strip())
    positions = {key: class_id for class_id, key in enumerate(names)}
    ids = {name: positions.get(class_key(name), -1) for name in (*labels.classes, IGNORED)}
    samples = [_sample(image, labels, ids) for image in sorted(labels.images, key=lambda image: image.image)]
    return Dataset(tuple(names.values()), samples, labels.format, split, dict(+labels.notes))


def _sample(image: ImageLabels, labels: Labels, ids: dict[str, int]) -> Sample:
    try:
        header = read_header(image.image)
    except UavdetError as error:
        raise DatasetError(f"{image.image}: {error}") from error
    except OSError as error:
        raise DatasetError(f"{image.image}: {error.strerror}") from error
    if not all(name.strip() for _, name in image.rows):
        raise DatasetError(f"{image.origin or image.image}: a box has a class with no name")
    width, height = header.width, header.height
    boxes = np.array([box for box, _ in image.rows], np.float64).reshape(-1, 4)
    class_ids = np.array([ids[name] for _, name in image.rows], np.int64)
    corner = np.array([width, height, width, height])
    if labels.fractions:
        boxes = boxes * corner
    if image.stated_size not in (None, (width, height)):
        boxes = _turn_upright(boxes, image, header)
        labels.notes["images whose labels were turned upright"] += 1
    clipped = boxes.clip(0, corner).round(2)  # so that fractions give the very boxes that pixels give
    kept = (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
    objects = kept & (class_ids >= 0)
    labels.notes.update(image.notes)
    labels.notes["boxes skipped as empty or outside the image"] += int((~kept).sum())
    labels.notes["boxes clipped to the image"] += int((abs(boxes - clipped) > 0.1).any(axis=1)[kept].sum())
    labels.notes["images with no objects"] += not objects.any()
    final = clipped.astype(np.float32)
    return Sample(image.image, width, height, final[objects], class_ids[objects], final[kept & ~objects])


def _turn_upright(boxes: NDArray[np.float64], image: ImageLabels, header: Header) -> NDArray[np.float64]:
    """A tool that ignores EXIF labels the stored pixels, and states their width and height."""
    if image.stated_size != header.stored:
        stated, actual = (" x ".join(map(str, size or ())) for size in (image.stated_size, header.size))
        raise DatasetError(
            f"{image.origin}: the labels are for an image of {stated}, but {image.image.name} is {actual}. "
            "Was it resized or turned after labelling?"
        )
    _, mirror_x, mirror_y = orientation_steps(header.orientation)
    boxes = boxes[:, [1, 0, 3, 2]]
    if mirror_x:
        boxes[:, [0, 2]] = header.width - boxes[:, [2, 0]]
    if mirror_y:
        boxes[:, [1, 3]] = header.height - boxes[:, [3, 1]]
    return boxes
