"""Makes an int8 graph from an FP32 graph and its calibration, so that the weights are stored once."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, helper, numpy_helper

from uavdet_engines.graph_edits import load_widened, replace_nodes
from uavdet_engines.int8 import Levels, annotate, round_tensors


class Int8Plan(NamedTuple):
    weight_scales: dict[str, list[float]]  # for each kernel that runs in int8, by output channel
    levels: dict[str, Levels]
    rounded: list[str]  # the tensors of `levels` that every runtime rounds

    def to_json(self) -> bytes:
        return json.dumps(self._asdict(), separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, text: bytes) -> Int8Plan:
        return cls(**json.loads(text))


def apply_plan(graph: bytes, plan: Int8Plan) -> bytes:
    model = load_widened(graph)
    annotate(model.graph, plan.levels)
    _round_weights(model.graph, plan.weight_scales)
    round_tensors(model.graph, set(plan.rounded))
    return bytes(model.SerializeToString())


def _round_weights(graph: GraphProto, scales: Mapping[str, list[float]]) -> None:
    layers = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in scales]
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for name, values in scales.items():
        kernel = numpy_helper.to_array(weights[name])
        scale = np.array(values, np.float16).astype(np.float32)  # TensorRT gets its scales in FP16
        parts: dict[str, NDArray[np.generic]] = {
            f"{name}:q": (kernel / scale[:, None, None, None]).round().clip(-127, 127).astype(np.int8),
            f"{name}:scale": scale,
            f"{name}:zero": np.zeros(len(scale), np.int8),
        }
        graph.initializer.extend(numpy_helper.from_array(values, part) for part, values in parts.items())
        nodes.append(helper.make_node("DequantizeLinear", list(parts), [f"{name}:dq"], f"{name}:dq", axis=0))
    for layer in layers:
        layer.input[1] += ":dq"
    replace_nodes(graph, [*nodes, *graph.node])
