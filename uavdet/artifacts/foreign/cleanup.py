"""Puts a graph in the plain form that uavdet's own have: FP32, opset 18 or later, and no idle nodes."""

from collections.abc import Collection, Iterator
from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from uavdet_engines.graph_edits import FP32_PREFIX, replace_nodes, upstream

OPSET = 18  # the int8 and FP16 conversions assume its operators
STANDARD_DOMAINS = ("", "ai.onnx")

Producers = dict[str, NodeProto]


def producers_of(graph: GraphProto) -> Producers:
    return {name: node for node in graph.node for name in node.output}


def widen(model: onnx.ModelProto) -> None:
    """FP16 becomes FP32, and the Casts and Identities that then do nothing are removed."""
    graph = model.graph
    for tensor in _tensors(graph):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for value in [*graph.input, *graph.output]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    casts = [attribute for node in graph.node for attribute in node.attribute if attribute.name == "to"]
    for cast in casts:
        if cast.i == TensorProto.FLOAT16:
            cast.i = TensorProto.FLOAT
    _sort_nodes(graph)
    _skip_copies(graph, _float_tensors(model))


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    yield from (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))


def _sort_nodes(graph: GraphProto) -> None:
    """ONNX Runtime's FP16 converter leaves its Casts at the end, after the nodes that read them."""
    producers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    needs = {
        index: [producers[name] for name in node.input if name in producers] for index, node in enumerate(graph.node)
    }
    replace_nodes(graph, [graph.node[index] for index in TopologicalSorter(needs).static_order()])


def _float_tensors(model: onnx.ModelProto) -> set[str]:
    inferred = onnx.shape_inference.infer_shapes(model).graph
    values = [*inferred.input, *inferred.value_info]
    names = {value.name for value in values if value.type.tensor_type.elem_type == TensorProto.FLOAT}
    return names | {tensor.name for tensor in inferred.initializer if tensor.data_type == TensorProto.FLOAT}


def _skip_copies(graph: GraphProto, floats: Collection[str]) -> None:
    originals: dict[str, str] = {}
    kept = []
    for node in graph.node:
        node.input[:] = [originals.get(name, name) for name in node.input]
        is_idle_cast = node.op_type == "Cast" and node.input[0] in floats and _cast_type(node) == TensorProto.FLOAT
        if is_idle_cast or node.op_type == "Identity":
            originals[node.output[0]] = node.input[0]
        else:
            kept.append(node)
    for output in graph.output:
        output.name = originals.get(output.name, output.name)
    replace_nodes(graph, kept)


def _cast_type(node: NodeProto) -> int:
    return int(onnx.helper.get_node_attr_value(node, "to"))


def prune(graph: GraphProto) -> None:
    """Remove what the outputs do not need."""
    needed = upstream(graph, [output.name for output in graph.output])
    replace_nodes(graph, [node for node in graph.node if not needed.isdisjoint(node.output)])


def raise_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    version = max(entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS)
    del model.opset_import[:]
    model.opset_import.add(version=version)
    if version < OPSET:
        model = onnx.version_converter.convert_version(model, OPSET)
        del model.graph.value_info[:]
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    return model


def mark_fp32(graph: GraphProto) -> None:
    """FP16 rounds positions past 1024 to whole pixels. So grids, and all after the last convolutions, keep FP32."""
    tail = upstream(graph, [output.name for output in graph.output], stop=("Conv", "Shape"))
    from_pixels = {graph.input[0].name}
    for node in graph.node:
        if node.op_type != "Shape" and not from_pixels.isdisjoint(node.input):
            from_pixels.update(node.output)
        if from_pixels.isdisjoint(node.output) or (node.op_type != "Conv" and not tail.isdisjoint(node.output)):
            node.name = FP32_PREFIX + (node.name or node.output[0])
