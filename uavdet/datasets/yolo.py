"""YOLO and Darknet: a text file for each image, with boxes in fractions, and a file that names the classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from uavdet.datasets.dataset import Split
from uavdet.datasets.folders import SPLIT_WORDS, Finder, entries
from uavdet.datasets.labels import ImageLabels, bounds
from uavdet.datasets.text import index, number, read_lines
from uavdet.errors import DatasetError
from uavdet.names import fold

CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
_CLASS_LISTS = ("classes.txt", "labels.txt", "_classes.txt", "_darknet.labels", "data.yaml")
_NOTHING = ("", "null", "~", None)


@dataclass(frozen=True)
class Config:
    """A data.yaml, Darknet's obj.data, or a plain list of classes."""

    file: Path
    classes: list[str]
    sources: dict[Split | None, list[str]]  # each split's folders and lists of images, as written
    path: str = ""  # the folder that they are in
    has_keypoints: bool = False

    @classmethod
    def read(cls, file: Path) -> "Config":
        if file.suffix.lower() not in CONFIG_SUFFIXES:
            classes = [name for _, name in read_lines(file)]
            if not classes:
                raise DatasetError(f"{file} lists no class.")
            return cls(file, classes, {})
        fields = _parse(file)
        return cls(file, _classes(file, fields), _sources(fields), str(fields.get("path", "")), "kpt_shape" in fields)


def config_in(folder: Path) -> Path | None:
    for suffixes in ((".yaml", ".yml"), (".data",)):
        files = entries(folder, *suffixes)
        files = [file for file in files if file.stem.lower() == "data"] or [f for f in files if "names" in _parse(f)]
        if len(files) > 1:
            raise DatasetError(f"Both {files[0]} and {files[1].name} describe a data set. Give the path of one.")
        if files:
            return files[0]
    return None


def is_class_list(file: Path) -> bool:
    return file.name.lower() in _CLASS_LISTS or file.suffix.lower() == ".names"


def _parse(file: Path) -> dict[str, Any]:
    if file.suffix.lower() == ".data":
        lines = [line.partition("#")[0].partition("=") for _, line in read_lines(file)]
        return {fold(key.strip()): value.strip() for key, _, value in lines}
    try:
        fields = yaml.load(file.read_bytes(), yaml.BaseLoader)  # all values stay text: a class may be called `no`
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DatasetError(f"{file}{line}: not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise DatasetError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    return {fold(key): value for key, value in fields.items()} if isinstance(fields, dict) else {}


def _classes(file: Path, fields: dict[str, Any]) -> list[str]:
    names = fields.get("names")
    if isinstance(names, str) and (listing := Finder().locate([file.parent], names)) and listing.is_file():
        names = [name for _, name in read_lines(listing)]
    if isinstance(names, dict):
        names = [names.get(str(class_id)) for class_id in range(len(names))]
    if not (isinstance(names, list) and names and all(isinstance(name, str) and name for name in names)):
        raise DatasetError(
            f"{file}: `names` must list the classes, number them from 0 without gaps, or name a file that lists them."
        )
    for key in ("nc", "classes"):
        if isinstance(fields.get(key), str) and fields[key] not in (*_NOTHING, str(len(names))):
            raise DatasetError(f"{file}: `{key}` is {fields[key]}, but `names` has {len(names)} classes.")
    return names


def _sources(fields: dict[str, Any]) -> dict[Split | None, list[str]]:
    return {
        SPLIT_WORDS[key]: [str(name) for name in (value if isinstance(value, list) else [value])]
        for key, value in fields.items()
        if key in SPLIT_WORDS and key != "trainval" and value not in _NOTHING
    }


def read(config: Config, file: Path, image: Path) -> ImageLabels:
    labels = ImageLabels(image, [])
    for place, line in read_lines(file):
        stated, *values = (number(field, place) for field in line.rstrip(", \t").split() or [line])
        if config.has_keypoints:
            values = values[:4]
        if len(values) == 5:
            _check_score(values.pop(), place)
            labels.notes["rows whose sixth column was taken as a score, not an angle"] += 1
        box = bounds(_corners(values, line, place))
        if max(box) > 2:
            raise DatasetError(f"{place}: coordinates must be fractions of the image, from 0 to 1, not {line!r:.80}")
        labels.rows.append((box, config.classes[index(stated, len(config.classes), "the class", place)]))
    return labels


def _check_score(value: float, place: str) -> None:
    if not 0 <= value <= 1:
        raise DatasetError(
            f"{place}: the sixth column is {value:g}, so it is no score. If it is an angle, export rotated boxes as "
            "their four corners (YOLO OBB). If it is a track id, remove it."
        )


def _corners(values: Sequence[float], line: str, place: str) -> list[tuple[float, float]]:
    if len(values) == 4:
        x, y, width, height = values
        return [(x - width / 2, y - height / 2), (x + width / 2, y + height / 2)]
    if len(values) < 6 or len(values) % 2:
        raise DatasetError(f"{place}: expected `class x y width height`, not {line!r:.80}")
    return list(zip(values[0::2], values[1::2], strict=True))  # a polygon or a rotated box
