"""Label Studio's JSON: a list of tasks, with shapes in percentages of each task's image."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from uavdet.datasets.labels import NOT_AREAS, Box, ImageLabels, Labels, bounds, classes_in, rotated_bounds, stated_size
from uavdet.datasets.text import items, number, read_json, required
from uavdet.datasets.tree import Tree
from uavdet.errors import DatasetError
from uavdet.media.images import IMAGE_SUFFIXES

_UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")  # added to the name of each uploaded file
_NOT_AREAS = ("choices", "keypointlabels", "number", "rating", "relation", "taxonomy", "textarea")


def read(file: Path, tree: Tree) -> Labels:
    labels = Labels("Label Studio", [])
    for task, place in items({"tasks": read_json(file)}, str(file), "tasks"):
        annotations = [
            (annotation, where)
            for annotation, where in items(task, place, "annotations")
            if isinstance(annotation, dict) and not annotation.get("was_cancelled")
        ]
        if not annotations:
            labels.notes["tasks skipped as not labelled"] += 1
            continue
        labels.notes["tasks labelled more than once, of which the last counts"] += len(annotations) > 1
        image = ImageLabels(_image(task, place, file, tree), [], origin=place)
        for result, where in items(*annotations[-1], "result"):
            _add(image, result, where)
        labels.images.append(image)
    labels.classes = classes_in(labels.images)
    return labels


def _image(task: object, place: str, file: Path, tree: Tree) -> Path:
    data = required(task, place, "data")
    for value in data.values() if isinstance(data, dict) else ():
        url = str(value).replace("/?d=", "/").partition("?")[0]  # local files are /data/local-files/?d=PATH
        path = PurePosixPath(unquote(url))
        if path.suffix.lower() in IMAGE_SUFFIXES:
            with suppress(DatasetError):
                return tree.image_named(str(path), file, place)
            return tree.image_named(str(path.with_name(_UPLOAD_PREFIX.sub("", path.name))), file, place)
    raise DatasetError(f"{place}: `data` names no image")


def _add(image: ImageLabels, result: Any, place: str) -> None:
    kind = required(result, place, "type")
    if kind in _NOT_AREAS:
        image.notes[NOT_AREAS] += 1
        return
    if kind not in ("rectanglelabels", "polygonlabels"):
        raise DatasetError(f"{place}: only RectangleLabels and PolygonLabels are read, not {kind!r}. Export as COCO.")
    width, height = (number(required(result, place, f"original_{side}"), place) for side in ("width", "height"))
    image.stated_size = stated_size(width, height)
    value = required(result, place, "value")
    names = items(value, place, kind)
    if not names:
        raise DatasetError(f"{place}: the shape has no label")
    image.rows.append((_box(value, place, width / 100, height / 100), str(names[0][0])))


def _box(value: dict[str, Any], place: str, scale_x: float, scale_y: float) -> Box:
    if "points" in value:
        points = [point for point, _ in items(value, place, "points")]
        if not points or not all(isinstance(point, list) and len(point) == 2 for point in points):
            raise DatasetError(f"{place}: `points` must be a list of [x, y]")
        return bounds((number(x, place) * scale_x, number(y, place) * scale_y) for x, y in points)
    x, y, width, height = (number(required(value, place, key), place) for key in ("x", "y", "width", "height"))
    box = x * scale_x, y * scale_y, (x + width) * scale_x, (y + height) * scale_y
    return rotated_bounds(box, number(value.get("rotation") or 0, place), pivot=box[:2])
