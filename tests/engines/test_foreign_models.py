"""Other tools' ONNX files."""

import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from support.yolo_graphs import BODIES, HEIGHT, WIDTH, decode, export
from uavdet import Detector
from uavdet.artifacts.parity import Probe
from uavdet.backends.model_source import ModelSource
from uavdet.backends.tensorrt.file import EngineFile
from uavdet.commands import main
from uavdet.errors import ModelError, OptionError
from uavdet_engines.numpy_cpu import NumpyNetwork
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork
from uavdet_export.cli import main as export_engine
from uavdet_server.models import open_models
from uavdet_server.settings import read_settings

IMAGE = np.random.default_rng(1).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)


@pytest.fixture
def saved(tmp_path):
    def save(model):
        onnx.save(model, tmp_path / "best.onnx")
        return tmp_path / "best.onnx"

    return save


def assert_gives_its_own_boxes(detector, layout, atol=0.01):
    session = onnxruntime.InferenceSession(export(layout).SerializeToString(), providers=["CPUExecutionProvider"])
    [[output]] = session.run(None, {"images": IMAGE.transpose(2, 0, 1)[None] / np.float32(255)})
    expected = decode(layout, output)
    expected = expected[(expected[:, 4] > 0.3) & (expected[:, 2:4] > expected[:, :2]).all(1)]
    found = detector(IMAGE, conf=0.3, iou=1)
    rows = np.column_stack([found.boxes, found.scores, found.class_ids])
    assert len(rows) == len(expected) > 10
    assert np.abs(expected[:, None] - rows).max(2).min(1).max() < atol
    assert set(found.labels) == {"car", "person's"}


@pytest.mark.parametrize("form", [{}, {"dynamic": True}, {"half": "inside"}, {"half": "all"}], ids=str)
@pytest.mark.parametrize("layout", BODIES)
def test_each_layout_gives_its_own_boxes(saved, layout, form):
    detector = Detector(saved(export(layout, **form)), size=WIDTH, backend="onnxruntime")
    assert_gives_its_own_boxes(detector, layout, 0.05 if "half" in form else 0.01)


@pytest.mark.parametrize("form", [{"batch": 3}, {"opset": 12}, {"opset": 20}], ids=str)
@pytest.mark.parametrize("layout", ["yolov8", "yolov5"])
def test_a_fixed_batch_and_other_opsets(no_gpu, saved, layout, form):
    assert_gives_its_own_boxes(Detector(saved(export(layout, **form)), precision="fp32"), layout)


@pytest.mark.parametrize(("layout", "dynamic"), [("yolov8", True), ("nms", False), ("rt-detr-topk", False)])
def test_an_engine_is_built_verified_and_served(jetson, saved, layout, dynamic):
    with Detector(saved(export(layout, dynamic=dynamic)), size=(WIDTH, HEIGHT), backend="tensorrt") as detector:
        assert (detector.precision, detector.batch) == ("fp16", 8 if dynamic else 1)
        assert_gives_its_own_boxes(detector, layout, 0.1)
        assert len(detector(np.tile(IMAGE, (3, 3, 1)), tile=WIDTH, conf=0.3)) > 0


@pytest.mark.slow
@pytest.mark.parametrize("layout", BODIES)
def test_each_layout_becomes_a_real_fp16_engine_and_its_file_is_left_alone(needs_rtx, no_gpu, saved, layout):
    path = saved(export(layout))
    original = path.read_bytes()
    assert export_engine([str(path), "--out", str(path.parent), "--target", "tensorrt-rtx"]) == 0
    engine = EngineFile.read(path.with_suffix(".fp16.engine"))
    engine.verify(OnnxRuntimeNetwork(ModelSource(path).graph("fp32")).run)
    assert (engine.sizes, engine.batch, path.read_bytes()) == (((WIDTH, HEIGHT),), 1, original)


def test_int8_keeps_the_size_and_licence(saved, tmp_path):
    for seed in range(3):
        Image.fromarray(np.roll(IMAGE, seed, 1)).save(tmp_path / f"{seed}.png")
    flags = ["--target", "onnx", "--precision", "int8", "--calibration", str(tmp_path)]
    assert export_engine([str(saved(export("yolov8"))), "--out", str(tmp_path / "out"), *flags]) == 0
    manifest = ModelSource(tmp_path / "out/best.int8.onnx").manifest
    assert (manifest.canvas, manifest.provenance["license"]) == ((WIDTH, HEIGHT), "AGPL-3.0")


