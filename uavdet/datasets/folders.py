"""What the names of a data set's folders and files say."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from uavdet.datasets.dataset import Split
from uavdet.files import is_hidden, walk_files
from uavdet.media.images import IMAGE_SUFFIXES
from uavdet.names import fold

T = TypeVar("T")

SPLIT_WORDS: dict[str, Split] = {
    "train": "train", "training": "train", "trainval": "train",
    "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
IMAGE_FOLDERS = frozenset({"images", "jpegimages"})
LABEL_FOLDERS = frozenset({"annotations", "labels"})
# These say what kind of file a folder holds, not which flight or split.
_GENERIC_WORDS = IMAGE_FOLDERS | LABEL_FOLDERS | {
    "image", "img", "imgs", "annotation", "label", "instances", "data", "obj", "imagesets", "main",
    "json", "txt", "xml", "coco", "voc", "yolo",
}  # fmt: skip


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", fold(name))


def split_named(*names: str) -> Split | None:
    """The split that a name like `instances_val2017` speaks of. Of several names, the first that has one counts."""
    return next((SPLIT_WORDS[word] for name in names for word in reversed(_words(name)) if word in SPLIT_WORDS), None)


def place_names(names: Iterable[str]) -> frozenset[str]:
    """Folder names less their generic words: `Day1_images/valid` and `labels/day1/val` give the same set."""
    found: set[str] = set()
    for name in names:
        words = [SPLIT_WORDS.get(word, word) for word in _words(name) if word not in _GENERIC_WORDS]
        found.update(filter(None, [" ".join(words), split_named(name)]))
    return frozenset(found)


def entries(folder: Path, *suffixes: str) -> list[Path]:
    """A folder's entries, less hidden ones such as the `._` files that macOS adds."""
    if not folder.is_dir():
        return []
    visible = (path for path in folder.iterdir() if not is_hidden(path.name))
    return sorted(path for path in visible if not suffixes or path.suffix.lower() in suffixes)


def images_under(folder: Path) -> list[Path]:
    return [path for path in walk_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


class Finder:
    """Looks up paths as Windows and macOS do, whatever their case, accent encoding or kind of slash."""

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

    def locate(self, folders: Iterable[Path], name: str) -> Path | None:
        """As `find`, but drops leading folders that date from another machine, as in `/content/set/train/images`."""
        parts = PureWindowsPath(name).parts
        tails = ["/".join(parts[start:]) for start in range(1, len(parts)) if place_names(parts[start:])]
        split = split_named(*reversed(parts))
        names = [name, *(tail for tail in tails if split_named(tail) == split)]
        if name.startswith("../"):  # Roboflow writes ../train/images for train/images
            names.insert(0, name.removeprefix("../"))
        folders = list(folders)
        return next(filter(None, (self.find(folder, tail) for tail in names for folder in folders)), None)


def by_split(groups: Mapping[Split | None, list[T]]) -> dict[Split | None, list[T]]:
    """Things grouped by the split in their path. A lone `test flight` among other folders makes no split."""
    if None in groups and "train" not in groups:
        return {None: [thing for group in groups.values() for thing in group]}
    return {split: group for split, group in groups.items() if split}
