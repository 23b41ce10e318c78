"""Engines that look after themselves: built and verified on first use, and again after any change."""

import hashlib
import sys
from contextlib import suppress
from dataclasses import astuple
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from uavdet.artifacts.cache import VARIABLE, cache_folder, key
from uavdet.artifacts.parity import compare_graphs
from uavdet.backends.model_source import ModelSource
from uavdet.backends.tensorrt.build import Recipe, batch_for, build_engine, engine_form, sizes_for
from uavdet.backends.tensorrt.file import EngineFile
from uavdet.backends.tensorrt.fingerprint import Fingerprint
from uavdet.errors import ModelError
from uavdet.geometry import Framing
from uavdet_engines import cuda
from uavdet_engines.tensorrt import api as tensorrt_api


def cached_engine(source: ModelSource, framing: Framing, precision: str) -> EngineFile:
    """Raises UnavailableError if no TensorRT runs on this GPU."""
    gpu = cuda.describe()
    sizes = sizes_for(framing)
    recipe = Recipe(Fingerprint.here(tensorrt_api.choose(gpu.capability)), sizes, batch_for(sizes))
    model = [hashlib.sha256(file.read_bytes()).hexdigest() for file in astuple(source.files) if file]
    path = cache_folder() / "engines" / f"{key(model, precision, recipe, gpu, version('uavdet'))}.engine"
    if engine := _read(path):
        return engine
    lock = _take_lock(path)
    try:
        return _read(path) or _build(source, precision, recipe, path)
    finally:
        lock.release()


def _read(path: Path) -> EngineFile | None:
    with suppress(ModelError, OSError):  # missing, half written or damaged: all are built anew
        return EngineFile.read(path)
    return None


def _take_lock(path: Path) -> FileLock:
    """One build at a time, as two would spoil each other's timings. The system frees a dead holder's lock."""
    lock = FileLock(path.with_name("build.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        _say("Waiting for another process that is building a TensorRT engine.")
        lock.acquire()
    except OSError as error:
        fault = f"Engines cannot be kept in {path.parent} ({error.strerror})"
        raise ModelError(f"{fault}. Set {VARIABLE} to a folder that can be written.") from error
    return lock


def _build(source: ModelSource, precision: str, recipe: Recipe, path: Path) -> EngineFile:
    manifest = source.manifest.model_copy(update={"precision": precision})
    graph = source.graph(precision)
    title = tensorrt_api.TITLES[recipe.fingerprint.target]
    _say(f"Building an {precision} engine of {manifest.name} with {title}. This happens once, and can take minutes.")
    try:
        stored = source.graph(source.stored_precision)
        compare_graphs(stored, engine_form(graph, precision), recipe.sizes[0], manifest.precision)
        engine = build_engine(graph, manifest, recipe, path, origin=None)
        engine.try_on_gpu()
    except ModelError as error:
        raise ModelError(f"{error}\nNo engine was kept. Try another --precision or --backend.") from error
    engine.write()
    _say(f"Verified, and kept in {path}")
    return engine


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
