"""LabelMe: a JSON file of shapes for each image."""

import math
from pathlib import Path

from uavdet.datasets.labels import NOT_AREAS, ImageLabels, bounds, stated_size
from uavdet.datasets.text import items, number, read_json, required
from uavdet.errors import DatasetError

_NOT_AREAS = ("point", "points", "line", "linestrip")


def read(file: Path, image: Path) -> ImageLabels:
    document, origin = read_json(file), str(file)
    shapes = items(document, origin, "shapes")
    size = stated_size(*(number(document.get(side) or 0, origin) for side in ("imageWidth", "imageHeight")))
    labels = ImageLabels(image, [], size, origin)
    for shape, place in shapes:
        points = [_point(*item) for item in items(shape, place, "points")]
        if shape.get("shape_type") in _NOT_AREAS or len(points) < 2:
            labels.notes[NOT_AREAS] += 1
            continue
        if shape.get("shape_type") == "circle":  # its centre, and a point on its edge
            (x, y), radius = points[0], math.dist(points[0], points[1])
            points = [(x - radius, y - radius), (x + radius, y + radius)]
        labels.rows.append((bounds(points), str(required(shape, place, "label"))))
    return labels


def _point(value: object, place: str) -> tuple[float, float]:
    if not isinstance(value, list) or len(value) != 2:
        raise DatasetError(f"{place}: a point must be [x, y], not {value!r:.80}")
    return number(value[0], place), number(value[1], place)
