"""Labels as a reader finds them, and the cleaning that every format shares."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uavdet.datasets.dataset import Dataset, Sample, Split
from uavdet.errors import DatasetError, UavdetError
from uavdet.media.images import Header, orientation_steps, read_header
from uavdet.names import class_key

IGNORED = -1  # the class id of an ignored region
_IGNORED_CLASSES = {"dontcare", "dont care", "don't care", "ignore", "ignored", "ignored region", "ignored regions"}

Row = tuple[float, float, float, float, int]  # x1, y1, x2, y2, class id


@dataclass
class ImageLabels:
    image: Path
    rows: list[Row]
    stated_size: tuple[int, int] | None = None  # the width and height that the label file gives
    origin: str = ""  # where it gives them


@dataclass
class Labels:
    format: str
    classes: list[str]
    images: list[ImageLabels] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    fractions: bool = False  # coordinates are fractions of the width and height


# What a reader recognises at a path: a way to read each split, or one under None if the set is not split.
Parts = dict[Split | None, Callable[[], Labels]]


def clean(labels: Labels, split: Split | None) -> Dataset:
    """Boxes upright and inside their images, empty ones dropped, and classes like DontCare made ignored regions."""
    names: dict[str, str] = {}
    for name in labels.classes:
        if class_key(name) not in _IGNORED_CLASSES:
            names.setdefault(class_key(name), name.strip())
    ids = {key: class_id for class_id, key in enumerate(names)}
    # The last entry is the one that IGNORED indexes.
    new_ids = np.array([*(ids.get(class_key(name), IGNORED) for name in labels.classes), IGNORED], np.int64)
    samples = [_sample(image, labels, new_ids) for image in sorted(labels.images, key=lambda image: image.image)]
    return Dataset(tuple(names.values()), samples, labels.format, split, dict(+labels.notes))


def _sample(image: ImageLabels, labels: Labels, new_ids: NDArray[np.int64]) -> Sample:
    try:
        header = read_header(image.image)
    except UavdetError as error:
        raise DatasetError(f"{image.image}: {error}") from error
    except OSError as error:
        raise DatasetError(f"{image.image}: {error.strerror}") from error
    width, height = header.width, header.height
    rows = np.array(image.rows, np.float64).reshape(-1, 5)
    boxes, class_ids = rows[:, :4], new_ids[rows[:, 4].astype(np.int64)]
    corner = np.array([width, height, width, height])
    if labels.fractions:
        boxes = boxes * corner
    if image.stated_size not in (None, (width, height)):
        boxes = _turn_upright(boxes, image, header)
        labels.notes["images whose labels were turned upright"] += 1
    clipped = boxes.clip(0, corner).round(2)  # so that fractions give the very boxes that pixels give
    kept = (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
    objects = kept & (class_ids != IGNORED)
    labels.notes["boxes skipped as empty or outside the image"] += int((~kept).sum())
    labels.notes["boxes clipped to the image"] += int((abs(boxes - clipped) > 0.1).any(axis=1)[kept].sum())
    labels.notes["images with no objects"] += not objects.any()
    final = clipped.astype(np.float32)
    return Sample(image.image, width, height, final[objects], class_ids[objects], final[kept & ~objects])


def _turn_upright(boxes: NDArray[np.float64], image: ImageLabels, header: Header) -> NDArray[np.float64]:
    """A tool that overlooks EXIF labels the stored pixels, and gives itself away by swapping width and height."""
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
