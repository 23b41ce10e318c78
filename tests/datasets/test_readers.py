"""What is particular to each format."""

import json
import shutil

import pytest

from support.label_files import objects, picture, voc_xml, write, write_coco, write_visdrone, write_voc, write_yolo
from uavdet import datasets
from uavdet.errors import DatasetError


def first(root, split=None):
    return objects(datasets.load(root, split))[0][3]


def test_visdrone_categories_and_trailing_commas(original, root):
    write_visdrone(original, root)
    write(root / "annotations/a.txt", "1,2,3,4,1,4,0,0,\n,,,,\n5,5,5,5,0,0,0,0\n6,6,6,6,0,11,0,0\n7, 7, 7, 7, 0, 4")
    assert first(root) == [("car", 1, 2, 4, 6), ("ignored", 5, 5, 10, 10), ("ignored", 7, 7, 14, 14)]
    assert datasets.load(root).notes["boxes skipped as 'others'"] == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,2,3", "expected left,top"),
        ("#REF!,2,3,4,1,4,0,0", "not '#REF!'"),
        ("1,5;2;3;4;1;4", "not '1,5'"),
        ("1,2,x,4,1,4,0,0", "not 'x'"),
        ("1,2,3,4,1,12,0,0", "from 0 to 11, not 12"),
    ],
)
def test_visdrone_faults_name_the_line(line, cause, original, root):
    write(write_visdrone(original, root) / "annotations/a.txt", f"1,2,3,4,1,4,0,0\r\n\r\n{line}")
    with pytest.raises(DatasetError, match=rf"a\.txt:3: .*{cause}"):
        datasets.load(root)


@pytest.mark.parametrize("line", ["1;2;3;4;1;4;0;0", "1\t2\t3\t4\t1\t4\t0\t0", '"1","2","3","4","1","4","0","0"'])
def test_visdrone_rows_from_a_spreadsheet(line, original, root):
    write(write_visdrone(original, root) / "annotations/a.txt", line)
    assert first(root) == [("car", 1, 2, 4, 6)]


def test_text_in_another_encoding_is_named(original, root):
    (write_visdrone(original, root) / "annotations/a.txt").write_text("1,2,3,4,1,4,0,0", "utf-16")
    with pytest.raises(DatasetError, match=r"a\.txt is not UTF-8"):
        datasets.load(root)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("11 0.5 0.5 0.1 0.1", "from 0 to 10, not 11"),
        ("0 100 50 20 20", "must be fractions"),
        ("0 0,5 0,5 0,1 0,1", "not '0,5'"),
        ("0 0.5 0.5", "expected `class x y width height`"),
        (",", "expected"),
    ],
)
def test_yolo_faults_name_the_line(line, cause, original, root):
    write(write_yolo(original, root) / "labels/val/a.txt", f"\n{line}\n")
    with pytest.raises(DatasetError, match=rf"a\.txt:2: .*{cause}"):
        datasets.load(root)


def test_yolo_polygons_and_scores(original, root):
    write(write_yolo(original, root) / "labels/val/a.txt", "0 0.1 0.2 0.5 0.1 0.3 0.9\n3.0\t.5 .5 .1 .2 0.87")
    assert first(root) == [("car", 90, 40, 110, 60), ("pedestrian", 20, 10, 100, 90)]


@pytest.mark.parametrize(
    "lines",
    [
        "val: ../valid/images",
        "path: /no/longer/here\nval: valid/images\ntest:",
        "path: valid\nval: [images]",
        "val: .\\Valid\\images\\",
        "val: valid",
        "val: list.txt",
    ],
)
def test_yolo_ways_to_name_the_images(lines, root):
    picture(root / "valid/images/a.jpg")
    write(root / "valid/labels/a.txt", "1 0.5 0.5 0.1 0.2")
    write(root / "list.txt", "./valid/images/a.jpg\n")
    file = write(root / "drones.yml", f"{lines}\nnames: [yes, no]\n")
    assert datasets.splits(root) == ("val",)
    assert first(root) == first(file) == [("no", 90, 40, 110, 60)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("val: images/val\nnames: [a\nnc: 1", r"data\.yaml:3: not valid YAML"),
        ("val: images/val\nnames: {0: a, 2: b}", "without gaps"),
        ("val: images/val\nnc: 3\nnames: [a, b]", "`nc` is 3, but `names` has 2"),
        ("val: elsewhere\nnames: [a]", "names elsewhere, which is not in"),
    ],
)
def test_yolo_faults_in_the_config(text, cause, original, root):
    write(write_yolo(original, root) / "data.yaml", text)
    with pytest.raises(DatasetError, match=cause):
        datasets.load(root)


