"""Scoring several classes as one, in both the data set and the model's results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.datasets.dataset import Dataset
from uavdet.detections import Detections
from uavdet.errors import OptionError
from uavdet.evaluation.matching import to_xywh
from uavdet.names import class_key


class Merge:
    """`Merge({"vehicle": ["car", "van"]})`. A name may be the data set's, the model's or both."""

    def __init__(self, groups: Mapping[str, Sequence[str]]) -> None:
        self.groups = groups
        self._targets: dict[str, str] = {}
        for target, names in groups.items():
            for name in (*names, target):
                if self._targets.setdefault(class_key(name), target) != target:
                    raise OptionError(f"{name!r} is merged into both {self._targets[class_key(name)]} and {target}")

    def check(self, known: Sequence[str]) -> None:
        """Refuses a name that is none of `known`, as a misspelt one would be left unmerged."""
        keys = set(map(class_key, known))
        for name in (name for names in self.groups.values() for name in names):
            if class_key(name) not in keys:
                offered = ", ".join(dict.fromkeys(known))
                raise OptionError(f"Neither the data set nor the model has a class {name!r}. They have: {offered}")

    def classes(self, names: Sequence[str]) -> tuple[tuple[str, ...], NDArray[np.int64]]:
        """The classes that remain, and the new id of each old one."""
        renamed = [self._targets.get(class_key(name), name) for name in names]
        merged = tuple(dict.fromkeys(renamed))
        return merged, np.array([merged.index(name) for name in renamed], np.int64)

    def dataset(self, dataset: Dataset) -> Dataset:
        classes, ids = self.classes(dataset.classes)
        samples = [replace(sample, class_ids=ids[sample.class_ids]) for sample in dataset.samples]
        return replace(dataset, classes=classes, samples=samples)

    def detections(self, found: Detections, iou: float) -> Detections:
        """An object that was boxed as two of a group's classes keeps its best box."""
        classes, ids = self.classes(found.class_names)
        found = replace(found, class_names=classes, class_ids=ids[found.class_ids])
        kept = np.ones(len(found), bool)
        for class_id in np.flatnonzero(np.bincount(ids) > 1):
            rows = np.flatnonzero(found.class_ids == class_id)
            best = cv2.dnn.NMSBoxes(to_xywh(found.boxes[rows]).tolist(), found.scores[rows].tolist(), 0.0, iou)
            kept[np.delete(rows, np.asarray(best, np.intp))] = False
        return found[kept]
