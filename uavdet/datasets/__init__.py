"""Labelled images in the forms that data sets and labelling tools use, recognised from their path."""

from pathlib import Path

from uavdet.datasets.dataset import SPLITS, Dataset, Sample, Split
from uavdet.datasets.labels import clean
from uavdet.datasets.layout import recognise
from uavdet.errors import DatasetError

__all__ = ["SPLITS", "Dataset", "Sample", "Split", "load", "splits"]

_DEFAULT_ORDER: tuple[Split | None, ...] = (None, "val", "test", "train")


def splits(path: str | Path) -> tuple[Split, ...]:
    """The splits of the data set at `path`: none if it is all one piece."""
    parts = recognise(Path(path))
    return tuple(split for split in SPLITS if split in parts)


def load(path: str | Path, split: Split | None = None) -> Dataset:
    """Read labels and image sizes. With no `split`: the whole of an unsplit set, else val, test or train."""
    parts = recognise(Path(path))
    if split is None:
        split = next(name for name in _DEFAULT_ORDER if name in parts)
    if split not in parts:
        offered = "it is not split" if None in parts else "it has " + ", ".join(map(str, parts))
        raise DatasetError(f"{path} has no {split} split: {offered}.")
    dataset = clean(parts[split](), split)
    if not dataset.samples:
        raise DatasetError(f"{path} has no images" + (f" in its {split} split." if split else "."))
    return dataset
