"""Exports of labelling tools, and the rule that pairs labels with images."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.label_files import picture, voc_xml, write
from uavdet import datasets
from uavdet.datasets.labels import rotated_bounds
from uavdet.errors import DatasetError

BAR = (100, 140, 300, 160)
TURNED = (190, 50, 210, 250)  # the bar at 90 degrees
ROW = "0 .5 .5 .5 .066667\n"  # the bar
YAML = "train: images/train\nnames: [car]\n"


def make(root, files):
    """A picture for each None, and text or JSON for the rest."""
    for name, content in files.items():
        if content is None:
            picture(root / name, (400, 300))
        else:
            write(root / name, content if isinstance(content, str) else json.dumps(content))
    return root


def read(root, split=None, given=""):
    dataset = datasets.load(root / given, split)
    return {
        one.path.relative_to(root).as_posix(): [
            (dataset.classes[i], *map(round, box)) for i, box in zip(one.class_ids, one.boxes.tolist(), strict=True)
        ]
        for one in dataset.samples
    }


def voc(name="car", box=BAR, extra=""):
    return voc_xml([(name, *box)], (400, 300)).replace("</object>", f"{extra}</object>")


def coco(name="a.jpg", categories=({"id": 1, "name": "car"},), **extra):
    return {
        "categories": categories,
        "images": [{"id": 1, "file_name": name, "width": 400, "height": 300}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [100, 140, 200, 20], **extra}],
    }


def labelme(kind="rectangle", points=((300, 160), (100, 140))):
    return {"imagePath": "a.jpg", "shapes": [{"label": "car", "shape_type": kind, "points": points}]}


def cvat(shape='<box label="car" xtl="100" ytl="140" xbr="300" ybr="160"/>', subsets=("default",)):
    images = "".join(f'<image name="a.jpg" subset="{s}" width="400" height="300">{shape}</image>' for s in subsets)
    return (
        f"<annotations><meta><job><labels><label><name>car</name></label></labels></job></meta>{images}</annotations>"
    )


def studio(url="/data/upload/3/8a3f2c1d-a.jpg", **changes):
    value = {"x": 25, "y": 140 / 3, "width": 50, "height": 20 / 3, "rectanglelabels": ["car"], **changes}
    result = {"type": "rectanglelabels", "original_width": 400, "original_height": 300, "value": value}
    return [{"data": {"image": url}, "annotations": [{"result": [result]}]}, {"data": {}, "annotations": []}]


DARKNET = {"obj.names": "car\n", "obj_train_data/a.jpg": None, "obj_train_data/a.txt": ROW}
EXPORTS = {
    "CVAT for images": {"images/a.jpg": None, "annotations.xml": cvat()},
    "CVAT COCO": {"images/default/a.jpg": None, "annotations/instances_default.json": coco()},
    "CVAT VOC": {
        "JPEGImages/day 1/a.jpg": None,
        "Annotations/day 1/a.xml": voc(),
        "ImageSets/Main/default.txt": "day 1/a",
        "SegmentationClass/day 1/a.png": None,
        "labelmap.txt": "car:1,2,3::",
    },
    "CVAT YOLO": {
        "images/train/a.jpg": None,
        "labels/train/a.txt": ROW,
        "data.yaml": "path: .\nTrain: train.txt\nnames: {0: car}",
        "train.txt": "data/images/train/a.jpg",
    },
    "CVAT YOLO with no split": {
        "images/default/a.jpg": None,
        "labels/default/a.txt": ROW,
        "data.yaml": "default: default.txt\nnames: {0: car}",
        "default.txt": "data/images/default/a.jpg",
    },
    "Darknet": DARKNET
    | {
        "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/",
        "train.txt": "data/obj_train_data/a.jpg",
    },
    "Darknet with no obj.data": DARKNET,
    "Label Studio": {"photos/a.jpg": None, "project-1-at-2025.json": studio()},
    "Label Studio local files": {"a b.jpg": None, "export.json": studio("/data/local-files/?d=in/a%20b.jpg")},
    "Label Studio COCO": {"images/a.jpg": None, "result.json": coco("../../label-studio/media/upload/1/a.jpg")},
    "Label Studio YOLO": {
        "images/a.jpg": None,
        "labels/a.txt": ROW,
        "classes.txt": "car\n",
        "notes.json": {"categories": [{"id": 0, "name": "car"}]},
    },
    "LabelMe": {"a.jpg": None, "a.json": labelme()},
    "LabelMe in another folder": {"photos/a.jpg": None, "out/a.json": labelme("polygon", [[100, 140], [300, 160]])},
    "VisDrone rows from a spreadsheet": {"a.jpg": None, "a.txt": '"100";"140";"200";"20";"1";"4"'},
    "labelImg YOLO": {"a.jpg": None, "a.txt": ROW, "classes.txt": "car"},
    "Roboflow COCO": {
        "train/a.jpg": None,
        "train/_annotations.coco.json": coco(
            categories=[
                {"id": 0, "name": "my-project", "supercategory": "none"},
                {"id": 1, "name": "car", "supercategory": "my-project"},
            ]
        ),
    },
    "Roboflow Darknet": {"train/a.jpg": None, "train/a.txt": ROW, "train/_darknet.labels": "car"},
    "paths from Colab": {
        "train/images/a.jpg": None,
        "train/labels/a.txt": ROW,
        "data.yaml": "train: /content/set/train/images\nnames: [car]",
    },
}


@pytest.mark.parametrize("wrapper", ["", "export"])
@pytest.mark.parametrize("tool", EXPORTS)
def test_a_tools_export_is_read(tool, wrapper, root):
    make(root / wrapper, EXPORTS[tool])
    assert list(read(root).values()) == [[("car", *BAR)]]
    dataset = datasets.load(root)
    assert dataset.classes == ("car",) or dataset.format == "VisDrone"
    assert not any("label file" in note for note in dataset.notes)


ROTATION = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
ROBNDBOX = "<robndbox><cx>200</cx><cy>150</cy><w>200</w><h>20</h><angle>1.570796</angle></robndbox>"


@pytest.mark.parametrize(
    "files",
    [
        {"annotations/instances_default.json": coco(attributes={"rotation": 90.0})},
        {"labels.json": coco(rotation=-90)},
        {"a.xml": voc(extra=ROTATION)},
        {"a.xml": voc(extra=ROBNDBOX)},
        {"annotations.xml": cvat().replace("<box", '<box rotation="270"')},
        {"annotations.xml": cvat('<ellipse label="car" cx="200" cy="150" rx="100" ry="10" rotation="90"/>')},
        {"annotations.xml": cvat('<polygon label="car" points="190,50;210,60;200,250"/><tag label="day"/>')},
        {"export.json": studio(x=52.5, y=50 / 3, rotation=90)},
        {"a.json": labelme("rotation", [[210, 50], [210, 250], [190, 250], [190, 50]])},
    ],
)
def test_a_rotated_box_gives_its_bounds(files, root):
    assert read(make(root, {"a.jpg": None, **files})) == {"a.jpg": [("car", *TURNED)]}


@given(st.floats(-720, 720), st.floats(1, 100), st.floats(1, 100))
def test_rotated_bounds_keep_the_centre_and_hold_the_box(degrees, width, height):
    x1, y1, x2, y2 = rotated_bounds((0, 0, width, height), degrees)
    assert (x1 + x2, y1 + y2) == pytest.approx((width, height))
    assert (x2 - x1) * (y2 - y1) >= width * height - 1e-6


def test_labelme_circles_and_points(root):
    shapes = labelme("circle", [[50, 50], [53, 54]])["shapes"] + labelme("point", [[1, 1]])["shapes"]
    assert read(make(root, {"a.jpg": None, "a.json": {"shapes": shapes}})) == {"a.jpg": [("car", 45, 45, 55, 55)]}
    assert datasets.load(root).notes == {"shapes skipped as they are no box or outline": 1}


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (("", "day2/"), ("", "day2/")),
        (("JPEGImages/day1/", "JPEGImages/day2/"), ("Annotations/day1/", "Annotations/day2/")),
        (("day1/images/", "day2/images/"), ("day1/labels/", "day2/labels/")),
        (("day1_images/", "day2_images/"), ("Day1_labels/", "Day2_labels/")),
    ],
)
@pytest.mark.parametrize("kind", ["VOC", "VisDrone", "COCO", "YOLO"])
def test_one_name_in_two_flights(kind, images, labels, root):
    name, contents = {
        "VOC": ("DJI_0001.xml", [voc(), voc("van")]),
        "VisDrone": ("DJI_0001.txt", [f"100,140,200,20,1,{category},0,0" for category in (4, 5)]),
        "COCO": ("labels.json", [coco("DJI_0001.jpg", [{"id": 1, "name": name}]) for name in ("car", "van")]),
        "YOLO": ("DJI_0001.txt", [ROW, "1" + ROW[1:]]),
    }[kind]
    make(root, {f"{folder}DJI_0001.jpg": None for folder in images} | {"classes.txt": "car\nvan"})
    make(root, {folder + name: content for folder, content in zip(labels, contents, strict=True)})
    assert read(root) == {f"{images[0]}DJI_0001.jpg": [("car", *BAR)], f"{images[1]}DJI_0001.jpg": [("van", *BAR)]}


def test_labels_never_move_to_another_flights_image(root):
    make(root, {"day1/a.jpg": None, "day1/b.jpg": None, "day1/b.xml": voc(), "day2/a.xml": voc()})
    make(root, {"day2/c.jpg": None, "day2/c.xml": voc()})
    assert read(root)["day1/a.jpg"] == []
    assert datasets.load(root).notes["label files skipped for want of an image"] == 1


def test_a_folder_for_each_class(root):
    make(root, {"images/a.jpg": None} | {f"labels/{name}/a.xml": voc(name) for name in ("broken disc", "insulator")})
    assert read(root) == {"images/a.jpg": [("broken disc", *BAR), ("insulator", *BAR)]}


def test_old_labels_and_plots_are_left_alone(root):
    make(root, {"images/a.jpg": None, "labels/a.xml": voc(), "labels_old/a.xml": voc("van"), "plots/loss.png": None})
    make(root, {"images/b.jpg": None, "runs/predict/b.xml": voc(), "images/c.jpg": None, "labels/late/c.xml": voc()})
    assert read(root) == {"images/a.jpg": [("car", *BAR)], "images/b.jpg": [], "images/c.jpg": [("car", *BAR)]}


@pytest.mark.parametrize(("lists", "train"), [({"test": "b"}, "a"), ({"trainval": "a\nb", "val": "b"}, "a")])
def test_trainval_is_the_training_split_less_val(lists, train, root):
    for name in "ab":
        make(root, {f"JPEGImages/{name}.jpg": None, f"Annotations/{name}.xml": voc()})
    make(root, {f"ImageSets/Main/{name}.txt": text for name, text in ({"trainval": "a"} | lists).items()})
    assert list(read(root, "train")) == [f"JPEGImages/{train}.jpg"]
    assert list(read(root)) == ["JPEGImages/b.jpg"]


def test_cvat_subsets_are_splits(root):
    make(root, {"images/Train/a.jpg": None, "images/Validation/a.jpg": None})
    make(root, {"annotations.xml": cvat(subsets=("Train", "Validation"))})
    assert datasets.splits(root) == ("train", "val")
    assert list(read(root)) == list(read(root, given="annotations.xml")) == ["images/Validation/a.jpg"]


def test_one_folder_called_test_makes_no_split(root):
    make(root, {"test flight/a.jpg": None, "test flight/a.xml": voc(), "day2/b.jpg": None, "day2/b.xml": voc()})
    assert (datasets.splits(root), len(read(root))) == ((), 2)


@pytest.mark.parametrize("config", [{"data.yaml": YAML}, {"classes.txt": "car"}])
def test_a_link_loop_gives_each_image_once(config, root):
    make(root, {"images/train/a.jpg": None, "labels/train/a.txt": ROW, **config})
    (root / "images/train/loop").symlink_to(root / "images")
    assert read(root) == {"images/train/a.jpg": [("car", *BAR)]}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {"data.yaml": YAML, "images/train/a.jpg": None, "labels/train/a.txt": "0 .5 .5 .5 .1 90"},
            "sixth column is 90",
        ),
        ({"day1/a.jpg": None, "day2/a.jpg": None, "labels/a.xml": voc()}, r"could be for .*day1.* or .*day2"),
        ({"day1/a.jpg": None, "day2/a.jpg": None, "labels.json": coco()}, r"images\[0\] could be for"),
        ({"a.jpg": None, "a.png": None, "a.xml": voc()}, r"a\.jpg or .*a\.png"),
        ({"a.jpg": None, "v1/a.xml": voc(), "v2/a.xml": voc(box=TURNED)}, "Both .*v1.* and .*v2.* label"),
        ({"a.jpg": None, "v1.json": coco(), "v2.json": coco()}, "Give the path of one"),
        ({"a.jpg": None, "a.txt": ROW}, "nothing names its classes"),
        ({"a.jpg": None, "a.txt": ROW, "obj.names": "car", "classes.txt": "van"}, "list different classes"),
        ({"a.jpg": None, "a.xml": voc(), "b.jpg": None, "b.txt": ROW}, "one format"),
        ({"annotations/instances_default.json": coco()}, "has no images. Export them"),
        ({"a.jpg": None, "labels/b.txt": ROW}, "No image .* has a label file"),
        ({"a.jpg": None, "a.txt": ROW, "classes.txt": ""}, "lists no class"),
        ({"a.jpg": None, "labels.json": coco(categories=[{"id": 1, "name": " "}])}, "class with no name"),
        ({"a.jpg": None, "export.json": json.dumps(studio()).replace("rectanglel", "brushl")}, "'brushlabels'"),
        ({"a.jpg": None, "annotations.xml": "<annotations><track/></annotations>"}, "CVAT for video"),
        (
            {"train/a.jpg": None, "val/b.jpg": None, "annotations/train.json": coco(), "annotations/val.json": coco()},
            "there is no image 'a.jpg'",
        ),
        ({"a.jpg": None, "annotations/train.json": coco(), "annotations/val.json": ""}, "not valid JSON"),
    ],
)
def test_what_is_in_doubt_is_named(files, cause, root):
    with pytest.raises(DatasetError, match=cause):
        datasets.load(make(root, files))
