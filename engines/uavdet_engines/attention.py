"""Gives masked attention to ONNX Runtime's fused CPU kernel, which never holds the whole matrix of logits."""

from collections.abc import Iterator, Sequence

import onnx
import onnx.parser
from onnx import NodeProto, TensorProto, helper

from uavdet_engines.graph_edits import replace_nodes

_CHAIN = ("MatMul", "Softmax", "Add", "MatMul")  # from the result back to the logits
# That kernel takes no mask. So the mask becomes one more channel of the keys, against a channel of ones.
_FUSED = """
fused (queries, keys, mask, values) => (result) {{
    last_channel = Constant<value_ints = [0, 0, 0, 0, 0, 0, 0, 1]>()
    one = Constant<value_float = 1.0>()
    each_head = Constant<value_ints = [1, {heads}, 1, 1]>()
    heads_joined = Constant<value_ints = [0, 0, -1]>()
    heads_apart = Constant<value_ints = [0, 0, {heads}, -1]>()
    wide_queries = Pad(queries, last_channel, one)
    masks = Tile(mask, each_head)
    wide_keys = Concat<axis = 2>(keys, masks)
    query_rows = Transpose<perm = [0, 2, 1, 3]>(wide_queries)
    key_rows = Transpose<perm = [0, 3, 1, 2]>(wide_keys)
    value_rows = Transpose<perm = [0, 2, 1, 3]>(values)
    q = Reshape(query_rows, heads_joined)
    k = Reshape(key_rows, heads_joined)
    v = Reshape(value_rows, heads_joined)
    attended = com.microsoft.MultiHeadAttention<num_heads = {heads}, scale = 1.0>(q, k, v)
    result_rows = Reshape(attended, heads_apart)
    result = Transpose<perm = [0, 2, 1, 3]>(result_rows)
}}
"""


def fuse_attention(graph: bytes) -> bytes:
    """For one of uavdet's own graphs, whose masks are batch x 1 x 1 x keys."""
    model = onnx.load_from_string(graph)
    chains = list(_chains(model.graph.node))
    if not chains:
        return graph
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    types = {tensor.name: tensor.type.tensor_type for tensor in inferred.graph.value_info}
    replacements: dict[str, list[NodeProto]] = {}
    for weighted, softmax, masked, logits in chains:
        result = types.get(weighted.output[0])
        if result and result.elem_type == TensorProto.FLOAT and result.shape.dim and result.shape.dim[1].dim_value:
            ends = [*logits.input, masked.input[1], weighted.input[1], weighted.output[0]]
            replacements |= {node.output[0]: [] for node in (softmax, masked, logits)}
            replacements[weighted.output[0]] = _fused(ends, result.shape.dim[1].dim_value)
    replace_nodes(model.graph, [new for node in model.graph.node for new in replacements.get(node.output[0], [node])])
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return bytes(model.SerializeToString())


def _chains(nodes: Sequence[NodeProto]) -> Iterator[list[NodeProto]]:
    producers = {node.output[0]: node for node in nodes}
    for node in nodes:
        chain = [node]
        while len(chain) < len(_CHAIN) and chain[-1].input and chain[-1].input[0] in producers:
            chain.append(producers[chain[-1].input[0]])
        if tuple(link.op_type for link in chain) == _CHAIN:
            yield chain


def _fused(ends: Sequence[str], heads: int) -> list[NodeProto]:
    """`ends` are the names of its inputs and then its output."""
    graph = onnx.parser.parse_graph(_FUSED.format(heads=heads))
    outer = dict(zip((value.name for value in [*graph.input, *graph.output]), ends, strict=True))
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [outer.get(name, f"{ends[-1]}:{name}") for name in names]
    return list(graph.node)
