import hashlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uavdet.artifacts.catalog import locate
from uavdet.artifacts.parity import Probe, count_matches, made_up_frame
from uavdet.detections import Detections
from uavdet.errors import ModelError
from uavdet.geometry import Size
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork

SIZE = Size(320, 192)
COARSEST = SIZE.area // 16**2  # rows of the last level, a twentieth of all


@pytest.fixture(scope="module")
def run():
    return OnnxRuntimeNetwork(locate("fa-n").onnx.read_bytes()).run


@pytest.fixture(scope="module")
def probe(run):
    return Probe.model_validate_json(Probe.take(run, SIZE, "the graph").model_dump_json())


def test_the_made_up_frame_never_changes():
    """Engines that users have stored would all fail their check."""
    assert hashlib.sha256(made_up_frame(Size(640, 384), 1).tobytes()).hexdigest()[:16] == "882ffdf927cba236"


@given(st.integers(32, 300), st.integers(32, 300))
def test_made_up_frames_come_in_any_size_and_differ(width, height):
    first, second = (made_up_frame(Size(width, height), seed) for seed in range(2))
    assert first.shape == (height, width, 3) and first.dtype == np.uint8
    assert (first != second).mean() > 0.5


def test_the_same_graph_passes_at_any_batch(run, probe):
    assert probe.compare(run(probe.images(3)), "fp32", "it").logit < 1e-3


@pytest.mark.slow
def test_real_fp16_arithmetic_passes_as_fp16(probe):
    """ONNX Runtime computes an FP16 graph mostly in FP32 on a CPU. PyTorch rounds after every operation."""
    torch = pytest.importorskip("torch")
    from uavdet.models import checkpoint
    from uavdet.models.deploy.served import deployable

    module = deployable(checkpoint.load(locate("fa-n").checkpoint)[0]).half()
    outputs = [output.numpy() for output in module(torch.from_numpy(probe.images(1)))]
    assert probe.compare(outputs, "fp16", "it").logit > 1e-4


def test_a_few_rerouted_rows_pass(run, probe):
    boxes, scores = run(probe.images(1))
    rerouted = np.arange(probe.row_count) % 30 == 0
    boxes[:, rerouted] += 5
    scores[:, rerouted] /= 2
    assert probe.compare([boxes, scores], "fp16", "it").box < 0.01


def coarsest_level_dead(boxes, scores):
    boxes[:, -COARSEST:] = 0
    return boxes, scores


def extra_class(boxes, scores):
    scores[..., 7] = 0.9
    return boxes, scores


OUTPUT_FAULTS = {
    "finds nothing": lambda boxes, scores: (boxes, scores * 0),
    "weak scores": lambda boxes, scores: (boxes, scores / 3),
    "classes shifted": lambda boxes, scores: (boxes, np.roll(scores, 1, 2)),
    "one class everywhere": extra_class,
    "boxes moved": lambda boxes, scores: (boxes + 8, scores),
    "x for y": lambda boxes, scores: (boxes[..., [1, 0, 3, 2]], scores),
    "first image for all": lambda boxes, scores: (boxes[[0, 0]], scores[[0, 0]]),
    "one level dead": coarsest_level_dead,
}


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("fault", OUTPUT_FAULTS)
def test_wrong_outputs_fail(run, probe, fault, precision):
    with pytest.raises(ModelError, match="The engine gives wrong results at 320x192, batch 2"):
        probe.compare(OUTPUT_FAULTS[fault](*run(probe.images(2))), precision, "The engine")


@pytest.mark.parametrize("misread", [lambda x: x[..., ::-1], lambda x: np.roll(x, 1, 2)], ids=["BGR", "a pixel off"])
def test_misread_input_fails(run, probe, misread):
    with pytest.raises(ModelError, match="wrong results"):
        probe.compare(run(misread(probe.images(2))), "fp16", "it")


@pytest.mark.parametrize("output", [0, 1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_value_that_is_not_finite_fails_wherever_it_is(run, probe, output, value):
    outputs = run(probe.images(2))
    outputs[output][1, 1, 0] = value
    with pytest.raises(ModelError, match="NaN or infinite"):
        probe.compare(outputs, "int8", "it")
    with pytest.raises(ModelError, match="NaN or infinite"):
        Probe.take(lambda images: outputs, SIZE, "it")


def test_other_shapes_fail(run, probe):
    boxes, scores = run(probe.images(1))
    with pytest.raises(ModelError, match="gives outputs of"):
        probe.compare([scores, boxes], "fp16", "it")


def test_matches_count_both_sides_and_forgive_a_crossed_threshold():
    boxes = np.array([[0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]], np.float32)
    ours = Detections(boxes, np.array([0.9, 0.5, 0.26], np.float32), np.zeros(3, np.int64), ("a", "b"), 64, 64)
    assert count_matches(ours, replace(ours, scores=np.array([0.88, 0.5, 0.2], np.float32)), 0.25) == (5, 5)
    assert count_matches(ours, replace(ours, class_ids=np.array([0, 1, 0])), 0.25) == (4, 6)
    assert count_matches(ours, replace(ours, scores=np.array([0.6, 0.5, 0.26], np.float32)), 0.25) == (4, 6)
    assert count_matches(ours, replace(ours, boxes=boxes + 5), 0.25) == (0, 6)
