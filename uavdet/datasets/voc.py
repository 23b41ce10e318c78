"""Pascal VOC: an XML file for each image, with the rotated boxes and outlines that tools add to it."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from uavdet.datasets.labels import IGNORED, Box, ImageLabels, Row, bounds, rotated_bounds, stated_size
from uavdet.datasets.text import PLACE, number, read_xml
from uavdet.errors import DatasetError

_ROTATIONS = ("rotation", "bndbox/rotation", "attributes/attribute[name='rotation']/value")  # the last is CVAT's


def read(file: Path, image: Path) -> ImageLabels:
    root = read_xml(file)
    if root.tag != "annotation":
        raise DatasetError(f"{root.get(PLACE)}: Pascal VOC labels start with <annotation>, not <{root.tag}>")
    size = stated_size(_optional(root, "size/width"), _optional(root, "size/height"))
    objects = [item for item in root.findall("object") if not _flag(item, "deleted")]
    return ImageLabels(image, [_row(item) for item in objects], size, str(file))


def _row(item: Element) -> Row:
    return _box(item), IGNORED if _flag(item, "difficult") else _text(item, "name")


def _box(item: Element) -> Box:
    if (rotated := item.find("robndbox")) is not None:  # roLabelImg's
        x, y, width, height, radians = (_number(rotated, name) for name in ("cx", "cy", "w", "h", "angle"))
        return rotated_bounds((x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(radians))
    if item.find("bndbox") is None and (points := item.findall("polygon/pt")):  # LabelMe's
        return bounds((_number(point, "x"), _number(point, "y")) for point in points)
    x1, y1, x2, y2 = (_number(item, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    box = bounds([(x1, y1), (x2, y2)])  # one that was dragged from its far corner has its edges swapped
    return rotated_bounds(box, next(filter(None, (_optional(item, path) for path in _ROTATIONS)), 0))


def _flag(item: Element, name: str) -> bool:
    return item.findtext(name, "").strip().lower() in ("1", "true")


def _text(parent: Element, path: str) -> str:
    text = parent.findtext(path, "").strip()
    if not text:
        raise DatasetError(f"{parent.get(PLACE)}: <{parent.tag}> has no {path}")
    return text


def _number(parent: Element, path: str) -> float:
    return number(_text(parent, path), parent.findall(path)[0].attrib[PLACE])


def _optional(parent: Element, path: str) -> float:
    return _number(parent, path) if parent.findtext(path, "").strip() else 0
