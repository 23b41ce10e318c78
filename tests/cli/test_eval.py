import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.torch import load_file

from support.label_files import WRITERS, sample, write_coco
from support.scenes import encode, scene
from uavdet import Detections, datasets, evaluation, models
from uavdet.artifacts.manifest import Manifest
from uavdet.datasets.visdrone import CLASSES
from uavdet.models import checkpoint

BOXES = [[10, 20, 40, 60], [100, 30, 150, 70]]


@pytest.fixture
def patch_set(tmp_path):
    """A red and a green patch, and a boat that the patch detector knows nothing of."""
    (tmp_path / "scene.png").write_bytes(encode(scene(640, 320, BOXES), "PNG"))
    labelled = sample([*BOXES, [300, 10, 320, 30]], [1, 0, 2], [], tmp_path / "scene.png", (640, 320))
    return write_coco(datasets.Dataset(("Green", "red", "boat"), [labelled]), tmp_path / "set")


@pytest.mark.slow
def test_the_starting_weights_score_as_published(uavdet, shared, tmp_path):
    architecture = models.preset("fa-n")
    network = models.build(architecture, len(CLASSES))
    assert not network.load_state_dict(load_file(shared / "reference/fa-n.safetensors"), strict=False).unexpected_keys
    checkpoint.save(
        tmp_path / "start.safetensors", network, Manifest(name="s", classes=CLASSES, architecture=architecture)
    )
    arguments = ("--model", "start.safetensors", "--size", 640, "--precision", "fp32", "--json")
    (scores,) = uavdet("eval", shared / "data/visdrone-val", *arguments).results
    published = json.loads((shared / "reference/scores.json").read_bytes())["fa-n"]["640"]
    assert {name: scores[name] for name in published} == pytest.approx(published, abs=0.005)


@pytest.mark.slow
def test_all_four_formats_give_the_same_scores(uavdet, shared, tmp_path):
    whole = datasets.load(shared / "data/visdrone-val")
    some = replace(whole, samples=whole.samples[::20])
    assert any(len(one.ignored) for one in some.samples)
    first, *others = (
        uavdet("eval", write(some, tmp_path / name), "--json").results[0] for name, write in WRITERS.items()
    )
    assert first["map50"] > 0.1
    for scores in others:
        assert scores["classes"] == first["classes"]
        assert scores["map50_95"] == first["map50_95"]


def test_the_table_and_the_saved_files(uavdet, patches, patch_set, tmp_path):
    status, out, err = uavdet("eval", patch_set, "--classes", "green,1", "--out", "report")
    assert status == 0
    assert "COCO data set: 1 image, 3 boxes" in err
    assert ["all", "2", "1.000", "1.000"] in [line.split()[:4] for line in out.splitlines()]
    assert "Protocol: COCO AP" in out and "500 detections" in out
    saved = sorted(path.name for path in (tmp_path / "report").iterdir())
    assert saved == ["confusion-matrix.png", "precision-recall.png", "scores.json"]


def test_the_defaults_of_detect_are_reported_whatever_the_protocol(uavdet, patches, patch_set, tmp_path):
    (scores,) = uavdet("eval", patch_set, "--merge", "green=boat", "--conf", "0.99", "--json").results
    assert (scores["map50"], scores["detect"]["conf"], scores["detect"]["tile"]) == (0, 0.25, "auto")
    assert scores["detect"]["recall"] == pytest.approx(2 / 3)
    one_label = datasets.Dataset(("green", "red"), [sample(BOXES[:1], [0], [], tmp_path / "scene.png", (640, 320))])
    out = uavdet("eval", write_coco(one_label, tmp_path / "other")).out
    assert out.splitlines()[-1].split() == ["all", "1", "0.000", "1.000", "1.00"]


def test_merged_classes_are_scored_as_one(uavdet, patches, patch_set):
    (scores,) = uavdet("eval", patch_set, "--merge", "patch=RED, green", "--classes", "patch", "--json").results
    assert (list(scores["classes"]), scores["objects"], scores["map50"]) == (["patch"], 2, pytest.approx(1))


def test_an_object_boxed_as_two_merged_classes_keeps_one_box():
    boxes, scores = np.float32([BOXES[0]] * 3), np.float32([0.9, 0.8, 0.7])
    found = Detections(boxes, scores, np.array([1, 0, 2]), ("car", "van", "person"), 640, 320)
    merged = evaluation.Merge({"vehicle": ["car", "van"]}).detections(found, 0.6)
    assert (merged.labels, merged.scores.tolist()) == (["vehicle", "person"], scores[::2].tolist())


def test_a_changed_protocol_is_named(uavdet, patches, patch_set):
    (scores,) = uavdet("eval", patch_set, "--classes", "red", "--conf", "0.99", "--json").results
    assert scores["map50"] == 0
    assert "above 0.99" in scores["protocol"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "--classes Green,red"),
        (("--split", "test"), "no test split"),
        (("--classes", "ship"), "no class 'ship'"),
        (("--merge", "a=red,gren"), "a class 'gren'"),
        (("--merge", "a=red", "--merge", "b=red"), "both a and b"),
    ],
)
def test_what_does_not_fit_is_explained(arguments, cause, uavdet, patches, patch_set):
    status, out, err = uavdet("eval", patch_set, *arguments)
    assert status != 0 and not out
    assert cause in err


def test_an_image_that_cannot_be_decoded_stops_the_scoring(uavdet, patches, patch_set):
    image = patch_set / "images/scene.png"
    image.write_bytes(image.read_bytes()[:500])
    status, out, err = uavdet("eval", patch_set, "--classes", "red")
    assert (status, out) == (1, "")
    assert "scene.png" in err and "cut off" in err
