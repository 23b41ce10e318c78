"""An engine on disk: a plain TensorRT plan, and beside it a JSON record of what it is and what it must give."""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from uavdet.artifacts.cache import CacheFile
from uavdet.artifacts.manifest import Manifest, Precision
from uavdet.artifacts.parity import Gap, Probe, Run, widest
from uavdet.artifacts.versioned import Versioned, first_fault, parse_versioned
from uavdet.backends.tensorrt.fingerprint import Fingerprint
from uavdet.errors import ModelError
from uavdet.files import write_atomically
from uavdet.geometry import Size
from uavdet_engines import cuda
from uavdet_engines.errors import EngineError, UnavailableError
from uavdet_engines.network import DeviceNetwork, Shape
from uavdet_engines.tensorrt import api as tensorrt_api
from uavdet_engines.tensorrt.api import Target
from uavdet_engines.tensorrt.run import TensorRTNetwork


class Origin(BaseModel):
    """What to rebuild from."""

    graph: str = Field(description="The name of the ONNX file that was written beside the engine.")
    model: str = Field(description="The bundled name or path that the graph came from.")


class EngineRecord(Versioned):
    model_config = ConfigDict(frozen=True)

    manifest: Manifest
    fingerprint: Fingerprint
    batch: PositiveInt
    plan_sha256: str
    origin: Origin | None = Field(description="None in the cache, which rebuilds by itself.")
    probes: tuple[Probe, ...] = Field(min_length=1, description="One for each size, from the ONNX graph.")


def record_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


@dataclass(frozen=True)
class EngineFile:
    path: Path
    record: EngineRecord
    plan: bytes = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> EngineFile:
        engine = cls(path, _read_record(path), path.read_bytes())
        if hashlib.sha256(engine.plan).hexdigest() != engine.record.plan_sha256:
            raise engine._refusal(f"is damaged, or is not the engine that {record_path(path).name} describes")
        return engine

    def write(self) -> None:
        """The record goes last: without it, or with an older one, the plan is refused."""
        write_atomically(self.path, self.plan)
        write_atomically(record_path(self.path), self.record.model_dump_json().encode())

    @property
    def manifest(self) -> Manifest:
        return self.record.manifest

    @property
    def precision(self) -> Precision:
        return self.manifest.precision

    @property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(probe.size for probe in self.record.probes)

    @property
    def batch(self) -> int:
        return self.record.batch

    @property
    def target(self) -> Target:
        return self.record.fingerprint.target

    def check(self) -> None:
        """Refuse an engine that was built for other software or another GPU."""
        if mismatch := self.record.fingerprint.mismatch():
            raise self._refusal(mismatch)

    def open(self) -> DeviceNetwork:
        return open_engines([self])

    def load_into(self, network: TensorRTNetwork) -> None:
        kernels = CacheFile("kernels", (self.record.plan_sha256, cuda.describe()))
        try:
            network.load(self.plan, self._layout, kernels)
        except EngineError as error:
            raise self._refusal(f"does not load ({error})") from error

    def verify(self, run: Run) -> None:
        """Check the opened engine, which `run` runs, against what the ONNX graph gave."""
        try:
            self._compare(map(run, self._check_images()))
        except ModelError as error:
            raise ModelError(f"{error}\n{self._remedy()}") from error

    def try_on_gpu(self) -> Gap:
        """Open, verify and close the engine on the calling thread."""
        self.check()
        return self._compare(cuda.run_once(self.open, self._check_images()))

    def _checks(self) -> list[tuple[Probe, int]]:
        probes = self.record.probes
        return [(probes[0], 1), *((probe, self.batch) for probe in probes)]

    def _check_images(self) -> list[NDArray[np.uint8]]:
        return [probe.images(batch) for probe, batch in self._checks()]

    def _compare(self, results: Iterable[Sequence[NDArray[Any]]]) -> Gap:
        checks = zip(self._checks(), results, strict=True)
        settings = self.precision, str(self.path), self.manifest.detr
        return widest([probe.compare(outputs, *settings) for (probe, _), outputs in checks])

    def _layout(self, shape: Shape) -> dict[str, Shape]:
        batch, height, width, _ = shape
        return self.record.probes[self.sizes.index(Size(width, height))].shapes(batch)

    def _refusal(self, fault: str) -> ModelError:
        return ModelError(f"{self.path} {fault}.\n{self._remedy()}")

    def _remedy(self) -> str:
        origin = self.record.origin
        if origin is None:
            return f"Delete it, and it is rebuilt: {shlex.join(['rm', str(self.path)])}"
        graph = self.path.parent / origin.graph  # found from here, as the folder may have come from another machine
        words = [str(graph)] if graph.is_file() else [origin.model]
        if self.precision == "int8" and not graph.is_file():
            words += ["--calibration", "IMAGES"]
        words += ["--out", str(self.path.parent), "--target", self._usable_target(), "--precision", self.precision]
        words += [word for size in self.sizes for word in ("--size", str(size))]
        return f"Rebuild it here: {shlex.join(['export-engine', *words, '--batch', str(self.batch)])}"

    def _usable_target(self) -> Target:
        usable = tensorrt_api.installed()
        with suppress(UnavailableError):
            capability = cuda.describe().capability
            usable = [target for target in usable if tensorrt_api.runs_on(target, capability)] or ["tensorrt"]
        return self.target if self.target in usable or not usable else usable[0]


def open_engines(engines: Sequence[EngineFile]) -> DeviceNetwork:
    """One network that takes the sizes of all these engines, which are of one model."""
    for engine in engines:
        engine.check()
    network = TensorRTNetwork(engines[0].target)
    for engine in engines:
        engine.load_into(network)
    return network


def _read_record(path: Path) -> EngineRecord:
    beside = record_path(path)
    remedy = f"Make both with: export-engine MODEL --out {shlex.quote(str(path.parent))}"
    try:
        return parse_versioned(EngineRecord, beside.read_text("utf-8-sig", "replace"), beside)
    except FileNotFoundError:
        raise ModelError(f"{path} has no {beside.name} beside it; copy the two together.\n{remedy}") from None
    except ValidationError as error:
        raise ModelError(f"{beside} is damaged ({first_fault(error)}).\n{remedy}") from error
