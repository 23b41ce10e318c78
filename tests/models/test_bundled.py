import cv2
import numpy as np
import pytest

from support.networks import eager, pictures, seeded
from uavdet import Detector, datasets, evaluation
from uavdet.artifacts import catalog
from uavdet.artifacts.catalog import bundled_names
from uavdet.backends.model_source import ModelSource, read_onnx_manifest
from uavdet.models import checkpoint
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork
from uavdet_engines.tensorrt.build import build_plan
from uavdet_export.bundle import bundle


def assert_one_model(name):
    source = ModelSource(name)
    network, manifest = source.checkpoint
    assert source.manifest == manifest
    int8 = source.graph("int8")
    assert read_onnx_manifest(int8, name) == manifest.model_copy(update={"precision": "int8"})
    images = pictures(1, 128, 128)
    boxes, scores = OnnxRuntimeNetwork(source.graph("fp32")).run(images.numpy())
    expected = eager(network, images)
    assert np.abs(boxes - expected[0]).mean() < 0.1
    assert np.abs(scores - expected[1]).sum() < 0.02 * expected[1].sum()
    rounded = OnnxRuntimeNetwork(int8).run(images.numpy())[1]
    # As logarithms, since a trained model scores noise near 0, where a plain sum rests on a few rows.
    assert 0 < np.median(np.abs(np.log((rounded + 1e-9) / (expected[1] + 1e-9)))) < 0.5


def test_bundling_writes_the_forms_of_one_model(tmp_path, monkeypatch):
    network, manifest = seeded("mobile-n", pyramid_width=16)
    checkpoint.save(tmp_path / "best.safetensors", network, manifest.model_copy(update={"input_size": 128}))
    for index, picture in enumerate(pictures(2, 128, 128)):
        cv2.imwrite(str(tmp_path / f"{index}.png"), picture.numpy())
    bundle(tmp_path / "best.safetensors", "mine", tmp_path, tmp_path / "out")
    monkeypatch.setattr(catalog, "WEIGHTS", tmp_path / "out")
    assert_one_model("mine")


@pytest.mark.parametrize("name", bundled_names())
def test_a_bundled_model_s_files_are_in_step(name):
    assert_one_model(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in bundled_names() if name.startswith("mobile")])
def test_a_mobile_model_compiles_to_an_fp16_engine(name):
    pytest.importorskip("tensorrt_rtx")
    graph = ModelSource(name).graph("fp16")
    assert len(build_plan(graph, "tensorrt-rtx", shapes=[(1, 544, 960, 3)])) > 0.8 * len(graph)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("mobile-n", 0.35), ("fa-n", 0.25), ("hybrid-n", 0.20)])
def test_fp16_and_int8_keep_the_accuracy(shared, name, least):
    pytest.importorskip("uavdet_engines.openvino_cpu")
    dataset = datasets.load(shared / "data/visdrone-val", None)

    def map50(backend, precision):
        with Detector(name, backend=backend, precision=precision) as detector:
            paths = [sample.path for sample in dataset.samples]
            return evaluation.score(dataset, detector.stream(paths, evaluation.OPTIONS)).map50

    exact = map50("openvino", "fp32")
    assert exact > least
    assert map50("onnxruntime", "fp16") == pytest.approx(exact, abs=0.005)
    assert map50("openvino", "int8") == pytest.approx(exact, abs=0.007)
