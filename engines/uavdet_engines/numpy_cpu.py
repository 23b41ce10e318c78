"""ONNX's own NumPy implementation, in FP32. It takes seconds a frame, but runs wherever uavdet is installed."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from uavdet_engines.errors import EngineError

Operator = Callable[[dict[str, Any]], Any]  # inputs by name -> outputs in order

_FIRST_QDQ_OPSET = 19  # that the evaluator implements
_PLAIN_SAMPLING = (0, b"bilinear", b"linear", b"zeros")  # GridSample's defaults


class NumpyNetwork:
    """Runs node by node: given the whole graph, the evaluator would keep every activation in memory."""

    def __init__(self, graph: bytes) -> None:
        model = onnx.load_from_string(graph)
        opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        self._graph = model.graph
        self._weights = {tensor.name: _widened(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
        self._operators = [_operator(node, opset) for node in model.graph.node]

    def run(self, tensor: NDArray[Any]) -> list[NDArray[Any]]:
        values = self._weights | {self._graph.input[0].name: tensor}
        outputs = [output.name for output in self._graph.output]
        readers = Counter([*outputs, *(name for node in self._graph.node for name in node.input)])
        for node, operator in zip(self._graph.node, self._operators, strict=True):
            try:
                with np.errstate(all="ignore"):  # an overflow shows in the outputs
                    results = operator({name: values[name] for name in node.input if name})
            except (IndexError, RuntimeError, TypeError, ValueError) as error:
                raise EngineError(f"The graph's {node.op_type} fails on an input of {tensor.shape}: {error}") from error
            values.update(zip(node.output, map(_widened, results), strict=False))
            readers.subtract(node.input)
            for name in node.input:
                if not readers[name]:
                    values.pop(name, None)
        return [values[name] for name in outputs]


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy has no fast FP16 arithmetic."""
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _operator(node: NodeProto, opset: int) -> Operator:
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    for attribute in node.attribute:
        if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
        opset = max(opset, _FIRST_QDQ_OPSET)
    try:
        evaluator = ReferenceEvaluator(node, opsets={"": opset})
    except (NotImplementedError, RuntimeError) as error:
        raise EngineError(f"The graph has an operator that is not in ONNX's opset {opset}: {node.op_type}") from error

    def evaluate(inputs: dict[str, Any]) -> Any:
        return evaluator.run(None, inputs)

    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type == "GridSample" and all(value in _PLAIN_SAMPLING for value in settings.values()):
        return lambda inputs: [_sample_bilinear(*(inputs[name] for name in node.input))]
    is_nearest = settings.get("mode", b"nearest") == b"nearest" and "axes" not in settings
    if node.op_type == "Resize" and is_nearest and len(node.input) == 3:
        return _resize_by_index(node, evaluate)
    return evaluate


def _sample_bilinear(maps: NDArray[np.float32], grid: NDArray[np.float32]) -> NDArray[np.float32]:
    """N x C x H x W maps at N x h x w x 2 points, from -1 to 1. The evaluator would take minutes for one RT-DETR."""
    count, _, height, width = maps.shape
    padded = np.pad(maps.transpose(0, 2, 3, 1), [(0, 0), (1, 2), (1, 2), (0, 0)])
    sides = np.array([width, height], np.float32)
    points = (((grid + 1) * sides + 1) / 2).clip(0, sides + 1)  # in the padded maps
    fractions, corners = np.modf(points)
    left, top = np.moveaxis(corners.astype(int), -1, 0)
    across, down = np.split(fractions, 2, -1)
    images = np.arange(count)[:, None, None]
    upper, lower = (
        padded[images, y, left] * (1 - across) + padded[images, y, left + 1] * across for y in (top, top + 1)
    )
    return np.asarray(upper * (1 - down) + lower * down).transpose(0, 3, 1, 2)


def _resize_by_index(node: NodeProto, evaluate: Operator) -> Operator:
    """The evaluator may resize one value at a time. For the nearest mode, resizing each axis's indices is enough."""
    maps_name, _, scales_name = node.input

    def resize(inputs: dict[str, Any]) -> Any:
        maps = inputs[maps_name]
        for axis, scale in enumerate(inputs[scales_name]):
            if scale != 1:
                line = {maps_name: np.arange(maps.shape[axis], dtype=np.float32), scales_name: np.array([scale])}
                maps = maps.take(evaluate(inputs | line)[0].astype(int), axis)
        return [maps]

    return resize
