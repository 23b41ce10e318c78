"""What is scored: the thresholds, the classes, and the boxes outside ignored regions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from uavdet.datasets.dataset import Dataset, Sample
from uavdet.detections import Detections
from uavdet.errors import DatasetError
from uavdet.names import class_key
from uavdet.options import Options

OPTIONS = Options(conf=0.001, iou=0.6, max_detections=500, tile="off")
UNSCORED = -1


def describe(options: Options) -> str:
    return (
        f"COCO AP (101 points, IoU 0.50:0.95); scores above {options.conf:g}, NMS by class at IoU {options.iou:g}, "
        f"{options.max_detections} detections an image, tiling {options.tile}; "
        "boxes at least half in ignored regions left out, as in the VisDrone toolkit"
    )


def match_classes(dataset: Dataset, model_classes: Sequence[str]) -> NDArray[np.int64]:
    """For each of the model's classes, the id of the data set's class of that name, or UNSCORED."""
    ids = {class_key(name): class_id for class_id, name in enumerate(dataset.classes)}
    matched = [ids.get(class_key(name), UNSCORED) for name in model_classes]
    labelled = {class_id for sample in dataset.samples for class_id in sample.class_ids.tolist()}
    if not labelled:
        raise DatasetError("The data set has no labelled objects, so there is nothing to score.")
    if unknown := sorted(labelled.difference(matched)):
        shared = ",".join(dataset.classes[class_id] for class_id in sorted(labelled.intersection(matched)))
        raise DatasetError(
            f"The model has no class called {', '.join(dataset.classes[class_id] for class_id in unknown)}; "
            f"its classes are {', '.join(model_classes)}.\nTrain it on these, or match them with --merge NAME=a,b"
            + (f", or score only the shared ones with --classes {shared}" if shared else ".")
        )
    return np.array(matched, np.int64)


@dataclass(frozen=True, eq=False)
class Frame:
    """The true and the found boxes of one image that count, with the data set's class ids."""

    true_boxes: NDArray[np.float32]
    true_ids: NDArray[np.int64]
    boxes: NDArray[np.float32]  # best score first
    ids: NDArray[np.int64]
    scores: NDArray[np.float32]


def counted(sample: Sample, found: Detections, class_ids: NDArray[np.int64]) -> Frame:
    ids = class_ids[found.class_ids]
    true = ~mostly_inside(sample.boxes, sample.ignored)
    kept = ~mostly_inside(found.boxes, sample.ignored) & (ids != UNSCORED)
    return Frame(sample.boxes[true], sample.class_ids[true], found.boxes[kept], ids[kept], found.scores[kept])


def mostly_inside(boxes: NDArray[np.float32], regions: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether at least half of each box lies in the union of the regions."""
    if not len(regions):
        return np.zeros(len(boxes), bool)
    # The regions' edges cut the image into cells, each wholly covered or not.
    xs, ys = np.unique(regions[:, 0::2]), np.unique(regions[:, 1::2])
    covered = np.zeros((len(ys) - 1, len(xs) - 1))
    for x1, y1, x2, y2 in regions:
        covered[slice(*ys.searchsorted([y1, y2])), slice(*xs.searchsorted([x1, x2]))] = 1
    exact = boxes.astype(np.float64)
    widths = np.diff(np.clip(xs, exact[:, :1], exact[:, 2:3]))
    heights = np.diff(np.clip(ys, exact[:, 1:2], exact[:, 3:]))
    inside: NDArray[np.float64] = ((heights @ covered) * widths).sum(axis=1)
    areas: NDArray[np.float64] = (exact[:, 2:] - exact[:, :2]).prod(axis=1)
    return (inside > 0) & (2 * inside >= areas)
