"""Pascal VOC: an XML file for each image, in `Annotations/` or beside it, and lists of each split's images."""

from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from uavdet.datasets.folders import Finder, by_split, count_orphans, entries, images_under, pair_labels, subfolders
from uavdet.datasets.labels import IGNORED, ImageLabels, Labels, Parts, Row
from uavdet.datasets.text import number, read_lines
from uavdet.errors import DatasetError
from uavdet.names import fold


def recognise(path: Path) -> Parts:
    if _label_files(path):
        folder = Finder().find(path, "ImageSets/Main") or path / "ImageSets"
        # Beside these lie lists for single classes, such as car_val.txt.
        lists = by_split(file for file in entries(folder, ".txt") if "_" not in file.stem)
        parts: Parts = {split: partial(_read, path, file, [path]) for split, file in lists.items()}
        return parts or {None: partial(_read, path, None, [path])}
    roots = by_split(filter(_label_files, subfolders(path)))
    return {split: partial(_read, root, None, list(roots.values())) for split, root in roots.items()}


def _folder(root: Path, *names: str) -> Path:
    return next(filter(None, (Finder().find(root, name) for name in names)), root)


def _label_files(root: Path) -> list[Path]:
    return entries(_folder(root, "Annotations", "labels"), ".xml")


def _read(root: Path, listing: Path | None, all_roots: list[Path]) -> Labels:
    # The format has no class list. Taking the names from every split gives all of them the same ids.
    names = {_text(item, "name") for other in all_roots for file in _label_files(other) for item in _objects(file)}
    labels = Labels("Pascal VOC", sorted(names, key=lambda name: (fold(name), name)))
    class_ids = {name: class_id for class_id, name in enumerate(labels.classes)}
    images = list(images_under(_folder(root, "JPEGImages", "images")))
    if listing:
        images = _listed(listing, images)
    annotations = _folder(root, "Annotations", "labels")
    pairs = pair_labels(((image, annotations) for image in images), ".xml", labels.notes)
    if not listing:
        count_orphans(pairs, ".xml", labels.notes)
    labels.images = [_image(image, file, class_ids) if file else ImageLabels(image, []) for image, file in pairs]
    return labels


def _listed(listing: Path, images: list[Path]) -> list[Path]:
    by_name = {fold(name): image for image in images for name in (image.stem, image.name)}
    chosen: dict[Path, None] = {}
    for place, name in read_lines(listing):
        if fold(name) not in by_name:
            raise DatasetError(f"{place}: there is no image called {name}")
        chosen[by_name[fold(name)]] = None
    return list(chosen)


def _parse(file: Path) -> Element:
    """The file's tree, in which each element has its `place`, as ElementTree's own parser keeps no lines."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: builder.start(tag, {"place": f"{file}:{parser.CurrentLineNumber}"})
    parser.EndElementHandler, parser.CharacterDataHandler = builder.end, builder.data
    try:
        parser.Parse(file.read_bytes(), True)
    except expat.ExpatError as error:
        raise DatasetError(f"{file}:{error.lineno}: not valid XML: {expat.ErrorString(error.code)}") from error
    except (LookupError, ValueError) as error:
        raise DatasetError(f"{file}:1: {error}. Save it as UTF-8.") from error
    root = builder.close()
    if root.tag != "annotation":
        raise DatasetError(f"{root.get('place')}: Pascal VOC labels start with <annotation>, not <{root.tag}>")
    return root


def _objects(file: Path) -> list[Element]:
    return _parse(file).findall("object")


def _child(parent: Element, path: str) -> Element:
    child = parent.find(path)
    if child is None or not (child.text or "").strip():
        raise DatasetError(f"{parent.get('place')}: <{parent.tag}> has no {path}")
    return child


def _text(parent: Element, path: str) -> str:
    return (_child(parent, path).text or "").strip()


def _number(parent: Element, path: str) -> float:
    return number(_text(parent, path), _child(parent, path).attrib["place"])


def _image(image: Path, file: Path, class_ids: dict[str, int]) -> ImageLabels:
    root = _parse(file)
    sides = ("size/width", "size/height")
    width, height = (round(_number(root, side)) if root.findtext(side, "").strip() else 0 for side in sides)
    rows = [_row(item, class_ids) for item in root.findall("object")]
    return ImageLabels(image, rows, (width, height) if width and height else None, str(file))


def _row(item: Element, class_ids: dict[str, int]) -> Row:
    x1, y1, x2, y2 = (_number(item, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
    # A box that was dragged from its far corner has its edges swapped.
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2), IGNORED if difficult else class_ids[_text(item, "name")]
