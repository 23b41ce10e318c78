"""Adds the nodes that give a graph uavdet's input and outputs."""

from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from uavdet.artifacts.foreign.layouts import Layout
from uavdet.geometry import Size
from uavdet_engines.graph_edits import replace_nodes

_OWN_NAMES = ("images", "boxes", "scores")


class _Nodes(list[NodeProto]):
    """New nodes for a graph, each valid from opset 10 on."""

    def __init__(self, graph: GraphProto, prefix: str) -> None:
        self._graph = graph
        self._prefix = prefix

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """An input is a tensor's name, or a constant. Gives the output's name."""
        name = f"{self._prefix}/{len(self)}"
        names = [value if isinstance(value, str) else f"{name}/{index}" for index, value in enumerate(inputs)]
        for value, constant in zip(inputs, names, strict=True):
            if not isinstance(value, str):
                self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), constant))
        self.append(helper.make_node(operator, names, [output or name], name, **attributes))
        return output or name

    def slice(self, tensor: str, start: int, end: int, axis: int) -> str:
        return self.add("Slice", tensor, *np.array([[start], [end], [axis]], np.int64))


def apply_contract(graph: GraphProto, layout: Layout, classes: int, canvas: Size | None, batch: int) -> None:
    """`canvas` is the one size that the graph takes, if it is fixed. A fixed `batch` is filled with one image."""
    for node in graph.node:
        node.input[:] = map(_free_name, node.input)
        node.output[:] = map(_free_name, node.output)
    before = _input_nodes(graph, _free_name(graph.input[0].name), batch)
    after = _output_nodes(graph, layout, classes, canvas, batch)
    replace_nodes(graph, [*before, *graph.node, *after])

    count = 1 if canvas else "batch"
    height, width = (canvas.height, canvas.width) if canvas else ("height", "width")
    del graph.input[:], graph.output[:]
    graph.input.append(helper.make_tensor_value_info("images", TensorProto.UINT8, [count, height, width, 3]))
    graph.output.append(helper.make_tensor_value_info("boxes", TensorProto.FLOAT, [count, "rows", 4]))
    graph.output.append(helper.make_tensor_value_info("scores", TensorProto.FLOAT, [count, "rows", classes]))


def _free_name(name: str) -> str:
    return f"original/{name}" if name in _OWN_NAMES else name


def _input_nodes(graph: GraphProto, original: str, batch: int) -> _Nodes:
    nodes = _Nodes(graph, "uavdet/input")
    pixels = nodes.add("Mul", nodes.add("Cast", "images", to=TensorProto.FLOAT), np.float32(1 / 255))
    if batch > 1:
        pixels = nodes.add("Concat", *[pixels] * batch, axis=0)
    nodes.add("Transpose", pixels, perm=[0, 3, 1, 2], output=original)
    return nodes


def _output_nodes(graph: GraphProto, layout: Layout, classes: int, canvas: Size | None, batch: int) -> _Nodes:
    nodes = _Nodes(graph, "uavdet/output")
    tensors = [nodes.slice(name, 0, 1, 0) if batch > 1 else name for name in map(_free_name, layout.tensors)]
    if layout.name == "yolov8":
        boxes = nodes.add("Transpose", nodes.slice(tensors[0], 0, 4, 1), perm=[0, 2, 1])
        nodes.add("Transpose", nodes.slice(tensors[0], 4, 4 + classes, 1), perm=[0, 2, 1], output="scores")
    elif layout.name == "yolov5":
        boxes = nodes.slice(tensors[0], 0, 4, 2)
        objectness = nodes.slice(tensors[0], 4, 5, 2)
        nodes.add("Mul", nodes.slice(tensors[0], 5, 5 + classes, 2), objectness, output="scores")
    else:
        boxes = nodes.add("Mul", tensors[0], np.tile(np.array(canvas, np.float32), 2))
        nodes.add("Identity", tensors[1], output="scores")
    if layout.corners:
        nodes.add("Identity", boxes, output="boxes")
    else:
        centre = nodes.slice(boxes, 0, 2, 2)
        reach = nodes.add("Mul", nodes.slice(boxes, 2, 4, 2), np.float32(0.5))
        nodes.add("Concat", nodes.add("Sub", centre, reach), nodes.add("Add", centre, reach), axis=2, output="boxes")
    return nodes
