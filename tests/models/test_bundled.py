import cv2
import numpy as np
import pytest

from support.networks import NARROW, eager, pictures, seeded
from uavdet import Detector, datasets, evaluation
from uavdet.artifacts.catalog import bundled_names, locate
from uavdet.backends.model_source import ModelSource
from uavdet.models import checkpoint
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork
from uavdet_export.bundle import bundle


def assert_one_model(checkpoint_path, onnx_path, int8_path):
    network, manifest = checkpoint.load(checkpoint_path)
    assert ModelSource(onnx_path).manifest == manifest
    assert ModelSource(int8_path).manifest == manifest.model_copy(update={"precision": "int8"})
    images = pictures(1, 128, 128)
    boxes, scores = OnnxRuntimeNetwork(onnx_path.read_bytes()).run(images.numpy())
    expected = eager(network, images)
    assert np.abs(boxes - expected[0]).mean() < 0.1
    assert np.abs(scores - expected[1]).sum() < 0.02 * expected[1].sum()


def test_bundling_writes_three_forms_of_one_model(tmp_path):
    checkpoint.save(tmp_path / "best.safetensors", *seeded("fa-n", **NARROW))
    for index, picture in enumerate(pictures(2, 40, 200)):
        cv2.imwrite(str(tmp_path / f"{index}.png"), picture.numpy())
    bundle(tmp_path / "best.safetensors", "mine", tmp_path, tmp_path / "out")
    assert_one_model(*(tmp_path / f"out/mine.{ending}" for ending in ("safetensors", "onnx", "int8.onnx")))


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_model_s_files_are_in_step(name):
    files = locate(name)
    assert_one_model(files.checkpoint, files.onnx, files.int8_onnx)


@pytest.mark.parametrize("name", ["fa-n", "hybrid-n"])
def test_fp16_and_int8_keep_the_accuracy(shared, name):
    pytest.importorskip("uavdet_engines.openvino_cpu")
    dataset = datasets.load(shared / "data/visdrone-val", None)

    def map50(backend, precision):
        with Detector(name, size=640, backend=backend, precision=precision) as detector:
            paths = [sample.path for sample in dataset.samples]
            return evaluation.score(dataset, detector.stream(paths, evaluation.OPTIONS)).map50

    exact = map50("onnxruntime", "fp32")
    assert exact > {"fa-n": 0.25, "hybrid-n": 0.20}[name]
    assert map50("onnxruntime", "fp16") == pytest.approx(exact, abs=0.005)
    assert map50("openvino", "int8") == pytest.approx(exact, abs=0.005)