def test_missing_labels_never_pass_for_empty_scenes(original, root):
    shutil.rmtree(write_yolo(original, root) / "labels")
    with pytest.raises(DatasetError, match="No image has a label file"):
        datasets.load(root)


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("annotations", {"category_id": 2}, r"annotations\[1\]: category_id 2 is not among"),
        ("annotations", {"image_id": 9}, r"annotations\[1\]: image_id 9 is not among"),
        ("annotations", {"bbox": [1, 2]}, r"annotations\[1\]: bbox must be"),
        ("images", {"file_name": "gone.jpg"}, r"images\[1\]: there is no image 'gone\.jpg'"),
        ("images", {"file_name": ""}, "there is no image ''"),
        ("images", {"id": 0}, "another image has id 0"),
        ("categories", {"name": None}, r"categories\[1\] has no `name`"),
    ],
)
def test_coco_faults_name_the_item(key, change, cause, original, root):
    file = write_coco(original, root) / "annotations/instances.json"
    document = json.loads(file.read_bytes())
    document[key][1] |= change
    write(file, json.dumps(document))
    with pytest.raises(DatasetError, match=cause):
        datasets.load(file)


def test_coco_syntax_faults_name_the_line(root):
    with pytest.raises(DatasetError, match=r"labels\.json:2: not valid JSON"):
        datasets.load(write(root / "labels.json", '{"images": [],\n oops}'))


def test_coco_as_published(original, root):
    file = write_coco(original, root) / "annotations/instances.json"
    (root / "images").rename(root / "val2017")
    write(file.with_name("captions_val2017.json"), "{}")
    write(file.with_name("instances_train2017.json"), "{}")
    write(file.with_name("instances_val2017.json"), file.read_text().replace('"a.jpg"', r'"C:\\photos\\A.JPG"'))
    assert objects(datasets.load(root, "val")) == objects(original)


def test_voc_image_sets(original, root):
    write_voc(original, root)
    for name, text in {"train": "a\nc\n", "val": "b vue aérienne\n", "trainval": "a", "car_val": "a -1"}.items():
        write(root / f"ImageSets/Main/{name}.txt", text)
    train, val = datasets.load(root, "train"), datasets.load(root, "val")
    assert objects(val) == objects(original)[1:2]
    assert len(train) == 2
    assert train.classes == val.classes == ("car", "motor", "pedestrian")


def test_voc_beside_its_images_with_difficult_and_backwards_boxes(root):
    picture(root / "a.jpg")
    xml = voc_xml([("car", 1, 2, 3, 4), ("R&D van", 30, 40, 10, 20)], (0, 0))
    write(root / "a.xml", xml.replace("</name>", "</name><difficult>1</difficult>", 1))
    assert first(root) == [("R&D van", 10, 20, 30, 40), ("ignored", 1, 2, 3, 4)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [(">2<", ">two<", r":7: .*not 'two'"), ("</bndbox>", "", ":11: not valid XML"), ("car", "", ":3: .*no name")],
)
def test_voc_faults_name_the_line(old, new, cause, root):
    picture(root / "a.jpg")
    write(root / "a.xml", voc_xml([("car", 1, 2, 3, 4)]).replace(old, new))
    with pytest.raises(DatasetError, match=rf"a\.xml{cause}"):
        datasets.load(root)
