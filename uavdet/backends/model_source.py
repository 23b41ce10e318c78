"""A model in whichever form a backend needs, converted from the forms at hand."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from uavdet.artifacts.catalog import locate
from uavdet.artifacts.manifest import METADATA_KEY, Manifest
from uavdet.errors import ModelError

if TYPE_CHECKING:
    from uavdet.models import DetectionNetwork


def read_onnx_manifest(graph: bytes, origin: object) -> Manifest:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        metadata = {entry.key: entry.value for entry in onnx.load_from_string(graph).metadata_props}
    except DecodeError as error:
        raise ModelError(f"{origin} is cut off, or is no ONNX file.") from error
    return Manifest.parse(metadata.get(METADATA_KEY), origin)


def with_manifest(graph: bytes, manifest: Manifest) -> bytes:
    import onnx

    model = onnx.load_from_string(graph)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {METADATA_KEY: manifest.model_dump_json()})
    return bytes(model.SerializeToString())


class ModelSource:
    """A checkpoint or an ONNX file, or a bundled model, which is both. Torch loads only if it must."""

    def __init__(self, model: str | Path) -> None:
        self.files = locate(model)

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
            return self.files.onnx.read_bytes()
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
