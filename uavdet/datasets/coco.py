"""COCO: one JSON file for many images, with HIT-UAV's spellings of its keys too."""

from pathlib import Path
from typing import Any

from uavdet.datasets.labels import IGNORED, ImageLabels, Labels, Row, rotated_bounds, stated_size
from uavdet.datasets.text import items, number, read_json, required
from uavdet.datasets.tree import Tree
from uavdet.errors import DatasetError

OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


def read(file: Path, tree: Tree) -> Labels:
    document = read_json(file)
    categories = items(document, str(file), "categories")
    categories.sort(key=lambda item: number(required(*item, "id"), item[1]))
    names = {_id(*category, "id"): str(required(*category, "name")) for category in categories}
    if len(names) < len(categories):
        raise DatasetError(f"{file}: two categories have the same id")
    images = _images(document, file, tree)
    used = set()
    for annotation, place in items(document, str(file), "annotations", "annotation"):
        image_id, category_id = _id(annotation, place, "image_id"), _id(annotation, place, "category_id")
        if image_id not in images:
            raise DatasetError(f"{place}: image_id {image_id} is not among the images")
        if category_id not in names:
            raise DatasetError(f"{place}: category_id {category_id} is not among the categories")
        images[image_id].rows.append(_row(annotation, place, names[category_id]))
        used.add(category_id)
    # Roboflow lists the project as a category that is the parent of the others. It is no class.
    parents = {str(item.get("supercategory")) for item, _ in categories if item.get("supercategory") != item["name"]}
    classes = [name for category_id, name in names.items() if category_id in used or name not in parents]
    return Labels("COCO", classes, list(images.values()))


def _id(item: object, place: str, key: str) -> str:
    return str(required(item, place, key)).removesuffix(".0")  # tools write 7, 7.0 and "7"


def _images(document: object, file: Path, tree: Tree) -> dict[str, ImageLabels]:
    images: dict[str, ImageLabels] = {}
    for image, place in items(document, str(file), "images"):
        name = str(required(image, place, "file_name", "filename")).strip()
        image_id = _id(image, place, "id")
        if image_id in images:
            raise DatasetError(f"{place}: another image has id {image_id} too")
        size = stated_size(*(number(image.get(side) or 0, place) for side in ("width", "height")))
        images[image_id] = ImageLabels(tree.image_named(name, file, place), [], size, place)
    return images


def _row(annotation: dict[str, Any], place: str, name: str) -> Row:
    bbox = required(annotation, place, "bbox")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise DatasetError(f"{place}: bbox must be [left, top, width, height], not {bbox!r:.80}")
    left, top, width, height = (number(value, place) for value in bbox)
    box = rotated_bounds((left, top, left + width, top + height), _rotation(annotation, place))
    ignored = any(annotation.get(flag) in (1, "1") for flag in ("iscrowd", "ignore"))
    return box, IGNORED if ignored else name


def _rotation(annotation: dict[str, Any], place: str) -> float:
    """CVAT gives the box as it was before it was turned, and the angle in degrees as an attribute."""
    attributes = annotation.get("attributes")
    fields = annotation | attributes if isinstance(attributes, dict) else annotation
    return number(fields.get("rotation") or 0, place)
