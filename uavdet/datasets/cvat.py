"""CVAT for images: one XML file for many images."""

import math
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from uavdet.datasets.folders import split_named
from uavdet.datasets.labels import (
    NOT_AREAS,
    Box,
    ImageLabels,
    Labels,
    Parts,
    bounds,
    classes_in,
    rotated_bounds,
    stated_size,
)
from uavdet.datasets.text import PLACE, number, read_xml
from uavdet.datasets.tree import Tree
from uavdet.errors import DatasetError


def parts(file: Path, tree: Tree) -> Parts:
    """A project's export gives each image's subset."""
    root = read_xml(file)
    if root.find("track") is not None:
        raise DatasetError(f"{file} is in the format `CVAT for video`. Export it as `CVAT for images` or COCO.")
    splits = dict.fromkeys(split_named(image.get("subset", "")) for image in root.findall("image"))
    return {split: partial(_read, root, file, tree, split) for split in splits or [None]}


def _read(root: Element, file: Path, tree: Tree, split: str | None) -> Labels:
    elements = [image for image in root.findall("image") if split_named(image.get("subset", "")) == split]
    images = [_image(element, file, tree) for element in elements]
    declared = [
        label.findtext("name", "")
        for label in root.findall("meta//labels/label")
        if label.findtext("type") not in ("tag", "points", "polyline", "skeleton")
    ]
    return Labels("CVAT", [*filter(None, declared), *classes_in(images)], images)


def _image(element: Element, file: Path, tree: Tree) -> ImageLabels:
    place = element.attrib[PLACE]
    path = tree.image_named(element.get("name", ""), file, place, element.get("subset", ""))
    size = stated_size(*(number(element.get(side, 0), place) for side in ("width", "height")))
    labels = ImageLabels(path, [], size, place)
    for shape in element:
        if (box := _box(shape)) is None:
            labels.notes[NOT_AREAS] += 1
        elif name := shape.get("label"):
            labels.rows.append((box, name))
        else:
            raise DatasetError(f"{shape.get(PLACE)}: <{shape.tag}> has no label")
    return labels


def _box(shape: Element) -> Box | None:
    place = shape.attrib[PLACE]

    def numbers(*names: str) -> list[float]:
        return [number(shape.get(name), f"{place}: {name}") for name in names]

    degrees = number(shape.get("rotation", 0), place)
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        return rotated_bounds((x1, y1, x2, y2), degrees)
    if shape.tag == "polygon":
        points = [point.partition(",") for point in shape.get("points", "").split(";")]
        return bounds((number(x, place), number(y, place)) for x, _, y in points)
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        half_width = math.hypot(radius_x * cos, radius_y * sin)
        half_height = math.hypot(radius_x * sin, radius_y * cos)
        return x - half_width, y - half_height, x + half_width, y + half_height
    return None
