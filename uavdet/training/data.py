"""Which images are learnt from and which judge the result. A test split is never read."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from uavdet import datasets
from uavdet.datasets import Dataset, Sample
from uavdet.errors import DatasetError
from uavdet.evaluation import match_classes
from uavdet.names import class_key

MIN_HELD_OUT, MAX_HELD_OUT = 2, 500


def load_training(path: Path) -> Dataset:
    return datasets.load(path, "train" if datasets.splits(path) else None)


def load_splits(path: Path, holdout: float, extras: Sequence[Path] = ()) -> tuple[Dataset, Dataset | None]:
    """The training images, and the val split or else `holdout` of them. None if that would hold no object.

    `extras` are data sets whose training images are only learnt from.
    """
    train = load_training(path)
    val = datasets.load(path, "val") if "val" in datasets.splits(path) else None
    if val is None:
        train, val = _hold_out(train, holdout)
    for extra in extras:
        train = _joined(train, extra)
    if not _has_objects(train):
        raise DatasetError(f"{path} has no labelled objects to train on. {train.summary()}")
    if val is None or not _has_objects(val):
        return train, None
    match_classes(val, train.classes)
    return train, val


def _joined(train: Dataset, path: Path) -> Dataset:
    extra = load_training(path)
    keys = [class_key(name) for name in train.classes]
    if unknown := [name for name in extra.classes if class_key(name) not in keys]:
        raise DatasetError(f"{path} has the class {unknown[0]!r}, which the first data set lacks.")
    class_ids = np.array([keys.index(class_key(name)) for name in extra.classes], np.int64)
    samples = [replace(sample, class_ids=class_ids[sample.class_ids]) for sample in extra.samples]
    return replace(train, samples=train.samples + samples, notes=Counter(train.notes) + Counter(extra.notes))


def _hold_out(dataset: Dataset, share: float) -> tuple[Dataset, Dataset | None]:
    count = min(int(share * len(dataset)), MAX_HELD_OUT)
    if count < MIN_HELD_OUT:
        return dataset, None
    held = set(sorted(dataset.samples, key=_split_hash)[:count])
    train = replace(dataset, samples=[sample for sample in dataset.samples if sample not in held])
    return train, replace(dataset, samples=[sample for sample in dataset.samples if sample in held], notes={})


def _split_hash(sample: Sample) -> int:
    """By name, so that adding or removing images moves few others across the line."""
    return zlib.crc32(sample.path.name.encode(errors="replace"))


def _has_objects(dataset: Dataset) -> bool:
    return any(len(sample.boxes) for sample in dataset.samples)
