"""Post-training int8 quantisation of a graph's convolutions. `uavdet_engines.int8` describes the result's form.

Weights are symmetric, with a scale for each output channel. Activations have one range a tensor, with a zero point,
since ReLU's and SiLU's outputs are almost all positive.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, helper, numpy_helper

from uavdet.errors import ModelError
from uavdet.quantization.equalize import ChannelGroups
from uavdet_engines.graph_edits import load_widened, upstream
from uavdet_engines.int8 import Levels
from uavdet_engines.int8_plan import Int8Plan, apply_plan
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork

COVERED_IMAGES = 0.9  # the share of images that a range holds whole, so that a rare outlier cannot coarsen it
SPIKE = 1.5  # times the median image's peak. In MobileNets, stray cells reach 30 times that, and are best clipped
SILU_FLOOR = -7.0  # below this, SiLU is within 0.007 of zero
SMALLEST_SCALE = 2.0**-14  # FP16's smallest normal number, as TensorRT gets its scales in FP16
AXES_AS_INPUT_OPSET = 18

# These only move or pick values, so they run in int8 if their inputs and outputs share one range.
_MOVERS = ("Concat", "Split", "Slice", "MaxPool", "Resize")

Producers = Mapping[str, NodeProto]


def to_int8(graph: bytes, canvases: Iterable[NDArray[np.uint8]]) -> bytes:
    """An FP32 graph with Q/DQ nodes, its ranges measured on H x W x 3 `canvases` (a few dozen are enough)."""
    return apply_plan(*calibrate(graph, canvases))


def calibrate(graph: bytes, canvases: Iterable[NDArray[np.uint8]]) -> tuple[bytes, Int8Plan]:
    """An FP32 graph that gives the same results with evener channels, and the plan that rounds it."""
    canvases = list(canvases)
    if not canvases:
        raise ModelError("int8 needs at least one calibration image.")
    model = load_widened(graph)
    channels = ChannelGroups(model.graph)
    if free := channels.free_inputs():
        extremes = _measure(model, free, canvases)
        channels.equalize({name: np.median(np.abs(values).max(1), 0) for name, values in extremes.items()})
    return bytes(model.SerializeToString()), _plan(model, channels, canvases)


def _plan(model: onnx.ModelProto, channels: ChannelGroups, canvases: Sequence[NDArray[np.uint8]]) -> Int8Plan:
    producers = {name: node for node in model.graph.node for name in node.output}
    kernels = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    layers = _layers(model.graph, kernels, channels)
    inputs = _sharing_a_range([layer.input[0] for layer in layers], producers)
    read = {name for group in inputs for name in group}
    rectified = {producers[name].input[0]: name for name in sorted(read) if producers[name].op_type == "Relu"}
    groups = inputs + [[layer.output[0]] for layer in layers if layer.output[0] not in read | rectified.keys()]
    extremes = _measure(model, [name for group in groups for name in group], canvases)
    gated = {node.input[0] for node in model.graph.node if node.op_type == "Sigmoid"}
    levels: dict[str, Levels] = {}
    for group in groups:
        floor = SILU_FLOOR if gated.issuperset(group) else -math.inf
        levels |= dict.fromkeys(group, _levels(np.concatenate([extremes[name] for name in group], -1), floor))
    levels |= _pixel_levels(
        model, [layer.input[0] for layer in layers if kernels[layer.input[1]].shape[1] == 3], canvases[0]
    )
    # ONNX Runtime fuses ReLU only into a range that starts at zero. Before any other, the sums are rounded alike.
    levels |= {sums: levels[name] for sums, name in rectified.items() if levels[name].zero}
    rounded = sorted(name for name in read if producers[name].op_type not in _MOVERS)
    return Int8Plan({layer.input[1]: _weight_scales(kernels[layer.input[1]]) for layer in layers}, levels, rounded)


def _layers(graph: GraphProto, kernels: Mapping[str, NDArray[np.float32]], channels: ChannelGroups) -> list[NodeProto]:
    """The 2-D convolutions that gain from int8 and can bear it.

    Two-channel ones gain nothing, and a depthwise one needs its channels evened out. Those that give class logits read
    features that are large only on the few objects, and rounding these costs more than all the other layers together.
    """
    classifiers = upstream(graph, ["scores"], stop=("Conv", "Shape"))
    convolutions = [node for node in graph.node if node.op_type == "Conv" and node.output[0] not in classifiers]
    planar = [node for node in convolutions if kernels[node.input[1]].ndim == 4]
    return [node for node in planar if kernels[node.input[1]].shape[1] > 2 or channels.is_free(node.input[0])]


def _sharing_a_range(names: Sequence[str], producers: Producers) -> list[list[str]]:
    """`names` and all tensors that are moved into them, grouped where one is moved into another."""
    groups: dict[str, frozenset[str]] = {}
    pending = list(names)
    while pending:
        node = producers[name := pending.pop()]
        sources = [] if node.op_type not in _MOVERS else node.input[: None if node.op_type == "Concat" else 1]
        pending += [source for source in sources if source not in groups]
        joined = frozenset[str]().union(*(groups.get(member, [member]) for member in [name, *sources]))
        groups |= dict.fromkeys(joined, joined)
    return [sorted(group) for group in dict.fromkeys(groups.values())]


def _measure(
    model: onnx.ModelProto, names: Sequence[str], canvases: Iterable[NDArray[np.uint8]]
) -> dict[str, NDArray[np.float32]]:
    """Each tensor's smallest and largest values: canvases x 2 x channels."""
    names = list(dict.fromkeys(names))  # several layers may read one tensor, as a hybrid's branches read the image
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    del probe.graph.output[:]
    [opset] = [entry.version for entry in probe.opset_import if not entry.domain]
    axes = numpy_helper.from_array(np.array([0, 2, 3], np.int64), "probe:axes")
    probe.graph.initializer.append(axes)
    for name, extreme in product(names, ("ReduceMin", "ReduceMax")):
        node = helper.make_node(extreme, [name], [f"{name}:{extreme}"], keepdims=0)
        if opset >= AXES_AS_INPUT_OPSET:
            node.input.append(axes.name)
        else:
            node.attribute.append(helper.make_attribute("axes", [0, 2, 3]))
        probe.graph.node.append(node)
        probe.graph.output.append(helper.make_empty_tensor_value_info(node.output[0]))
    network = OnnxRuntimeNetwork(probe.SerializeToString())
    runs = [network.run(canvas[None]) for canvas in canvases]
    extremes = {name: np.array([run[2 * i : 2 * i + 2] for run in runs]) for i, name in enumerate(names)}
    if not all(np.isfinite(values).all() for values in extremes.values()):
        raise ModelError("The network gives NaN or infinite values on the calibration images.")
    return extremes


