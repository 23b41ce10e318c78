"""The stages of an export. All are checked in memory, and files are written only once every check has passed."""

from __future__ import annotations

import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from uavdet.artifacts.catalog import bundled_names
from uavdet.artifacts.manifest import Manifest, Precision
from uavdet.artifacts.parity import Run, compare_graphs, compare_stages, reference_network
from uavdet.artifacts.stamps import probes_of, stamped
from uavdet.backends.model_source import ModelSource, with_manifest
from uavdet.backends.tensorrt.build import Recipe, batch_for, build_engine, engine_form, sizes_for
from uavdet.backends.tensorrt.file import EngineFile, Origin, record_path
from uavdet.backends.tensorrt.fingerprint import Fingerprint
from uavdet.errors import OptionError
from uavdet.files import write_atomically
from uavdet.geometry import Size
from uavdet.quantization.accuracy import Accuracy, Calibration
from uavdet.quantization.quantize import to_int8
from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError
from uavdet_engines.tensorrt import api as tensorrt_api
from uavdet_engines.tensorrt.api import TITLES, Target
from uavdet_export.request import ExportRequest

if TYPE_CHECKING:
    from uavdet.datasets import Dataset


def export(request: ExportRequest) -> None:
    job = _Export(request)
    stored = job.stored_graph()
    graph = job.converted(stored)
    job.check_conversion(stored, graph)
    graphs = {job.graph_path(job.source.manifest.precision): stored, job.graph_path(job.precision): graph}
    graphs = {path: stamped(data, job.sizes) for path, data in graphs.items()}
    engine = job.engine(graphs[job.graph_path(job.precision)], job.recipe) if job.recipe else None

    graphs = {path: data for path, data in graphs.items() if not job.is_source(path)}
    for path, data in graphs.items():
        write_atomically(path, data)
    if engine:
        engine.write()
    written = [*graphs, engine.path, record_path(engine.path)] if engine else graphs
    _report("Wrote", ", ".join(map(str, written)) or "nothing")
    model = engine.path if engine else job.graph_path(job.precision)
    _report("Next", shlex.join(["uavdet-server", "--model", str(model)]))


class _Export:
    def __init__(self, request: ExportRequest) -> None:
        """Refuses at once whatever would otherwise fail after the slow stages."""
        self.request = request
        self.source = ModelSource(request.model, request.class_names)
        file = self.source.files.onnx or self.source.files.checkpoint
        if file is None:
            raise OptionError(f"{request.model} is an engine already. Give its checkpoint or ONNX file.")
        self._file = file
        manifest = self.source.manifest
        self.precision = _precision(request, self.source)
        self.manifest = manifest.model_copy(update={"precision": self.precision})
        asked = request.sizes or [manifest.input_size]
        framings = [manifest.framing(size) for size in asked]
        self.size = asked[0]
        self.framing = framings[0]
        self.sizes = tuple(dict.fromkeys(size for framing in framings for size in sizes_for(framing)))
        self.recipe = _recipe(request, self.sizes, manifest)
        self.dataset = _dataset(request.dataset, manifest) if request.dataset else None
        self.calibration = Calibration.read(request.calibration, self.dataset) if request.calibration else None
        request.out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=request.out).close()

    def graph_path(self, precision: Precision) -> Path:
        return self._path(".onnx" if precision == "fp32" else f".{precision}.onnx")

    def is_source(self, path: Path) -> bool:
        return path.exists() and path.samefile(self._file)

    def _path(self, ending: str) -> Path:
        stem, stored = self._file.stem, self.source.manifest.precision
        return self.request.out / (stem + ending if stored == "fp32" else stem.removesuffix(f".{stored}") + ending)

    def stored_graph(self) -> bytes:
        """The graph in the model's own precision. From an ONNX file or a bundled name, torch plays no part."""
        manifest = self.source.manifest
        graph = self.source.graph(self.source.stored_precision)
        run = reference_network(graph).run
        if self.source.files.onnx:
            gap = compare_stages(run, run, self.sizes[0], manifest, ("The ONNX graph", "The ONNX graph"))
            _report("ONNX", f"a batch is within {gap} of its images run alone")
        else:
            gap = compare_stages(_torch_run(self.source), run, self.sizes[0], manifest, ("PyTorch", "The ONNX graph"))
            _report("ONNX", f"within {gap} of the checkpoint")
        return graph

    def converted(self, stored: bytes) -> bytes:
        if self.calibration:
            return with_manifest(to_int8(stored, self.calibration.canvases(self.framing)), self.manifest)
        graph = self.source.graph(self.precision)
        return graph if graph is stored else with_manifest(graph, self.manifest)

    def check_conversion(self, stored: bytes, graph: bytes) -> None:
        forms = {str(self.precision): graph}
        if self.recipe and self.precision == "int8":
            forms["int8 for TensorRT"] = engine_form(graph, self.precision)
        accuracy = Accuracy(stored, self.size, self.manifest.conf)
        for name, form in forms.items():
            if form is not stored:
                _report(name, f"within {compare_graphs(stored, form, self.sizes[0], self.manifest)} of the ONNX graph")
            limits = (self.request.max_drop, self.request.min_agreement)
            for finding in accuracy.check(form, self.dataset, self.calibration, *limits):
                _report(name, finding)

    def engine(self, graph: bytes, recipe: Recipe) -> EngineFile:
        fingerprint, sizes = recipe.fingerprint, ", ".join(map(str, self.sizes))
        title = f"{TITLES[fingerprint.target]} {fingerprint.version}"
        _report("Engine", f"building with {title} for {sizes}, batch 1 to {recipe.batch}")
        model = self.request.model if self.request.model in bundled_names() else str(self._file.resolve())
        origin = Origin(graph=self.graph_path(self.precision).name, model=model)
        path = self._path(f".{self.precision}.engine")
        engine = build_engine(graph, self.manifest, recipe, probes_of(graph, recipe.sizes), path, origin)
        if obstacle := _why_not_runnable(fingerprint.target):
            _report("Engine", f"unverified: it cannot run here, and is checked when first loaded. {obstacle}")
        else:
            _report("Engine", f"verified on {cuda.describe().name}: within {engine.try_on_gpu()} of its graph")
        return engine


