"""Recognises a data set from what its files hold, whichever tool laid them out."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from uavdet.datasets import coco, cvat, label_studio, labelme, visdrone, voc, yolo, yolo_splits
from uavdet.datasets.dataset import Split
from uavdet.datasets.folders import LABEL_FOLDERS, by_split, entries, split_named
from uavdet.datasets.label_files import Format, LabelFiles, yolo_format
from uavdet.datasets.labels import Labels, Parts
from uavdet.datasets.tree import Tree
from uavdet.errors import DatasetError

# Where a folder has several at the same depth, the first is read.
_KINDS = ("VisDrone", "Pascal VOC", "COCO", "CVAT", "Label Studio", "LabelMe", "YOLO")
_FILE_FOR_EACH_IMAGE = {
    "VisDrone": Format("VisDrone", visdrone.read, visdrone.CLASSES),
    "Pascal VOC": Format("Pascal VOC", voc.read),
    "LabelMe": Format("LabelMe", labelme.read),
}
_JSON_READERS = {"COCO": coco.read, "Label Studio": label_studio.read}
_YOLO_ROW = re.compile(rb"^\d+(\.0*)?([ \t]+(-?[01]?\.\d[\de-]*|[01])){4}\s", re.MULTILINE)
_VISDRONE_ROW = re.compile(rb'^("?-?\d[\d.eE+]*"?[,;\t] ?){5}"?\d', re.MULTILINE)


def recognise(path: Path) -> Parts:
    if not path.exists():
        raise DatasetError(f"There is no data set at {path}: no such file or folder.")
    if path.suffix.lower() in (".json", ".xml") and path.is_file():
        return _lone_document(path)
    root = _unwrapped(path) if path.is_dir() else path.parent
    config_file = yolo.config_in(root) if path.is_dir() else path
    if config_file and (config_file.suffix.lower() in yolo.CONFIG_SUFFIXES or yolo.is_class_list(config_file)):
        config = yolo.Config.read(config_file)
        return yolo_splits.parts(config) or _in_tree(Tree(root), config)
    if not path.is_dir():
        raise _unknown(path)
    return _in_tree(Tree(root), None)


def _unknown(path: Path) -> DatasetError:
    return DatasetError(f"{path} is not a data set that uavdet knows: it has no {', '.join(_KINDS)} labels.")


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often leaves a folder that holds only another."""
    inside = entries(folder)
    if len(inside) == 1 and inside[0].is_dir() and not inside[0].is_symlink() and not split_named(inside[0].name):
        return _unwrapped(inside[0])
    return folder


def _lone_document(file: Path) -> Parts:
    """Its images are beside it or below, or beside the `annotations` folder that it is in."""
    file = file.absolute()
    tree = Tree(file.parent.parent if file.parent.name.lower() in LABEL_FOLDERS else file.parent)
    kind = _document_kind(file) or ("COCO" if file.suffix.lower() == ".json" else None)
    if kind is None:
        raise DatasetError(f"{file} does not label many images. Give the folder that holds the images and labels.")
    return _document_parts(tree, kind, [file]) if kind == "CVAT" else {None: partial(_JSON_READERS[kind], file, tree)}


def _in_tree(tree: Tree, config: yolo.Config | None) -> Parts:
    found: dict[str, list[Path]] = defaultdict(list)
    for kind, files in _label_files(tree):
        found[kind] += files
    if not tree.images:
        raise DatasetError(f"{tree.root} has no images. Export them with the labels, or copy them into this folder.")
    if not found:
        if any(file.suffix.lower() in (".txt", ".xml") and not yolo.is_class_list(file) for file in tree.files):
            raise DatasetError(f"No image under {tree.root} has a label file: one of the same name, with boxes in it.")
        raise _unknown(tree.root)
    has_classes = config is not None or any(map(yolo.is_class_list, tree.files))
    usable = [kind for kind in _KINDS if kind in found and (kind != "YOLO" or has_classes)] or ["YOLO"]
    kind = min(usable, key=lambda kind: min(len(tree.places(file)) for file in found[kind]))
    if kind not in (*_FILE_FOR_EACH_IMAGE, "YOLO"):
        return _document_parts(tree, kind, found[kind])
    form = _FILE_FOR_EACH_IMAGE.get(kind) or yolo_format(config or _class_list(tree, found[kind][0]))
    labels = LabelFiles(tree, form, found[kind])
    if not labels.pairs:
        raise DatasetError(f"No image has a label file: those like {found[kind][0]} are for images in other folders.")
    for other in (set(found) & {*_FILE_FOR_EACH_IMAGE, "YOLO"}) - {kind}:
        _refuse_mixture(labels, other, found[other])
    return labels.parts()