def _pixel_levels(model: onnx.ModelProto, names: Sequence[str], canvas: NDArray[np.uint8]) -> dict[str, Levels]:
    """The image keeps its own 256 levels, however dark the calibration images are."""
    levels = {}
    for name, values in _measure(model, names, [np.full_like(canvas, 0), np.full_like(canvas, 255)]).items():
        scale = float(values.max() - values.min()) / 255
        levels[name] = Levels(scale, round(-float(values.min()) / scale))
    return levels


def _levels(extremes: NDArray[np.float32], floor: float) -> Levels:
    """The levels for canvases x 2 x channels extremes. Zero is always a level, as convolutions pad with it."""
    below = np.clip(_reach(-extremes[:, 0].min(1)), 0, -floor)
    above = max(_reach(extremes[:, 1].max(1)), 0)
    scale = max(float(below + above) / 254, SMALLEST_SCALE)  # the spare level absorbs the zero point's rounding
    return Levels(scale, math.ceil(below / scale))


def _reach(peaks: NDArray[np.float32]) -> float:
    return float(min(np.quantile(peaks, COVERED_IMAGES), SPIKE * np.median(peaks)))


def _weight_scales(kernel: NDArray[np.float32]) -> list[float]:
    """A scale for each output channel, exact in FP16.

    x86 CPUs without VNNI add the products of two neighbouring weights in 16 bits, which saturate unless the two levels
    sum to 128 or less.
    """
    row = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    largest = np.maximum(np.abs(row).max(1), np.abs(row[:, 1:] + row[:, :-1]).max(1))
    scales = np.maximum(largest / 127, SMALLEST_SCALE).astype(np.float16)
    return [float(str(scale)) for scale in scales]  # the fewest digits that FP16 reads back