def test_rt_detr_is_given_stretched_images(saved):
    detector = Detector(saved(export("rt-detr")), backend="onnxruntime")
    wide, tall = detector(IMAGE, iou=1), detector(IMAGE.repeat(3, 0), iou=1)
    np.testing.assert_allclose(tall.boxes, wide.boxes * [1, 3, 1, 3], atol=0.01)


def test_queries_are_checked_in_any_order_and_in_numpy(saved):
    source = ModelSource(saved(export("rt-detr")))
    probe = Probe.take(OnnxRuntimeNetwork(source.graph("fp32")).run, source.manifest.canvas, "The graph")
    boxes, scores = NumpyNetwork(source.graph("fp32")).run(probe.images(1))
    probe.compare([boxes[:, ::-1], scores[:, ::-1]], "fp32", "Both reversed", any_order=True)
    with pytest.raises(ModelError, match="wrong results"):
        probe.compare([boxes[:, ::-1], scores], "fp32", "Only boxes reversed", any_order=True)


def test_a_fixed_size_is_not_overridden(saved):
    with pytest.raises(OptionError, match="takes only 64x32"):
        Detector(saved(export("yolov8")), size=128)


@pytest.mark.parametrize("layout", ["yolov8", "yolov5"])
def test_class_names_come_from_a_flag_where_the_file_has_none(no_gpu, saved, layout, tmp_path, capsys):
    path = saved(export(layout, names=None, task=None, imgsz=None, stride=None))
    with pytest.raises(ModelError, match="--class-names"):
        Detector(path)
    assert_gives_its_own_boxes(Detector(path, class_names=["car", "person's"], precision="fp32"), layout)

    (tmp_path / "obj.names").write_bytes(b"\xef\xbb\xbfboat\r\nlife raft\r\n\r\n")
    Image.fromarray(IMAGE).save(tmp_path / "sea.png")
    flags = ["--model", str(path), "--class-names", str(tmp_path / "obj.names")]
    assert main(["detect", str(tmp_path / "sea.png"), *flags, "--json"]) == 0
    detections = json.loads(capsys.readouterr().out)["detections"]
    assert {found["label"] for found in detections} == {"boat", "life raft"}
    with open_models(read_settings([*flags[:3], "boat, life raft"])) as models:
        assert [model.detector.manifest.classes for model in models] == [("boat", "life raft")]


def with_output(model, *dims):
    model.graph.output.append(onnx.helper.make_tensor_value_info("maps", onnx.TensorProto.FLOAT, dims))
    return model


def with_rows(model, rows):
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = rows
    return model


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (export("yolov8", task="segment"), "is a segmentation model"),
        (export("yolov8", task="pose"), "is a pose model"),
        (export("yolov8", task="obb"), "is a rotated-box model"),
        (with_output(export("yolov5"), 1, 32, 8, 16), "has masks"),
        (with_output(export("yolov5"), 1, 32), "outputs of 1 x 96 x 7, 1 x 32, which is no known layout"),
        (export("yolov8", task=None, names=["one and an angle"]), "no known layout for 1 classes"),
        (export("yolov5", names=["a", "b", "c"]), "no known layout for 3 classes"),
        (with_rows(export("yolov5"), 32), "no known layout"),  # YOLOX, whose boxes are not decoded
        (export("end-to-end", task=None), "no known layout"),
        (export("rt-detr", task=None), "no known layout"),
        (export("yolov8", names="__import__('os').getcwd()"), "metadata that cannot be read: names"),
        (onnx.ModelProto(), "is no ONNX file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_tasks_and_doubtful_layouts_are_refused(saved, model, words):
    with pytest.raises(ModelError, match=words):
        Detector(saved(model))


def test_raw_maps_beside_the_rows_are_ignored(saved):
    detector = Detector(saved(with_output(export("yolov5"), 1, 3, 4, 8, 7)), backend="onnxruntime")
    assert_gives_its_own_boxes(detector, "yolov5")


def test_a_pt_file_gets_the_export_command_and_is_not_opened(tmp_path, monkeypatch):
    path = tmp_path / "my best.pt"
    path.write_bytes(pickle.dumps({}))
    monkeypatch.setattr(type(path), "open", None)
    with pytest.raises(ModelError, match=f"yolo export 'model={path}' format=onnx"):
        Detector(path)


def test_class_names_come_from_a_data_yaml(tmp_path):
    (tmp_path / "data.yaml").write_text("train: images\nnames:\n  0: boat\n  1: life raft\n")
    assert read_settings(["--class-names", str(tmp_path / "data.yaml")]).class_names == ("boat", "life raft")
