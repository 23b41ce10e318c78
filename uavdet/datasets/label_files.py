"""Data sets with a label file for each image: which images they have, in which split."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from uavdet.datasets import yolo
from uavdet.datasets.dataset import Split
from uavdet.datasets.folders import IMAGE_FOLDERS, LABEL_FOLDERS, by_split, split_named
from uavdet.datasets.labels import ImageLabels, Labels, Parts, classes_in
from uavdet.datasets.text import read_lines
from uavdet.datasets.tree import Tree
from uavdet.errors import DatasetError
from uavdet.names import class_key

_UNLABELLED = "images without a label file"


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[Path, Path], ImageLabels]  # from a label file and its image
    classes: Sequence[str] | None = None  # None where the files name them
    fractions: bool = False


def yolo_format(config: yolo.Config) -> Format:
    return Format("YOLO", partial(yolo.read, config), config.classes, fractions=True)


class LabelFiles:
    """The label files of one format in a tree, paired with their images."""

    def __init__(self, tree: Tree, form: Format, files: Sequence[Path]) -> None:
        self.tree, self.format, self.files = tree, form, files
        self.pairs = tree.pair(files)

    def parts(self) -> Parts:
        """Splits are given by lists of images, or else by the names of folders."""
        if lists := self._lists():
            return {split: partial(self._read_listed, lists, split) for split in lists}
        groups: dict[Split | None, list[Path]] = defaultdict(list)
        for image in self._images():
            label = self.pairs.get(image, [image])[0]
            groups[split_named(*self.tree.folders(image), *self.tree.folders(label))].append(image)
        splits = by_split(groups)
        left_out = len(self.tree.images) - sum(map(len, splits.values()))
        return {split: partial(self.read, own, left_out) for split, own in splits.items()}

    def read(self, images: Sequence[Path], left_out: int = 0) -> Labels:
        # With no class list, taking the names from every split gives all of them the same ids.
        wanted = self.pairs if self.format.classes is None else [image for image in images if image in self.pairs]
        found = {image: self._merged(image) for image in wanted}
        classes = list(self.format.classes or classes_in(found.values()))
        labels = Labels(self.format.name, classes, fractions=self.format.fractions)
        labels.images = [found.get(image) or ImageLabels(image, []) for image in images]
        labels.notes[_UNLABELLED] = sum(image not in found for image in images)
        labels.notes["images skipped in folders with no labels or split"] = left_out
        labels.notes["label files skipped for want of an image"] = self._orphans()
        return labels

    def _images(self) -> list[Path]:
        """Unlabelled images count as empty scenes only among labelled ones. Elsewhere they may be masks or plots."""
        homes = {self._home(image) for image in self.pairs}
        return [image for image in self.tree.images if self._home(image) in homes]

    def _home(self, image: Path) -> tuple[str, ...]:
        """The image's folder, or the `images` folder above it, with its split."""
        folders = self.tree.folders(image)
        depth = max((n for n, name in enumerate(folders, 1) if name.lower() in IMAGE_FOLDERS), default=len(folders))
        return *folders[:depth], split_named(*folders) or ""

    def _orphans(self) -> int:
        used = {file for files in self.pairs.values() for file in files}
        folders = {self.tree.folders(file) for file in used}
        unused = (self.tree.folders(file) for file in self.files if file not in used and not _is_index(file))
        return sum(own in folders or not LABEL_FOLDERS.isdisjoint(map(str.lower, own)) for own in unused)

    def _merged(self, image: Path) -> ImageLabels:
        """Files for one image add up if each has its own classes. Otherwise they are rival versions."""
        first, *others = self.pairs[image]
        labels = self.format.read(first, image)
        for file in others:
            more = self.format.read(file, image)
            if more.rows == labels.rows:
                continue
            if {class_key(name) for _, name in more.rows} & {class_key(name) for _, name in labels.rows}:
                raise DatasetError(f"Both {first} and {file} label {image}, and they differ. Remove one of them.")
            labels.rows += more.rows
            labels.notes += more.notes
        return labels

    def _lists(self) -> dict[Split, list[Path]]:
        """Files such as val.txt, at the top or in ImageSets/. Beside them lie lists for one class, as car_val.txt."""
        lists: dict[Split, list[Path]] = defaultdict(list)
        for file in self.tree.with_suffix(".txt"):
            folders = [name.lower() for name in self.tree.folders(file)]
            in_place = not folders or folders[-1] == "imagesets" or folders[-2:] == ["imagesets", "main"]
            is_list = in_place and "_" not in file.stem and not self.tree.has_namesake(file)
            if is_list and not split_named(*folders) and (split := split_named(file.stem)):
                lists[split].append(file)
        if "train" in lists:
            lists["train"] = [file for file in lists["train"] if not _is_trainval(file)] or lists["train"]
        return lists

    def _read_listed(self, lists: dict[Split, list[Path]], split: Split) -> Labels:
        images = self._listed(lists[split])
        if any(map(_is_trainval, lists[split])):
            held_out = set(self._listed(lists.get("val", [])))
            images = [image for image in images if image not in held_out]
        return require_labels(self.read(images))

    def _listed(self, files: Iterable[Path]) -> list[Path]:
        lines = ((file, place, line) for file in files for place, line in read_lines(file))
        return list(dict.fromkeys(self.tree.image_named(line, file, place) for file, place, line in lines))


def require_labels(labels: Labels) -> Labels:
    """Missing label files must not pass for empty scenes."""
    if labels.images and labels.notes[_UNLABELLED] == len(labels.images):
        image = labels.images[0].image
        raise DatasetError(f"No image has a label file: {image} would need one that is called {image.stem} too")
    return labels


def _is_trainval(file: Path) -> bool:
    return "trainval" in file.stem.lower()


def _is_index(file: Path) -> bool:
    """Whether a file among the labels lists classes or images."""
    return yolo.is_class_list(file) or (file.stem.isalpha() and split_named(file.stem) is not None)
