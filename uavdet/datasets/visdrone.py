"""VisDrone-DET: a text file for each image, with boxes in pixels."""

from pathlib import Path

from uavdet.datasets.labels import IGNORED, ImageLabels, Row
from uavdet.datasets.text import index, number, read_lines
from uavdet.errors import DatasetError

CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_REGION, _OTHERS = 0, len(CLASSES) + 1  # the categories before and after the classes
_PADDING = ',;"\t '
_FIELDS = "left,top,width,height,counted,category,truncation,occlusion"


def read(file: Path, image: Path) -> ImageLabels:
    rows = [_row(line, place) for place, line in read_lines(file) if line.strip(_PADDING)]
    labels = ImageLabels(image, [row for row in rows if row])
    labels.notes["boxes skipped as 'others'"] = rows.count(None)
    return labels


def _row(line: str, place: str) -> Row | None:
    line = line.replace('"', "").rstrip(_PADDING)
    fields = line.split(next((mark for mark in ";," if mark in line), None))  # as spreadsheets save them too
    if not 6 <= len(fields) <= 8:
        raise DatasetError(f"{place}: expected {_FIELDS}, not {line!r:.80}")
    left, top, width, height, counted, stated = (number(field, place) for field in fields[:6])
    category = index(stated, _OTHERS + 1, "the category", place)
    if category == _OTHERS:
        return None
    name = IGNORED if category == _REGION or not counted else CLASSES[category - 1]
    return (left, top, left + width, top + height), name
