"""Writes report.html, which holds its own script and data, and the files of all finds."""

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from uavdet.files import write_atomically
from uavdet.survey.finds import Find
from uavdet.survey.formats import FORMATS, Feature, as_feature
from uavdet.survey.ground import camera_place, moved
from uavdet.survey.photos import CROP_SIDE, CROPS_A_STRIP
from uavdet.survey.placed import PlacedPhoto
from uavdet.survey.store import FILES

_SCRIPTS = ("map.js", "photo.js", "review.js")


def write_report(
    out: Path,
    photos: Sequence[PlacedPhoto],
    finds: Sequence[Find],
    unread: Sequence[tuple[str, str]],
    title: str,
    method: str,
) -> Path:
    """`unread` has the name of each file that was not looked at, and the cause."""
    features = [as_feature(rank, find) for rank, find in enumerate(finds, 1)]
    for suffix, form in FORMATS.items():
        write_atomically(out / f"finds.{suffix}", form.text(features).encode())
    numbers = {photo: number for number, photo in enumerate(photos)}
    data = {
        "title": title,
        "method": method,
        "files": FILES,
        "crops": {"side": CROP_SIDE, "inStrip": CROPS_A_STRIP},
        "unread": unread,
        "photos": [_photo(photo) for photo in photos],
        "finds": [_find(find, feature, numbers) for find, feature in zip(finds, features, strict=True)],
        "formats": {name: [form.head, form.separator, form.tail] for name, form in FORMATS.items()},
    }
    page = Template(_asset("report.html")).substitute(
        style=_asset("report.css"),
        script="\n".join(map(_asset, _SCRIPTS)),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),  # or a name could end the script
    )
    write_atomically(out / "report.html", page.encode())
    return out / "report.html"


def _asset(name: str) -> str:
    return (files("uavdet.survey") / "page" / name).read_text("utf-8")


def _photo(photo: PlacedPhoto) -> dict[str, Any]:
    camera = camera_place(photo.pose) if photo.pose else None
    outline = [moved(camera, corner) for corner in photo.outline] if camera and photo.outline is not None else []
    return {
        "name": photo.name,
        "key": photo.key,
        "size": photo.size.tolist(),
        "camera": camera,
        "outline": [[round(degrees, 7) for degrees in corner] for corner in outline],
        "obstacle": photo.obstacle,
        "warnings": photo.record.warnings,
    }


def _find(find: Find, feature: Feature, numbers: dict[PlacedPhoto, int]) -> dict[str, Any]:
    """The page reads the rest from the GeoJSON piece."""
    return {
        "sightings": [[numbers[photo], row] for photo, row in find.sightings],
        "pieces": {name: form.piece(feature) for name, form in FORMATS.items()},
    }
