"""What all four formats share."""

import json
import os
import shutil
import tempfile
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from support.label_files import WRITERS, objects, picture, sample, small_dataset, write, write_coco
from uavdet import datasets
from uavdet.errors import DatasetError, OptionError
from uavdet.media.images import read_image

each_format = pytest.mark.parametrize("name", WRITERS)


def label_files(root):
    return sorted(path for path in root.rglob("*") if path.suffix in (".txt", ".json", ".xml", ".yaml"))


@each_format
def test_a_format_is_recognised_and_read(name, original, root):
    dataset = datasets.load(WRITERS[name](original, root))
    assert dataset.format == name
    assert objects(dataset) == objects(original)
    assert dataset.notes == {"images with no objects": 1}


@each_format
def test_files_saved_on_windows_and_macos_read_the_same(name, original, root):
    WRITERS[name](original, root)
    for file in label_files(root):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b" \r\n\r\n"))
        file.rename(file.with_name(unicodedata.normalize("NFD", file.stem) + file.suffix.upper()))
    for file in [path for path in root.rglob("*") if path.is_file()]:
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\x16\7\xff")
    assert objects(datasets.load(root)) == objects(original)


@each_format
def test_boxes_are_clipped_and_empty_ones_counted(name, original, root):
    boxes = [[-10, 80, 30, 120], [50, 50, 50, 70], [210, 10, 230, 30]]
    messy = replace(original, samples=[sample(boxes, [0, 0, 0], [], original.samples[0].path)])
    dataset = datasets.load(WRITERS[name](messy, root))
    assert dataset.samples[0].boxes.tolist() == [[0, 80, 30, 100]]
    assert dataset.summary().splitlines()[1] == (
        "  boxes skipped as empty or outside the image: 2; boxes clipped to the image: 1"
    )


@each_format
def test_labels_are_in_the_upright_frame(name, original, root):
    turned = picture(root.parent / "turned.jpg", (100, 200), orientation=6)
    upright = replace(original, samples=[replace(original.samples[0], path=turned)])
    assert objects(datasets.load(WRITERS[name](upright, root))) == objects(upright)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_drawn_on_the_stored_pixels_are_turned(orientation, original, root, tmp_path):
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[20:60, 10:40] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(tmp_path / "turned.png", exif=exif)
    stored = replace(original, samples=[sample([[10, 20, 40, 60]], [0], [], tmp_path / "turned.png")])
    (loaded,) = datasets.load(write_coco(stored, root)).samples
    rows, columns = np.nonzero(read_image(loaded.path)[..., 0])
    assert loaded.boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]


@pytest.mark.parametrize("name", ["COCO", "Pascal VOC"])
def test_labels_for_another_size_are_refused(name, original, root):
    WRITERS[name](original, root)
    picture(next(root.rglob("a.jpg")), (100, 50))
    with pytest.raises(DatasetError, match=r"200 x 100, but a\.jpg is 100 x 50"):
        datasets.load(root)


@each_format
def test_a_broken_image_is_named(name, original, root):
    WRITERS[name](original, root)
    next(root.rglob("a.jpg")).write_bytes(b"")
    with pytest.raises(DatasetError, match=r"a\.jpg: .*empty"):
        datasets.load(root)


@pytest.mark.parametrize("name", ["VisDrone", "YOLO", "Pascal VOC"])
def test_unpaired_files_are_counted(name, original, root):
    WRITERS[name](original, root)
    label = next(file for file in label_files(root) if file.stem == "a")
    label.rename(label.with_stem("stray"))
    notes = datasets.load(root).notes
    assert notes["images without a label file"] == notes["label files skipped for want of an image"] == 1


@pytest.mark.parametrize("name", ["VisDrone", "COCO", "Pascal VOC"])
def test_a_folder_for_each_split(name, original, root):
    WRITERS[name](original, root / "Set2019-train")
    WRITERS[name](replace(original, samples=original.samples[1:]), root / "valid")
    assert datasets.splits(root) == ("train", "val")
    train, default = datasets.load(root, "train"), datasets.load(root)
    assert (len(train), len(default), default.split) == (3, 2, "val")
    assert train.classes == default.classes
    with pytest.raises(DatasetError, match="no test split: it has train, val"):
        datasets.load(root, "test")