def _refuse_mixture(labels: LabelFiles, kind: str, files: list[Path]) -> None:
    """Images that are labelled only in a second format would pass for empty scenes."""
    folders = {image.parent for image in labels.pairs}
    for image, (file, *_) in labels.tree.pair(files).items():
        if image not in labels.pairs and image.parent in folders and file.stat().st_size:
            raise DatasetError(
                f"{file} is in {kind} format, but other images' labels are in {labels.format.name} format. "
                "Export all of them in one format."
            )


def _label_files(tree: Tree) -> Iterator[tuple[str, list[Path]]]:
    """Label files by kind. Those in one folder with one suffix are taken to be of one kind."""
    groups: dict[tuple[tuple[str, ...], str], list[Path]] = defaultdict(list)
    for file in tree.files:
        if file.suffix.lower() in (".txt", ".xml", ".json"):
            groups[tree.folders(file), file.suffix.lower()].append(file)
    for (folders, suffix), files in groups.items():
        namesakes = [file for file in files if tree.has_namesake(file)]
        if kind := _per_image_kind(namesakes, suffix, folders):
            yield kind, files
        elif suffix != ".txt":
            others = (file for file in files if not tree.has_namesake(file) or len(files) == 1)
            yield from ((kind, [file]) for file in others if (kind := _document_kind(file)))


def _per_image_kind(files: list[Path], suffix: str, folders: tuple[str, ...]) -> str | None:
    names = {name.lower() for name in folders}
    for file in files:
        text = file.read_bytes().removeprefix(b"\xef\xbb\xbf") + b"\n"
        if suffix == ".xml" and re.search(rb"<annotation\b", text):
            return "Pascal VOC"
        if suffix == ".json" and b'"shapes"' in text:
            return "LabelMe"
        if suffix == ".txt" and _YOLO_ROW.search(text):
            return "YOLO"
        if suffix == ".txt" and _VISDRONE_ROW.search(text):
            return "VisDrone"
    # Empty or faulty files in a folder of labels still count, so that their reader can say what is wrong.
    if not files or not names & LABEL_FOLDERS or suffix == ".json":
        return None
    if suffix == ".xml":
        return "Pascal VOC"
    return "VisDrone" if "annotations" in names else "YOLO"


def _document_kind(file: Path) -> str | None:
    """The format of a file that labels many images."""
    if file.name.startswith(coco.OTHER_TASKS):
        return None
    text = file.read_bytes()
    if file.suffix.lower() == ".xml":
        return "CVAT" if b"<annotations" in text[:1000] else None
    if text[:100].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
        return "Label Studio" if b'"annotations"' in text or b'"annotator"' in text else None
    has_keys = sum(key in text for key in (b'"images"', b'"categories"', b'"annotation')) >= 2
    in_place = "annotations" in (file.parent.name + file.name).lower() and split_named(file.stem, file.parent.name)
    return "COCO" if has_keys or in_place else None  # a damaged split must not go missing in silence


def _class_list(tree: Tree, example: Path) -> yolo.Config:
    configs = [yolo.Config.read(file) for file in tree.files if yolo.is_class_list(file)]
    if not configs:
        raise DatasetError(
            f"{example} is a YOLO label file, but nothing names its classes. "
            f"Put them in {tree.root / 'classes.txt'}, one on each line."
        )
    for other in configs:
        if other.classes != configs[0].classes:
            raise DatasetError(f"{configs[0].file} and {other.file} list different classes. Give the path of one.")
    return configs[0]


def _document_parts(tree: Tree, kind: str, files: list[Path]) -> Parts:
    groups: dict[Split | None, list[Callable[[], Labels]]] = defaultdict(list)
    for file in files:
        own_name = file.stem if len(files) > 1 else ""  # a lone file is the whole data set, whatever it is called
        named = split_named(*tree.folders(file), own_name)
        parts = cvat.parts(file, tree) if kind == "CVAT" else {None: partial(_JSON_READERS[kind], file, tree)}
        for split, read in parts.items():
            groups[named or split].append(read)
    left_out = len(groups.get(None, ()))
    return {split: partial(_joined, reads, left_out if split else 0) for split, reads in by_split(groups).items()}


def _joined(reads: Sequence[Callable[[], Labels]], in_no_split: int) -> Labels:
    """Several files, such as one for each flight, as one data set."""
    labels, *others = (read() for read in reads)
    labels.notes["label files skipped as they are in no split"] = in_no_split
    for other in others:
        origins = {image.image: image.origin for image in labels.images}
        for image in other.images:
            if image.image in origins:
                raise DatasetError(
                    f"Both {origins[image.image]} and {image.origin} label {image.image}. Give the path of one file."
                )
        labels.classes += other.classes
        labels.images += other.images
        labels.notes += other.notes
    return labels
