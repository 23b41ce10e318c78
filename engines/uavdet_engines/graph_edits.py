"""Small edits that the FP16 and int8 conversions share."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from uavdet_engines.errors import EngineError

FP32_PREFIX = "fp32:"  # starts the name of a node that keeps FP32, as fewer bits would tie, overflow or blur
_STORED = ":stored"


def replace_nodes(graph: GraphProto, nodes: Sequence[NodeProto]) -> None:
    """Also drops the initialisers that are no longer used, and the types of inner tensors, which may be stale."""
    used = {name for node in nodes for name in node.input}
    used.update(entry.value for note in graph.quantization_annotation for entry in note.quant_parameter_tensor_names)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)


def upstream(graph: GraphProto, names: Iterable[str], stop: Collection[str] = ()) -> set[str]:
    """`names` and the tensors that they are computed from, as far back as the outputs of the operators in `stop`."""
    found = set(names)
    for node in reversed(graph.node):
        if node.op_type not in stop and not found.isdisjoint(node.output):
            found.update(node.input)
    return found - {""}


def halved(tensor: TensorProto, name: str) -> TensorProto:
    values = numpy_helper.to_array(tensor)
    if np.abs(values[np.isfinite(values)]).max(initial=0) > np.finfo(np.float16).max:
        raise EngineError(f"The constant {tensor.name or name} is too large for FP16. Use --precision fp32.")
    return numpy_helper.from_array(values.astype(np.float16), name)


def store_weights_in_half(graph: bytes) -> bytes:
    """Half the file for the same FP32 arithmetic: each kernel is stored in FP16, with a Cast that is folded at load."""
    model = onnx.load_from_string(graph)
    casts = []
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) > 1:
            name = tensor.name
            casts.append(helper.make_node("Cast", [name + _STORED], [name], name, to=TensorProto.FLOAT))
            tensor.CopyFrom(halved(tensor, name + _STORED))
    replace_nodes(model.graph, [*casts, *model.graph.node])
    return bytes(model.SerializeToString())


def load_widened(graph: bytes) -> onnx.ModelProto:
    """The model, with `store_weights_in_half` undone."""
    model = onnx.load_from_string(graph)
    stored = {tensor.name: tensor for tensor in model.graph.initializer if tensor.name.endswith(_STORED)}
    for name, tensor in stored.items():
        wide = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(wide, name.removesuffix(_STORED)))
    replace_nodes(model.graph, [node for node in model.graph.node if stored.keys().isdisjoint(node.input)])
    return model


def read_shapes_after_cast(model: onnx.ModelProto) -> None:
    """TensorRT lets a uint8 input feed only a Cast. Files from uavdet 0.1.0 also take its Shape."""
    [images] = model.graph.input
    [cast] = [node for node in model.graph.node if node.op_type == "Cast" and node.input[0] == images.name]
    others = [node for node in model.graph.node if node is not cast]
    for node in others:
        if node.op_type == "Shape" and node.input[0] == images.name:
            node.input[0] = cast.output[0]
    replace_nodes(model.graph, [cast, *others])
