"""The splits that a data.yaml or obj.data names, whose images may lie outside its folder."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from uavdet.datasets.folders import IMAGE_FOLDERS, Finder, images_under
from uavdet.datasets.label_files import LabelFiles, require_labels, yolo_format
from uavdet.datasets.labels import Labels, Parts
from uavdet.datasets.text import read_lines
from uavdet.datasets.tree import Tree
from uavdet.datasets.yolo import Config
from uavdet.errors import DatasetError


def parts(config: Config) -> Parts:
    return {split: partial(_read, config, names) for split, names in config.sources.items()}


def _read(config: Config, names: list[str]) -> Labels:
    finder, home = Finder(), config.file.parent
    # `path` often dates from another machine, so the file's own folder is the next place to look.
    roots = [_absolute(root) for root in (finder.find(home, config.path), home) if root]
    images: list[Path] = []
    for name in names:
        source = finder.locate(roots, name)
        if source is None:
            raise DatasetError(f"{config.file} names {name}, which is not in {roots[0]}")
        images += images_under(source) if source.is_dir() else _listed(source, roots, finder)
    images = list(dict.fromkeys(map(_absolute, images)))
    tops = {folder: _top(folder, roots) for folder in {image.parent for image in images}}
    by_top: dict[Path, list[Path]] = defaultdict(list)
    for image in images:
        by_top[tops[image.parent]].append(image)
    labels = Labels("YOLO", config.classes, fractions=True)
    for top, own in by_top.items():
        tree = Tree(top, own)
        part = LabelFiles(tree, yolo_format(config), tree.with_suffix(".txt")).read(own)
        labels.images += part.images
        labels.notes += part.notes
    return require_labels(labels)


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # not `resolve`: labels lie beside a link, not its target


def _listed(file: Path, roots: list[Path], finder: Finder) -> Iterator[Path]:
    for place, name in read_lines(file):
        image = finder.locate([file.parent, *roots], name)
        if image is None:
            raise DatasetError(f"{place}: there is no image {name}")
        yield image


def _top(folder: Path, roots: list[Path]) -> Path:
    """Where to look for the labels of a folder's images: above its `images` folder, or else in the data set's."""
    for above in (folder, *folder.parents):
        if above.name.lower() in IMAGE_FOLDERS:
            return above.parent
        if above in roots:
            return above
    return folder
