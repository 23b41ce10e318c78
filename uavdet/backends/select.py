"""Picks the fastest way to run a model on this machine, or the one that was asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from uavdet.artifacts.cache import CacheFile
from uavdet.artifacts.catalog import BACKENDS, PRECISIONS
from uavdet.artifacts.manifest import Manifest
from uavdet.backends.model_source import ModelSource
from uavdet.errors import OptionError
from uavdet.geometry import Framing
from uavdet.pipeline.cpu import CpuPipeline, OpenVinoPipeline
from uavdet.pipeline.interface import Pipeline
from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError

if TYPE_CHECKING:
    from uavdet.backends.tensorrt.file import EngineFile

GPU_BATCH = 8  # an engine has its own


@dataclass(frozen=True)
class Backend:
    name: str
    precision: str
    device: str
    manifest: Manifest
    framing: Framing
    pipeline: Pipeline


def open_backend(
    model: str | Path, size: int | tuple[int, int] | None, name: str, precision: str, class_names: Sequence[str] = ()
) -> Backend:
    for setting, value, choices in (("backend", name, BACKENDS), ("precision", precision, PRECISIONS)):
        if value not in choices:
            raise OptionError(f"{setting} must be one of {', '.join(choices)}, not {value!r}")
    source = ModelSource(model, class_names)
    if source.files.engine:
        return _engine_file(source.files.engine, size, name, precision)
    framing = source.manifest.framing(size)
    *preferred, last = BACKENDS[1:] if name == "auto" else [name]
    for candidate in preferred:
        try:
            return _OPENERS[candidate](source, framing, precision)
        except UnavailableError:  # one that is there but fails is not passed over
            continue
    return _OPENERS[last](source, framing, precision)


def _engine_file(path: Path, size: int | tuple[int, int] | None, name: str, precision: str) -> Backend:
    from uavdet.backends.tensorrt.file import EngineFile

    engine = EngineFile.read(path)
    engine.check()
    if name not in ("auto", "tensorrt") or precision not in ("auto", engine.precision):
        raise OptionError(f"{path} runs only on the tensorrt backend, in {engine.precision}.")
    long_side = max(map(max, engine.sizes))
    framing = engine.manifest.framing(long_side if size is None else size)
    if max(framing.limit) > long_side or not set(framing.fixed) <= set(engine.sizes):
        built = ", ".join(map(str, engine.sizes))
        raise OptionError(f"{path} was built for {built}. For {framing.limit}, run export-engine with that --size.")
    return _engines([engine], framing)


def _engines(engines: list[EngineFile], framing: Framing) -> Backend:
    from uavdet.backends.tensorrt.file import open_engines
    from uavdet.pipeline.cuda.pipeline import CudaPipeline

    first = engines[0]
    pipeline = CudaPipeline(partial(open_engines, engines), first.batch, [engine.verify for engine in engines])
    sizes = tuple(size for engine in engines for size in engine.sizes)
    framing = replace(framing, fixed=framing.fixed or sizes)
    return Backend("tensorrt", first.precision, pipeline.device, first.manifest, framing, pipeline)


def _gpu_precision(source: ModelSource, precision: str) -> str:
    """Raises UnavailableError where there is no GPU."""
    cuda.describe()
    if precision != "auto":
        return precision
    return "fp16" if source.stored_precision == "fp32" else source.stored_precision


def _tensorrt(source: ModelSource, framing: Framing, precision: str) -> Backend:
    precision = _gpu_precision(source, precision)
    from uavdet.backends.tensorrt.cache import cached_engines

    return _engines(cached_engines(source, framing, precision), framing)


def _torch_cuda(source: ModelSource, framing: Framing, precision: str) -> Backend:
    precision = _gpu_precision(source, precision)
    if source.files.checkpoint is None or precision == "int8":
        raise UnavailableError("torch-cuda runs checkpoints and bundled models, in fp16 or fp32.")
    if not find_spec("torch"):
        raise UnavailableError('torch-cuda needs torch. In the uavdet folder, run: pip install ".[train,cuda]"')
    from uavdet.models.deploy.served import deployable
    from uavdet.pipeline.cuda.pipeline import CudaPipeline
    from uavdet_engines.torch_cuda import TorchNetwork

    module = deployable(source.checkpoint[0])
    pipeline = CudaPipeline(lambda: TorchNetwork(module, half=precision == "fp16"), GPU_BATCH)
    return Backend("torch-cuda", precision, pipeline.device, source.manifest, framing, pipeline)


def _onnxruntime_cuda(source: ModelSource, framing: Framing, precision: str) -> Backend:
    precision = _gpu_precision(source, precision)
    from uavdet.pipeline.cuda.pipeline import CudaPipeline
    from uavdet_engines.onnxruntime_cuda import OnnxRuntimeCudaNetwork

    graph = source.graph(precision)
    pipeline = CudaPipeline(lambda: OnnxRuntimeCudaNetwork(graph), 1 if source.manifest.canvas else GPU_BATCH)
    return Backend("onnxruntime-cuda", precision, pipeline.device, source.manifest, framing, pipeline)


def _cpu_precision(source: ModelSource, precision: str) -> str:
    if precision != "auto":
        return precision
    return "int8" if source.files.int8_plan else source.stored_precision


def _openvino(source: ModelSource, framing: Framing, precision: str) -> Backend:
    exact, precision = precision == "fp32", _cpu_precision(source, precision)
    if precision == "fp16":
        raise UnavailableError("OpenVINO does not compute in fp16 on a CPU. Use --backend onnxruntime.")
    if not find_spec("openvino"):
        raise UnavailableError("OpenVINO is not installed. Run: pip install openvino")
    from uavdet_engines.openvino_cpu import OpenVinoNetwork

    network = OpenVinoNetwork(source.graph(precision), exact=exact, cache=lambda key: CacheFile("cpu", key))
    precision = "int8" if precision == "int8" else network.precision
    return Backend("openvino", precision, "CPU", source.manifest, framing, OpenVinoPipeline(network))


def _onnxruntime(source: ModelSource, framing: Framing, precision: str) -> Backend:
    from uavdet_engines.attention import fuse_attention
    from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork

    precision = _cpu_precision(source, precision)
    graph = source.graph(precision)
    network = OnnxRuntimeNetwork(graph if "imported" in source.manifest.architecture else fuse_attention(graph))
    return Backend("onnxruntime", precision, "CPU", source.manifest, framing, CpuPipeline(network))


_OPENERS: dict[str, Callable[[ModelSource, Framing, str], Backend]] = {
    "tensorrt": _tensorrt,
    "torch-cuda": _torch_cuda,
    "onnxruntime-cuda": _onnxruntime_cuda,
    "openvino": _openvino,
    "onnxruntime": _onnxruntime,
}