def test_an_unsplit_set_never_passes_for_two_splits(original, root):
    WRITERS["VisDrone"](original, root)
    assert datasets.splits(root) == ()
    with pytest.raises(DatasetError, match="it is not split"):
        datasets.load(root, "train")


def test_a_path_that_is_no_data_set(root):
    with pytest.raises(DatasetError, match="no such file"):
        datasets.load(root)
    picture(root / "a.jpg")
    for path in (root, root / "a.jpg"):
        with pytest.raises(DatasetError, match="not a data set"):
            datasets.load(path)


def test_only_keeps_the_named_classes(original):
    assert [one.class_ids.tolist() for one in original.only(["CAR"]).samples] == [[3], [], []]
    with pytest.raises(OptionError, match="no class 'boat'"):
        original.only(["boat"])


@each_format
def test_folders_are_listed_as_often_for_many_images_as_for_few(name, original, root, monkeypatch):
    listings, list_folder, scan_folder, counts = [], Path.iterdir, os.scandir, []
    monkeypatch.setattr(Path, "iterdir", lambda folder: listings.append(folder) or list_folder(folder))
    monkeypatch.setattr(os, "scandir", lambda folder: listings.append(folder) or scan_folder(folder))
    for images in (2, 40):
        paths = [shutil.copy(original.samples[0].path, root.parent / f"{number}.jpg") for number in range(images)]
        WRITERS[name](replace(original, samples=[replace(original.samples[0], path=path) for path in paths]), root)
        listings.clear()
        assert len(datasets.load(root)) == images
        counts.append(len(listings))
    assert counts[0] == counts[1]


@each_format
@settings(max_examples=40)
@given(data=st.data())
def test_damage_gives_valid_boxes_or_a_dataset_error(name, data):
    with tempfile.TemporaryDirectory() as folder:
        root = WRITERS[name](small_dataset(Path(folder, "original")), Path(folder, "set"))
        file = data.draw(st.sampled_from([file.relative_to(root) for file in label_files(root)]))
        text = (root / file).read_bytes()
        start = data.draw(st.integers(0, len(text)))
        patch = data.draw(
            st.sampled_from([b"", b"-", b"nan", b"1e999", b",", b"\n", b"\0", b"\xe9", b"[]", b"9" * 400])
        )
        (root / file).write_bytes(text[:start] + patch + text[start + data.draw(st.integers(0, 6)) :])
        try:
            dataset = datasets.load(root)
        except DatasetError as error:
            assert folder in str(error)
            return
    for one in dataset.samples:
        assert (one.boxes[:, :2] >= 0).all() and (one.boxes[:, 2:] > one.boxes[:, :2]).all()
        assert (one.boxes[:, 2:] <= [one.width, one.height]).all()
        assert set(one.class_ids) <= set(range(len(dataset.classes)))


def test_hit_uav_spelling(root):
    categories = [{"id": 0, "name": "Person"}, {"id": 4, "name": "DontCare"}]
    for split, width in (("train", 200), ("val", 300)):
        picture(root / split / "0.jpg", (width, 100))
        document = {
            "images": [{"filename": "0.jpg", "id": 7, "width": width, "height": 100}],
            "annotation": [{"image_id": 7, "category_id": i, "bbox": [i, 2, 10, 20]} for i in (0, 4)],
            "categories": categories,
        }
        write(root / f"annotations/{split}.json", json.dumps(document))
    dataset = datasets.load(root, "val")
    assert dataset.classes == ("Person",)
    assert objects(dataset) == [("0.jpg", 300, 100, [("Person", 0, 2, 10, 22), ("ignored", 4, 2, 14, 22)])]


def test_real_visdrone_frames(shared):
    summary = datasets.load(shared / "data/visdrone-val").summary()
    assert "137 images, 10,122 boxes, 10 classes, 388 ignored regions" in summary
