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

    return _faster_upsampling(node, evaluate) if node.op_type == "Resize" else evaluate


def _faster_upsampling(node: NodeProto, evaluate: Operator) -> Operator:
    """The evaluator may resize one value at a time. For the nearest mode, resizing each axis's indices is enough."""
    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if settings.get("mode", b"nearest") != b"nearest" or "axes" in settings or len(node.input) != 3:
        return evaluate
    maps_name, _, scales_name = node.input

    def resize(inputs: dict[str, Any]) -> Any:
        maps = inputs[maps_name]
        for axis, scale in enumerate(inputs[scales_name]):
            if scale != 1:
                line = {maps_name: np.arange(maps.shape[axis], dtype=np.float32), scales_name: np.array([scale])}
                maps = maps.take(evaluate(inputs | line)[0].astype(int), axis)
        return [maps]

    return resize
