"""Finding a data set's files: its splits, its images, and the label file of each."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

from uavdet.datasets.dataset import Split
from uavdet.errors import DatasetError
from uavdet.media.images import IMAGE_SUFFIXES
from uavdet.names import fold

_SPLIT_WORDS: dict[str, Split] = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation"), "val")


def split_named(name: str) -> Split | None:
    """The split that a name like `instances_val2017` or `VisDrone2019-DET-train` speaks of."""
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def by_split(paths: Iterable[Path]) -> dict[Split | None, Path]:
    """The paths that are named after a split."""
    found: dict[Split | None, Path] = {}
    for path in paths:
        split = split_named(path.name)
        if split and found.setdefault(split, path) != path:
            raise DatasetError(f"Both {found[split]} and {path} look like the {split} split. Give the path of one.")
    return found


def entries(folder: Path, *suffixes: str) -> list[Path]:
    """A folder's entries, less hidden ones such as the `._` twins that macOS adds."""
    if not folder.is_dir():
        return []
    visible = (path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")
    return sorted(path for path in visible if not suffixes or path.suffix.lower() in suffixes)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def images_under(folder: Path) -> Iterator[Path]:
    for path in entries(folder):
        if path.is_dir():
            yield from images_under(path)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            yield path


class Finder:
    """Looks up names as Windows and macOS do, whatever their case, accent encoding or kind of slash.

    Each folder is listed once.
    """

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}

    def find(self, folder: Path, name: str) -> Path | None:
        if os.path.lexists(exact := folder / name):
            return exact
        for part in PureWindowsPath(name).parts:
            if folder not in self._listings:
                self._listings[folder] = {fold(path.name): path for path in entries(folder)}
            found = folder / part if part == ".." else self._listings[folder].get(fold(part))
            if found is None:
                return None
            folder = found
        return folder

    def first(self, folders: Iterable[Path], name: str) -> Path | None:
        return next(filter(None, (self.find(folder, name) for folder in folders)), None)


def pair_labels(
    places: Iterable[tuple[Path, Path]], suffix: str, notes: Counter[str]
) -> list[tuple[Path, Path | None]]:
    """For each image and the folder of its labels, the image and its label file, if it has one."""
    finder, places = Finder(), list(places)
    pairs = [(image, finder.find(folder, image.stem + suffix)) for image, folder in places]
    if places and not any(label for _, label in pairs):
        image, folder = places[0]
        raise DatasetError(f"No image has a label file: {image.name} would need {folder / (image.stem + suffix)}")
    notes["images without a label file"] += sum(label is None for _, label in pairs)
    return pairs


def count_orphans(pairs: list[tuple[Path, Path | None]], suffix: str, notes: Counter[str]) -> None:
    used = {label for _, label in pairs if label}
    present = {path for folder in {label.parent for label in used} for path in entries(folder, suffix)}
    notes["label files skipped for want of an image"] += sum(path.name != "classes.txt" for path in present - used)
