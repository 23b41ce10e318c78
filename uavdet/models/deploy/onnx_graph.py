"""A network as an ONNX graph that takes any batch, height and width."""

import io
import re
import warnings

import onnx
import torch
from onnx import TensorProto, helper

from uavdet.artifacts.manifest import METADATA_KEY, Manifest
from uavdet.models.deploy.served import deployable
from uavdet.models.network import DetectionNetwork
from uavdet_engines.graph_edits import FP32_PREFIX

OPSET = 18  # has LayerNormalization, and TensorRT 10 reads it

# A node is named after the attributes that lead to its module. These hold routing, global context and box decoding.
_FP32_MODULES = re.compile(r"/(router|context|decoder)(\.\d+)?/")


def to_onnx(network: DetectionNetwork, manifest: Manifest) -> bytes:
    """An FP32 graph from `images` to `boxes` and `scores`, with the manifest in its metadata."""
    model = _trace(network)
    _share_duplicates(model.graph)
    for node in model.graph.node:
        if _FP32_MODULES.search(node.name):
            node.name = FP32_PREFIX + node.name
    for output, columns in zip(model.graph.output, (4, len(manifest.classes)), strict=True):
        output.CopyFrom(helper.make_tensor_value_info(output.name, TensorProto.FLOAT, ["batch", "rows", columns]))
    helper.set_model_props(model, {METADATA_KEY: manifest.model_dump_json()})
    return bytes(model.SerializeToString())


def _trace(network: DetectionNetwork) -> onnx.ModelProto:
    side = network.size_multiple
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        warnings.filterwarnings("ignore", "Constant folding")
        torch.onnx.export(
            deployable(network),
            (torch.zeros(2, 2 * side, 3 * side, 3, dtype=torch.uint8),),
            file,  # type: ignore[arg-type]
            dynamo=False,  # the torch.export route takes over ten times as long, and checkpoints are exported on load
            opset_version=OPSET,
            input_names=["images"],
            output_names=["boxes", "scores"],
            dynamic_axes={"images": {0: "batch", 1: "height", 2: "width"}},
        )
    return onnx.load_from_string(file.getvalue())


def _share_duplicates(graph: onnx.GraphProto) -> None:
    """Tracing repeats constants and size arithmetic hundreds of times, which every runtime would pay for at load.

    onnxslim would merge nodes of the FP32 islands with twins outside them, and takes seconds.
    """
    first: dict[object, onnx.NodeProto] = {}
    renamed: dict[str, str] = {}
    outputs = {output.name for output in graph.output}
    kept = []
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
        twin = first.setdefault(
            (node.op_type, tuple(node.input), attributes, bool(_FP32_MODULES.search(node.name))), node
        )
        if outputs.intersection(node.output):
            kept.append(node)
        elif node.op_type == "Identity":
            renamed[node.output[0]] = node.input[0]
        elif twin is not node:
            renamed.update(zip(node.output, twin.output, strict=True))
        else:
            kept.append(node)
    del graph.node[:]
    graph.node.extend(kept)
