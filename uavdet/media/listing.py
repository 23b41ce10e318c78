"""Finds the images and videos under the paths that a user gave."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from uavdet.files import walk_files
from uavdet.media.images import IMAGE_SUFFIXES
from uavdet.media.video import VIDEO_SUFFIXES

_UNREADABLE = (".arw", ".avif", ".cr2", ".cr3", ".dng", ".gif", ".heic", ".heif", ".jp2", ".jxl", ".nef")


@dataclass(frozen=True)
class Source:
    path: Path
    name: Path  # below the folder that was given, which the output folder mirrors

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


@dataclass
class Listing:
    sources: list[Source] = field(default_factory=list)
    faults: list[tuple[Path, str]] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # other files in the folders, by suffix


def list_sources(paths: Iterable[Path], out: Path | None) -> Listing:
    """Each file given, and the images and videos under each folder, less hidden ones and earlier output."""
    listing = Listing()
    for path in paths:
        if path.is_dir():
            before = len(listing.sources)
            _add_folder(listing, path, out)
            if len(listing.sources) == before:
                listing.faults.append((path, "the folder holds no image or video"))
        elif path.exists():
            listing.sources.append(Source(path, Path(path.name)))
        elif re.match(r"\w{2,}:/", str(path)):  # the rest is not shown, as it may hold a password
            scheme = str(path).partition(":")[0]
            listing.faults.append((Path(f"{scheme} URL"), "only files are read. For streams: uavdet-server --source"))
        else:
            listing.faults.append((path, "no such file or folder"))
    return listing


def _add_folder(listing: Listing, root: Path, out: Path | None) -> None:
    def report(error: OSError) -> None:
        listing.faults.append((Path(error.filename), str(error.strerror)))

    for _, paths in groupby(walk_files(root, report, skip=out), lambda path: path.parent):
        _add_files(listing, list(paths), root)


def _add_files(listing: Listing, paths: list[Path], root: Path) -> None:
    pictures = {path.stem for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES:
            listing.sources.append(Source(path, path.relative_to(root)))
        elif suffix in _UNREADABLE and path.stem not in pictures:  # a raw file beside its JPEG hides nothing
            listing.faults.append((path, "this kind of picture cannot be read: convert it to JPEG, PNG or TIFF"))
        else:
            listing.skipped[suffix or "no suffix"] += 1
