import os
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from support.networks import NARROW, pictures, seeded
from uavdet.errors import ModelError
from uavdet.models.deploy.onnx_graph import to_onnx
from uavdet.quantization.quantize import calibrate, to_int8
from uavdet_engines.half import to_half
from uavdet_engines.int8 import for_onnxruntime, for_tensorrt
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork
from uavdet_engines.tensorrt.build import build_plan

IMAGES = pictures(2, 64, 128, seed=2).numpy()
MODELS = [
    ("mobile-n", {"pyramid_width": 32}),
    ("fa-n", NARROW),
    pytest.param(("hybrid-n", NARROW), marks=pytest.mark.slow),
    pytest.param(("hybrid-retina", NARROW | {"pyramid_width": 32}), marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: model[0])
def graphs(request):
    name, switches = request.param
    graph = to_onnx(*seeded(name, **switches))
    return graph, to_int8(graph, pictures(8, 64, 128).numpy())


def assert_close_to_fp32(scores, graph):
    """Rounding moves the scores far less than another picture does."""
    expected = OnnxRuntimeNetwork(graph).run(IMAGES)[1]
    assert np.abs(scores - expected).mean() < 0.2 * np.abs(expected[0] - expected[1]).mean()


def rounded_convolutions(graph):
    return sum(
        node.op_type == "Conv" and node.input[1].endswith(":dq") for node in onnx.load_from_string(graph).graph.node
    )


def test_onnxruntime_runs_every_rounded_convolution_in_int8(graphs, tmp_path):
    graph, int8 = graphs
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    session = onnxruntime.InferenceSession(for_onnxruntime(int8), options, providers=["CPUExecutionProvider"])
    operators = Counter(node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node)
    assert operators["QLinearConv"] == rounded_convolutions(int8) > 50
    assert_close_to_fp32(session.run(None, {"images": IMAGES})[1], graph)


def test_openvino_runs_every_rounded_convolution_in_int8(graphs):
    openvino = pytest.importorskip("uavdet_engines.openvino_cpu").openvino
    graph, int8 = graphs
    core = openvino.Core()
    model = core.read_model(int8)
    model.reshape(list(IMAGES.shape))
    compiled = core.compile_model(model, "CPU")
    steps = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
    kinds = Counter((step["layerType"].astype(str), step["runtimePrecision"].astype(str)) for step in steps)
    assert kinds["Convolution", "u8"] + kinds["GroupConvolution", "u8"] == rounded_convolutions(int8)
    assert_close_to_fp32(compiled(IMAGES)[1], graph)


def test_sums_do_not_saturate_on_a_cpu_without_vnni(tmp_path):
    pytest.importorskip("uavdet_engines.openvino_cpu")
    graph = to_onnx(*seeded("fa-n", **NARROW))
    (tmp_path / "int8.onnx").write_bytes(to_int8(graph, IMAGES))
    np.save(tmp_path / "images.npy", IMAGES)
    script = (
        "import numpy; from uavdet_engines.openvino_cpu import openvino\n"
        "network = openvino.compile_model('int8.onnx', 'CPU', {'INFERENCE_PRECISION_HINT': 'f32'})\n"
        "numpy.save('scores.npy', network(numpy.load('images.npy'))[1])"
    )
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True
    )
    assert_close_to_fp32(np.load(tmp_path / "scores.npy"), graph)


def test_tensorrt_s_form_is_symmetric_and_as_close(graphs):
    graph, int8 = graphs
    symmetric = for_tensorrt(int8)
    tensors = onnx.load_from_string(symmetric).graph.initializer
    zeros = np.concatenate([numpy_helper.to_array(t).ravel() for t in tensors if t.name.endswith(":zero")])
    assert zeros.dtype == np.int8
    assert not zeros.any()
    assert for_tensorrt(symmetric) == symmetric
    assert_close_to_fp32(OnnxRuntimeNetwork(symmetric).run(IMAGES)[1], graph)


@pytest.mark.slow
def test_compiles_to_an_int8_engine(graphs):
    pytest.importorskip("tensorrt_rtx")
    graph = to_half(graphs[1])
    onnx.checker.check_model(graph, full_check=True)
    assert build_plan(graph, "tensorrt-rtx", shapes=[IMAGES.shape])


def test_dark_calibration_images_do_not_clip_the_input():
    int8 = onnx.load_from_string(to_int8(to_onnx(*seeded("fa-n", **NARROW)), IMAGES // 8)).graph
    first = next(node for node in int8.node if node.op_type == "QuantizeLinear")
    [scale] = [numpy_helper.to_array(tensor) for tensor in int8.initializer if tensor.name == first.input[1]]
    assert scale * 255 == pytest.approx(1)


def test_uneven_channels_are_evened_out_with_no_change_in_fp32():
    network, manifest = seeded("mobile-n", pyramid_width=32)
    block = network.backbone.stages[2][1]
    for parameter in block.pw_exp.bn.parameters():  # a change that the next layer undoes
        parameter.data[::8] *= 60
    block.dw_mid.conv.weight.data[::8] /= 60
    graph, canvases = to_onnx(network, manifest), pictures(8, 64, 128).numpy()
    evened, plan = calibrate(graph, canvases)
    assert evened != graph
    np.testing.assert_allclose(OnnxRuntimeNetwork(evened).run(IMAGES)[1], OnnxRuntimeNetwork(graph).run(IMAGES)[1])
    [scale] = [levels.scale for name, levels in plan.levels.items() if "stages.2.1/pw_exp/bn/act" in name]
    assert scale < 3 * np.median([levels.scale for levels in plan.levels.values()])


@pytest.mark.slow
def test_layers_that_share_weights_or_the_image_are_calibrated_with_no_change_in_fp32():
    graph = to_onnx(*seeded("hybrid-retina", **NARROW, pyramid_width=32))
    evened, _ = calibrate(graph, IMAGES)
    for after, before in zip(*(OnnxRuntimeNetwork(form).run(IMAGES) for form in (evened, graph)), strict=True):
        np.testing.assert_allclose(after, before)


def test_calibration_needs_images():
    with pytest.raises(ModelError, match="calibration image"):
        to_int8(to_onnx(*seeded("fa-n", **NARROW)), [])
