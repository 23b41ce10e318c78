"""Reads what another tool's ONNX file says of itself, and either converts it or says why not."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from graphlib import CycleError
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
from onnx import TensorProto
from pydantic import BaseModel, BeforeValidator, Field, PositiveInt, ValidationError

from uavdet.artifacts.foreign import cleanup
from uavdet.artifacts.foreign.contract import apply_contract
from uavdet.artifacts.foreign.layouts import Dims, Layout, bare_layout, ultralytics_layout
from uavdet.artifacts.manifest import METADATA_KEY, Manifest
from uavdet.artifacts.versioned import first_fault
from uavdet.errors import ModelError
from uavdet.geometry import Size
from uavdet_engines.errors import EngineError
from uavdet_engines.numpy_cpu import NumpyNetwork

DEFAULT_SIZE = 640  # these tools' own, for a graph that takes any size and records none
_TRIAL_SIZE = Size(192, 128)
_TASKS = {"segment": "segmentation", "obb": "rotated-box", "classify": "classification"}
_SUPPORTED = "uavdet takes detectors from Ultralytics (YOLOv8 to YOLO26, RT-DETR), YOLOv5, and YOLOv7 with --grid"


def _literal(text: str) -> Any:
    """Ultralytics stores Python literals. Nothing is executed to read them."""
    with suppress(SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text)
    raise ValueError("it is no list or dict")


class _Metadata(BaseModel, coerce_numbers_to_str=True):
    task: str | None = None
    names: Annotated[dict[int, str] | list[str], BeforeValidator(_literal)] = Field(default_factory=list[str])
    imgsz: Annotated[tuple[PositiveInt, PositiveInt] | None, BeforeValidator(_literal)] = None  # height, width
    stride: PositiveInt = 32
    author: str | None = None
    version: str | None = None
    license: str | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.names if isinstance(self.names, list) else dict(sorted(self.names.items())).values())


def import_model(model: onnx.ModelProto, path: Path, class_names: Sequence[str] = ()) -> bytes:
    """An FP32 graph with its manifest. `class_names` are for a file that has none. `model` is used up."""
    try:
        metadata = _Metadata.model_validate({entry.key: entry.value for entry in model.metadata_props})
    except ValidationError as error:
        raise ModelError(f"{path} has metadata that cannot be read: {first_fault(error)}") from error
    if obstacle := _obstacle(model.graph, metadata):
        raise ModelError(f"{path} {obstacle}.")
    classes = metadata.classes or tuple(class_names)
    if not classes:
        raise ModelError(f"{path} does not name its classes. Give them in order: --class-names person,car or a file.")
    try:
        return _convert(model, path, metadata, classes)
    except (CycleError, EngineError, RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"{path} cannot be converted: {error}. Export it again, with opset 18.") from error


def _obstacle(graph: onnx.GraphProto, metadata: _Metadata) -> str | None:
    """What rules the file out before its layout is looked at."""
    if metadata.task not in (None, "detect"):
        return f"is a {_TASKS.get(metadata.task, metadata.task)} model. uavdet serves only detectors of upright boxes"
    if any(node.op_type.endswith("QuantizeLinear") for node in graph.node):
        return "is quantised already. Export it in floating point; export-engine --precision int8 makes a checked int8"
    if any(tensor.data_location == TensorProto.EXTERNAL for tensor in graph.initializer):
        return "keeps its weights in another file. Export it as one file"
    inputs = _inputs(graph)
    is_float = len(inputs) == 1 and inputs[0].type.tensor_type.elem_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
    if not is_float or len(_dims(inputs[0])) != 4 or _dims(inputs[0])[1] != 3:
        return f"has no uavdet manifest, and its input is not N x 3 x H x W floats. {_SUPPORTED}"
    outputs = [_dims(output) for output in graph.output]
    ranks = list(map(len, outputs))
    if ranks == [3, 4]:
        return "has masks among its outputs. uavdet serves only detectors of upright boxes"
    if ranks[:1] != [3] or set(ranks[1:]) - {5}:  # YOLOv5 and v7 may add each level's raw map
        return f"has outputs of {', '.join(map(_describe, outputs))}, which is no known layout. {_SUPPORTED}"
    return None


def _convert(model: onnx.ModelProto, path: Path, metadata: _Metadata, classes: tuple[str, ...]) -> bytes:
    graph = model.graph
    [images] = _inputs(graph)
    del graph.input[:], graph.output[1:]
    graph.input.append(images)
    cleanup.widen(model)

    batch, _, height, width = _dims(images)
    recorded = Size(*reversed(metadata.imgsz or (DEFAULT_SIZE, DEFAULT_SIZE)))
    size = Size(width or recorded.width, height or recorded.height)
    layout = _layout(model, path, metadata, len(classes), size)
    is_detr = layout.name == "rt-detr"
    canvas = size if batch or height or width or is_detr else None
    apply_contract(graph, layout, len(classes), canvas, batch or 1)
    cleanup.prune(graph)
    if unknown := {node.op_type for node in graph.node if not _is_plain(node)}:
        raise ModelError(f"{path} has operators that uavdet cannot convert: {', '.join(sorted(unknown))}.")
    model = cleanup.raise_opset(model)
    cleanup.mark_fp32(model.graph)

    manifest = Manifest(
        name=path.stem,
        classes=classes,
        architecture={"imported": layout.name},
        input_size=max(size),
        size_multiple=1 if canvas else metadata.stride,
        canvas=canvas,
        detr=is_detr,
        bilinear=True,
        provenance=metadata.model_dump(include={"author", "version", "license"}, exclude_none=True),
    )
    onnx.helper.set_model_props(model, {METADATA_KEY: manifest.model_dump_json()})
    return bytes(model.SerializeToString())


def _layout(model: onnx.ModelProto, path: Path, metadata: _Metadata, classes: int, size: Size) -> Layout:
    graph = model.graph
    dims = _dims(graph.output[0])
    is_selective = any(node.op_type in ("NonMaxSuppression", "GridSample") for node in graph.node)
    is_clear = any(dims[1:]) if metadata.task else all(dims[1:])
    if not is_clear and not is_selective:  # only a run tells the output's shape
        batch, _, height, width = _dims(graph.input[0])
        size = Size(width or _TRIAL_SIZE.width, height or _TRIAL_SIZE.height)
        blank = np.zeros((batch or 1, 3, size.height, size.width), np.float32)
        dims = NumpyNetwork(model.SerializeToString()).run(blank)[0].shape
    layout = None
    if len(dims) == 3 and graph.output[0].name in cleanup.producers_of(graph):
        layout = ultralytics_layout(graph, dims, classes) if metadata.task else bare_layout(graph, dims, classes, size)
    if layout is None:
        raise ModelError(
            f"{path} gives {_describe(dims)}, which is no known layout for {classes} classes. {_SUPPORTED}."
        )
    return layout


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _is_plain(node: onnx.NodeProto) -> bool:
    return node.domain in cleanup.STANDARD_DOMAINS and not any(entry.HasField("g") for entry in node.attribute)


def _dims(value: onnx.ValueInfoProto) -> Dims:
    return tuple(dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim)


def _describe(dims: Dims) -> str:
    return " x ".join(str(dim or "N") for dim in dims)
