import numpy as np
import onnx
import pytest
import torch

from support.networks import NARROW, eager, pictures, seeded
from uavdet.artifacts.manifest import METADATA_KEY, Manifest
from uavdet.models import PRESETS
from uavdet.models.deploy.onnx_graph import to_onnx
from uavdet.models.deploy.served import deployable
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork

SWITCHES = ("faster_blocks", "fa_blocks", "tiny_layer", "carafe")
BASELINE = NARROW | dict.fromkeys(SWITCHES, False)
FUSIONS = ("add", "concat", "interleave", "context", "reduced")
RETINA = NARROW | {"pyramid_width": 32}

VARIANTS = {
    "mobile, narrow pyramid": ("mobile-n", {"pyramid_width": 32}),
    "mobile, convnext": ("mobile-n", {"backbone": "convnext", "pyramid_width": 32}),
    "fa": ("fa-n", NARROW),
    "hybrid": ("hybrid-n", NARROW),
    "retina": ("hybrid-retina", RETINA),
}
SLOW_VARIANTS = {
    **{name: (name, {}) for name in PRESETS},
    "baseline": ("fa-n", BASELINE),
    **{f"only {switch}": ("fa-n", BASELINE | {switch: True}) for switch in SWITCHES},
    **{f"{branch} branch": ("hybrid-retina", RETINA | {"branches": branch}) for branch in ("cnn", "transformer")},
    **{f"{kind} fusion": ("hybrid-retina", RETINA | {"fusion": kind}) for kind in FUSIONS},
    "dense head, reduced fusion, grid": ("hybrid-n", NARROW | {"fusion": "reduced", "grid": 3}),
    "dense head, cnn branch": ("hybrid-n", NARROW | {"branches": "cnn"}),
}


def assert_same(found, expected, pixels=0.02, score=2e-4):
    assert [output.dtype for output in found] == [np.float32, np.float32]
    np.testing.assert_allclose(found[0], expected[0], atol=pixels, rtol=1e-3)
    np.testing.assert_allclose(found[1], expected[1], atol=score, rtol=0)


@pytest.mark.parametrize(
    ("name", "switches"),
    [pytest.param(*variant, id=key) for key, variant in VARIANTS.items()]
    + [pytest.param(*variant, id=key, marks=pytest.mark.slow) for key, variant in SLOW_VARIANTS.items()],
)
def test_graph_matches_pytorch_at_sizes_it_was_not_traced_at(name, switches):
    network, manifest = seeded(name, **switches)
    session = OnnxRuntimeNetwork(to_onnx(network, manifest))
    side = network.size_multiple
    batch = pictures(3, 5 * side, 4 * side)
    expected = eager(network, batch)
    assert np.abs(expected[1][0] - expected[1][1]).max() > 0.02, "the images must give different results"
    assert_same(session.run(batch.numpy()), expected)
    for small in (pictures(1, side, side), pictures(2, side, 3 * side)):  # fewer regions than attention asks for
        assert_same(session.run(small.numpy()), eager(network, small))


def test_graph_is_plain_and_carries_its_manifest():
    network, manifest = seeded("hybrid-n", **NARROW)
    graph = to_onnx(network, manifest)
    model = onnx.load_from_string(graph)
    onnx.checker.check_model(model, full_check=True)
    [entry] = model.metadata_props
    assert (entry.key, Manifest.parse(entry.value, "graph")) == (METADATA_KEY, manifest)
    assert b".py" not in b"".join(node.SerializeToString() for node in model.graph.node)
    operators = {node.op_type for node in model.graph.node}
    assert {"TopK", "Gather", "LayerNormalization"} <= operators
    assert not {"BatchNormalization", "GatherElements", "GatherND", "If", "NonZero"} & operators
    constants = {node.output[0] for node in model.graph.node if node.op_type == "Constant"}
    assert all(node.input[1] in constants for node in model.graph.node if node.op_type == "TopK")


def test_deploying_leaves_the_network_as_it_was():
    network, _ = seeded("hybrid-n", **NARROW)
    before = {name: tensor.clone() for name, tensor in network.train().state_dict().items()}
    deployable(network)
    assert network.training
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("name", "switches"), [("mobile-n", {}), ("fa-n", NARROW), ("hybrid-n", NARROW), ("hybrid-retina", RETINA)]
)
def test_deployed_module_runs_in_half_precision(name, switches, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    network, _ = seeded(name, **switches)
    images = pictures(2, 64, 128)
    boxes, scores = deployable(network).half().to(device)(images.to(device))
    expected = eager(network, images)
    assert (boxes.dtype, scores.dtype) == (torch.float32, torch.float32)
    assert np.abs(boxes.cpu().numpy() - expected[0]).mean() < 0.2
    assert np.abs(scores.cpu().numpy() - expected[1]).mean() < 2e-3
