"""A model in whichever form a backend needs, converted from the forms at hand."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from uavdet.artifacts.catalog import locate
from uavdet.artifacts.manifest import METADATA_KEY, Manifest
from uavdet.errors import ModelError

if TYPE_CHECKING:
    from onnx import ModelProto

    from uavdet.models import DetectionNetwork


def _parse_onnx(graph: bytes, origin: object) -> ModelProto:
    import onnx
    from google.protobuf.message import DecodeError

    with suppress(DecodeError):
        if (model := onnx.load_from_string(graph)).opset_import:  # which follows the graph in the file
            return model
    raise ModelError(f"{origin} is cut off, or is no ONNX file.")


def _manifest_text(model: ModelProto) -> str | None:
    return next((str(entry.value) for entry in model.metadata_props if entry.key == METADATA_KEY), None)


def read_onnx_manifest(graph: bytes, origin: object) -> Manifest:
    return Manifest.parse(_manifest_text(_parse_onnx(graph, origin)), origin)


def _read_onnx(path: Path, class_names: Sequence[str]) -> bytes:
    """Another tool's file is converted."""
    graph = path.read_bytes()
    model = _parse_onnx(graph, path)
    if _manifest_text(model) is not None:
        return graph
    from uavdet.artifacts.foreign.importer import import_model

    return import_model(model, path, class_names)


def with_manifest(graph: bytes, manifest: Manifest) -> bytes:
    import onnx

    model = onnx.load_from_string(graph)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {METADATA_KEY: manifest.model_dump_json()})
    return bytes(model.SerializeToString())


class ModelSource:
    """A checkpoint or an ONNX file, or a bundled model, which is both. Torch loads only if it must."""

    def __init__(self, model: str | Path, class_names: Sequence[str] = ()) -> None:
        """`class_names` are for another tool's ONNX file that has none."""
        self.files = locate(model)
        self._class_names = class_names

    @cached_property
    def manifest(self) -> Manifest:
        return read_onnx_manifest(self._graph, self.files.onnx) if self.files.onnx else self.checkpoint[1]

    @cached_property
    def checkpoint(self) -> tuple[DetectionNetwork, Manifest]:
        try:
            from uavdet.models import checkpoint
        except ModuleNotFoundError as error:
            install = 'In the uavdet folder, run: pip install ".[train]"'
            raise ModelError(f"Reading a checkpoint needs {error.name}. {install}") from error

        if self.files.checkpoint is None:
            raise ModelError(f"{self.files.onnx} is not a checkpoint.")
        return checkpoint.load(self.files.checkpoint)

    @cached_property
    def _graph(self) -> bytes:
        if self.files.onnx:
            return _read_onnx(self.files.onnx, self._class_names)
        network, manifest = self.checkpoint
        from uavdet.models.deploy.onnx_graph import to_onnx

        return to_onnx(network, manifest)

    @property
    def stored_precision(self) -> str:
        return self.manifest.precision if self.files.onnx else "fp32"

    def graph(self, precision: str) -> bytes:
        """The ONNX graph in `precision`."""
        if precision == self.stored_precision:
            return self._graph
        if precision == "int8" and self.files.int8_plan:
            from uavdet_engines.int8_plan import Int8Plan, apply_plan

            int8 = apply_plan(self._graph, Int8Plan.from_json(self.files.int8_plan.read_bytes()))
            return with_manifest(int8, self.manifest.model_copy(update={"precision": "int8"}))
        if precision == "fp16" and self.stored_precision == "fp32":
            from uavdet_engines.half import to_half

            return to_half(self._graph)
        raise ModelError(
            f"{self.manifest.name} is stored in {self.stored_precision}. "
            f"Make an {precision} model from its checkpoint with: export-engine --precision {precision}"
        )
