"""The files under a data set's folder, and the one rule that pairs labels with images.

A label belongs to the image of its name whose folders are most like its own. A tie is an error.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath

from uavdet.datasets.folders import place_names
from uavdet.errors import DatasetError
from uavdet.files import walk_files
from uavdet.media.images import IMAGE_SUFFIXES
from uavdet.names import fold

Pairs = dict[Path, list[Path]]  # each labelled image, and its label files


class Tree:
    def __init__(self, root: Path, more_images: Iterable[Path] = ()) -> None:
        """`more_images` lie under `root` too, but may be behind links that the walk leaves out."""
        self.root = root
        self.files = list(walk_files(root))
        walked = (file for file in self.files if file.suffix.lower() in IMAGE_SUFFIXES)
        self.images = list(dict.fromkeys([*walked, *more_images]))
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for image in self.images:
            self._by_name[fold(image.name)].append(image)
            self._by_name[fold(image.stem)].append(image)
        self._names = cache(place_names)
        self._image_folders = {self.folders(image) for image in self.images}
        self._image_places = frozenset[str]().union(*map(self._names, self._image_folders))

    def with_suffix(self, suffix: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() == suffix]

    def folders(self, file: Path) -> tuple[str, ...]:
        """The folders between the root and `file`."""
        return file.parts[len(self.root.parts) : -1]

    def places(self, file: Path) -> frozenset[str]:
        return self._names(self.folders(file))

    def has_namesake(self, label: Path) -> bool:
        return fold(label.stem) in self._by_name

    def pair(self, labels: Iterable[Path]) -> Pairs:
        """Pair files that each label one image. Files that are left out have no image."""
        claims: dict[tuple[str, ...], Pairs] = defaultdict(dict)  # by the images' folder
        for label in labels:
            own = self.places(label)
            beside_images = self.folders(label) in self._image_folders
            images = self._closest(self._by_name.get(fold(label.stem), []), own, beside_images)
            if len(images) > 1:
                images = [image for image in images if image.parent == label.parent] or images
            if len(images) > 1:  # VOC and LabelMe files name their image in full
                text = label.read_bytes()
                images = [image for image in images if os.fsencode(image.name) in text] or images
            if images:
                image = _only(images, str(label))
                claims[self.folders(image)].setdefault(image, []).append(label)
        return {image: files for own in claims.values() for image, files in self._from_closest_folders(own).items()}

    def image_named(self, written: str, origin: Path, place: str, subset: str = "") -> Path:
        """The image that the file `origin` names, perhaps by a path from another machine or with no suffix."""
        *folders, name = PureWindowsPath(written).parts or ("",)
        images = self._by_name.get(fold(name), [])
        shared = [_shared_tail(folders, image.parts[:-1]) for image in images]
        images = [image for image, count in zip(images, shared, strict=True) if count == max(shared)]
        whole_path_matches = bool(folders) and len(folders) in shared
        if len(images) > 1 or not whole_path_matches:
            own = self._names((*self.folders(origin), origin.stem, subset, *folders))
            images = self._closest(images, own, False)
        if not images and Path(written).is_absolute() and Path(written).is_file():
            return Path(written)
        if not images:
            raise DatasetError(f"{place}: there is no image {written!r} for it under {self.root}")
        return _only(images, place)

    def _closest(self, images: Sequence[Path], own: frozenset[str], beside_images: bool) -> list[Path]:
        """Of images with one name, those whose folders are most like a label's `own`."""
        likeness = {}
        for image in images:
            theirs = self.places(image)
            # Labels from day2/ are not for an image in day1/, even if day2/ has no image of that name.
            points_elsewhere = (own - theirs) & self._image_places
            if not (points_elsewhere and (theirs - own or beside_images)):
                likeness[image] = len(own & theirs), -len(theirs - own)
        return [image for image, value in likeness.items() if value == max(likeness.values())]

    def _from_closest_folders(self, claims: Pairs) -> Pairs:
        """Keep, for the images of one folder, the label folders most like it, and so no backups or predictions.

        Several remain where they differ only in names that the images' folders lack, such as one for each class.
        """
        home = self.folders(next(iter(claims)))
        own = self._names(home)
        folders = {self.folders(label) for labels in claims.values() for label in labels}
        likeness = {folder: (len(own & self._names(folder)), own == self._names(folder)) for folder in folders}
        best = {folder for folder, value in likeness.items() if value == max(likeness.values())}
        below = {folder for folder in folders if any(folder[: len(top)] == top for top in best - {home})}
        pairs = {}
        for image, labels in claims.items():
            kept = [label for label in labels if self.folders(label) in best]
            if kept := kept or [label for label in labels if self.folders(label) in below]:
                pairs[image] = kept
        return pairs


def _shared_tail(ours: Sequence[str], theirs: Sequence[str]) -> int:
    same = [fold(one) == fold(other) for one, other in zip(reversed(ours), reversed(theirs), strict=False)]
    return [*same, False].index(False)


def _only(images: list[Path], place: str) -> Path:
    if len(images) > 1:
        raise DatasetError(
            f"{place} could be for {images[0]} or {images[1]}. "
            "Give the images different names, or give labels and images folders of the same names."
        )
    return images[0]