def _precision(request: ExportRequest, source: ModelSource) -> Precision:
    stored = source.manifest.precision
    if stored != "fp32":
        if request.precision not in (None, stored) or request.calibration:
            raise OptionError(f"{request.model} is in {stored} already. Start from the checkpoint or the FP32 graph.")
        return stored
    if request.precision == "int8" and not (request.calibration or source.files.int8_plan):
        raise OptionError("int8 needs --calibration DIR: a folder of images like those that the model will meet")
    return request.precision or "fp16"


def _recipe(request: ExportRequest, sizes: tuple[Size, ...], manifest: Manifest) -> Recipe | None:
    if manifest.canvas and request.batch not in (None, 1):
        raise OptionError(f"{request.model} takes one image at a time. For --batch, export it with dynamic shapes.")
    if request.target == "onnx":
        return None
    try:
        fingerprint = Fingerprint.here(request.target or _default_target())
    except UnavailableError as error:
        raise UnavailableError(f"{error}\nTo stop at the ONNX files, use --target onnx.") from error
    return Recipe(fingerprint, sizes, request.batch or (1 if manifest.canvas else batch_for(sizes)))


def _default_target() -> Target:
    try:
        capability = cuda.describe().capability
    except UnavailableError:
        return "tensorrt-rtx" if "tensorrt-rtx" in tensorrt_api.installed() else "tensorrt"  # only it needs no GPU
    return tensorrt_api.choose(capability)


def _why_not_runnable(target: Target) -> str | None:
    try:
        gpu = cuda.describe()
    except UnavailableError as error:
        return str(error)
    return None if tensorrt_api.runs_on(target, gpu.capability) else f"{TITLES[target]} does not support {gpu.name}."


def _dataset(path: Path, manifest: Manifest) -> Dataset:
    from uavdet import datasets, evaluation

    dataset = datasets.load(path)
    evaluation.match_classes(dataset, manifest.classes)
    return dataset


def _torch_run(source: ModelSource) -> Run:
    """The network as it was trained, BatchNorm and all, so that folding is checked too."""
    import torch

    network = source.checkpoint[0]

    def run(images: NDArray[np.uint8]) -> list[NDArray[Any]]:
        with torch.no_grad():
            rows, logits = network(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
            return [network.decode(rows, images.shape[1], images.shape[2]).numpy(), logits.sigmoid().numpy()]

    return run


def _report(stage: str, text: str) -> None:
    print(f"{stage}: {text}", flush=True)
