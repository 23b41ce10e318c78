import numpy as np
import onnx
import pytest

from uavdet.backends.model_source import ModelSource
from uavdet_engines.attention import fuse_attention
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork


@pytest.mark.parametrize("shape", [(1, 64, 128, 3), (2, 192, 128, 3)], ids=["masked fillers", "batch"])
def test_fused_attention_gives_the_same_rows(shape):
    graph = ModelSource("hybrid-n").graph("fp32")
    fused = fuse_attention(graph)
    assert "MultiHeadAttention" in {node.op_type for node in onnx.load_from_string(fused).graph.node}
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for ours, plain in zip(OnnxRuntimeNetwork(fused).run(images), OnnxRuntimeNetwork(graph).run(images), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-3, atol=1e-3)
