"""`export-engine --precision int8`, on made-up frames in which the bundled model sees cars."""

import numpy as np
import pytest
from PIL import Image

from support.tiny_graph import tiny_graph
from uavdet import Detector
from uavdet.artifacts.parity import made_up_frame
from uavdet.backends.tensorrt.file import EngineFile
from uavdet.errors import ModelError
from uavdet.geometry import Size
from uavdet.quantization import accuracy
from uavdet.quantization.accuracy import Calibration
from uavdet_export import stages
from uavdet_export.cli import main

SIZE = Size(320, 192)


def export(model, out, *flags):
    return main([str(model), "--out", str(out), "--precision", "int8", "--size", str(SIZE), *map(str, flags)])


def write_frames(folder, seeds):
    folder.mkdir(parents=True)
    for seed in seeds:
        Image.fromarray(made_up_frame(SIZE, seed)).save(folder / f"frame {seed}.PNG")
    return folder


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_frames(tmp_path_factory.mktemp("int8") / "images", range(10, 22))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """VisDrone's layout, labelled by the FP32 model itself."""
    pytest.importorskip("faster_coco_eval")
    root = tmp_path_factory.mktemp("labelled")
    (root / "annotations").mkdir()
    detector = Detector("fa-n", size=SIZE, backend="onnxruntime", precision="fp32")
    for path in write_frames(root / "images", range(30, 34)).iterdir():
        found = detector(path, conf=0.1)
        boxes = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]).round().astype(int)
        rows = [",".join(map(str, [*box, 1, kind + 1, 0, 0])) for box, kind in zip(boxes, found.class_ids, strict=True)]
        (root / "annotations" / f"{path.stem}.txt").write_text("\n".join(rows))
    return root


@pytest.mark.slow
def test_a_real_int8_engine_is_calibrated_and_checked(needs_rtx, no_gpu, images, labelled, tmp_path, capsys):
    max_drop = 5  # the CPU's form loses 4.4 points on these four frames, and TensorRT's 0.2
    flags = ["--calibration", images, "--dataset", labelled, "--min-agreement", 0.8, "--max-drop", max_drop]
    assert export("fa-n", tmp_path, "--target", "tensorrt-rtx", *flags) == 0
    output = capsys.readouterr().out
    for form in ("int8", "int8 for TensorRT"):
        assert f"\n{form}: agrees with FP32 on" in output and f"\n{form}: mAP50 goes from" in output
    engine = EngineFile.read(tmp_path / "fa-n.int8.engine")
    assert engine.precision == "int8" and engine.plan[:4] == b"vtrt"
    assert b"QuantizeLinear" in (tmp_path / "fa-n.int8.onnx").read_bytes()
    assert Detector(tmp_path / "fa-n.int8.onnx", backend="onnxruntime").precision == "int8"


@pytest.mark.slow
def test_an_int8_graph_builds_with_no_images(needs_rtx, no_gpu, tmp_path):
    assert export("fa-n", tmp_path, "--target", "onnx") == 0
    assert export(tmp_path / "fa-n.int8.onnx", tmp_path, "--target", "tensorrt-rtx", "--batch", 1) == 0
    assert EngineFile.read(tmp_path / "fa-n.int8.engine").record.origin.graph == "fa-n.int8.onnx"


@pytest.mark.slow
def test_a_hybrid_becomes_a_real_int8_engine(needs_rtx, no_gpu, hybrid, images, tmp_path):
    flags = ["--target", "tensorrt-rtx", "--calibration", images, "--min-agreement", 0, "--batch", 2]
    assert export(hybrid, tmp_path, *flags) == 0
    assert len(EngineFile.read(tmp_path / "seeded.int8.engine").plan) > 5_000_000


@pytest.mark.parametrize("check", ["--min-agreement", "--max-drop"])
def test_lost_accuracy_fails_and_leaves_no_file(images, labelled, tmp_path, monkeypatch, capsys, check):
    to_int8 = stages.to_int8
    monkeypatch.setattr(stages, "to_int8", lambda graph, canvases: to_int8(graph, (c // 8 for c in canvases)))
    monkeypatch.setattr(stages, "compare_graphs", lambda *_: "anything")  # the earlier check, which would catch it
    flags = ["--dataset", labelled, "--min-agreement", 0] if check == "--max-drop" else []
    assert export("fa-n", tmp_path, "--target", "onnx", "--calibration", images, *flags) == 1
    assert check in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("agreed", "map50", "flags", "status"),
    [
        (969, None, [], 0),
        (900, None, [], 1),
        (900, 0.5, [], 0),
        (900, 0.5, ["--min-agreement", 0.97], 1),
        (900, 0, [], 1),
    ],
)
def test_labels_decide_where_they_can(agreed, map50, flags, status, images, labelled, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(stages._Export, "stored_graph", lambda _: tiny_graph())
    monkeypatch.setattr(stages._Export, "converted", lambda _, stored: stored)
    monkeypatch.setattr(accuracy.Accuracy, "_detect", lambda *_: [None])
    monkeypatch.setattr(accuracy.Accuracy, "_score", lambda *_: map50)
    monkeypatch.setattr(accuracy, "count_matches", lambda *_: (agreed, 1000))
    flags = flags if map50 is None else [*flags, "--dataset", labelled]
    assert export("fa-n", tmp_path, "--target", "onnx", "--calibration", images, *flags) == status
    assert ("mAP50 goes from" in capsys.readouterr().out) == (map50 is not None)


def test_more_images_are_asked_for_only_if_they_would_be_used(monkeypatch):
    monkeypatch.setattr(accuracy.Accuracy, "_detect", lambda *_: [None])
    monkeypatch.setattr(accuracy, "count_matches", lambda *_: (1, 2))
    for used, asked in ((8, True), (64, False)):
        with pytest.raises(ModelError) as refusal:
            list(accuracy.Accuracy(b"", 64, 0.25).check(b"", None, Calibration(["a"] * used, ["b"] * (used // 2))))
        assert ("more images" in str(refusal.value)) == asked


def test_images_with_no_objects_cannot_vouch_for_int8(tmp_path, monkeypatch, capsys):
    for index in range(3):
        Image.new("RGB", SIZE, (114, 114, 114)).save(tmp_path / f"{index}.png")
    monkeypatch.setattr(stages, "compare_graphs", lambda *_: "anything")
    assert export("fa-n", tmp_path / "out", "--target", "onnx", "--calibration", tmp_path) == 1
    assert "finds nothing" in capsys.readouterr().err


@pytest.mark.parametrize("seed", [0, 1], ids=["calibrating", "held out"])
def test_a_bad_image_is_named(tmp_path, capsys, seed):
    folder = write_frames(tmp_path / "images", range(3))
    (folder / f"frame {seed}.PNG").write_bytes(b"")
    assert export("fa-n", tmp_path / "out", "--target", "onnx", "--calibration", folder) == 1
    assert f"frame {seed}.PNG: the image is empty" in capsys.readouterr().err


def test_images_that_check_or_score_are_never_calibrated_on(labelled, images, capsys, tmp_path):
    calibration = Calibration.read(images, None)
    assert (len(calibration.used), len(calibration.held_out)) == (8, 4)
    assert set(calibration.used).isdisjoint(calibration.held_out)
    assert export("fa-n", tmp_path, "--target", "onnx", "--calibration", labelled, "--dataset", labelled) == 2
    assert "0 images that --dataset does not score" in capsys.readouterr().err
