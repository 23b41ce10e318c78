import numpy as np
import onnx
import pytest
from onnx import TensorProto

from support.networks import NARROW, pictures, seeded
from uavdet.models.deploy.onnx_graph import to_onnx
from uavdet_engines.errors import EngineError
from uavdet_engines.graph_edits import store_weights_in_half
from uavdet_engines.half import to_half
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork
from uavdet_engines.tensorrt.build import build_plan


@pytest.fixture(scope="module", params=[("hybrid-n", {}), ("hybrid-retina", {"pyramid_width": 32})], ids=lambda p: p[0])
def graph(request):
    name, switches = request.param
    return to_onnx(*seeded(name, **NARROW, **switches))


def test_only_routing_means_and_decoding_stay_in_fp32(graph):
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(to_half(graph)), check_type=True, strict_mode=True)
    types = {value.name: value.type.tensor_type.elem_type for value in [*model.graph.value_info, *model.graph.output]}

    def types_of(*operators):
        return {types[node.output[0]] for node in model.graph.node if node.op_type in operators}

    assert types_of("Conv", "Softmax", "LayerNormalization") == {TensorProto.FLOAT16}
    assert types_of("TopK", "ReduceL2", "GlobalAveragePool", "Sqrt", "Exp") - {TensorProto.FLOAT} == set()
    assert types["boxes"] == types["scores"] == TensorProto.FLOAT


@pytest.mark.parametrize("convert", [to_half, store_weights_in_half, lambda g: to_half(store_weights_in_half(g))])
def test_half_the_size_and_close_to_fp32(graph, convert):
    smaller, images = convert(graph), pictures(2, 128, 64).numpy()
    expected, found = OnnxRuntimeNetwork(graph).run(images), OnnxRuntimeNetwork(smaller).run(images)
    assert np.abs(found[0] - expected[0]).mean() < 0.2
    assert np.abs(found[1] - expected[1]).mean() < 2e-3
    before, after = (sum(t.ByteSize() for t in onnx.load_from_string(g).graph.initializer) for g in (graph, smaller))
    assert after < 0.55 * before


def test_a_weight_past_fp16_s_range_is_refused():
    network, manifest = seeded("fa-n", **NARROW)
    network.head.cls[0][-1].weight.data[0, 0] = 1e5
    with pytest.raises(EngineError, match="too large for FP16"):
        to_half(to_onnx(network, manifest))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fa-n", "hybrid-n", "hybrid-retina"])
def test_compiles_to_an_fp16_engine(name):
    pytest.importorskip("tensorrt_rtx")
    graph = to_half(to_onnx(*seeded(name)))
    assert len(build_plan(graph, "tensorrt-rtx", shapes=[(1, 384, 640, 3)])) > 0.8 * len(graph)
