"""Builds, verifies and caches TensorRT engines.

Each input size has an engine of its own, so a process that is killed loses only the size that it was building.
"""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout

from uavdet.artifacts.cache import VARIABLE, CacheFile, cache_folder
from uavdet.artifacts.stamps import probes_of
from uavdet.backends.model_source import ModelSource
from uavdet.backends.tensorrt.build import Recipe, batch_for, build_engine, sizes_for
from uavdet.backends.tensorrt.file import EngineFile, EngineRecord
from uavdet.backends.tensorrt.fingerprint import Fingerprint
from uavdet.errors import ModelError
from uavdet.geometry import Framing
from uavdet_engines import cuda
from uavdet_engines.tensorrt import api as tensorrt_api


def cached_engines(source: ModelSource, framing: Framing, precision: str) -> list[EngineFile]:
    """Raises UnavailableError if no TensorRT runs on this GPU."""
    gpu = cuda.describe()
    fingerprint = Fingerprint.here(tensorrt_api.choose(gpu.capability))
    sizes = sizes_for(framing)
    model = [hashlib.sha256(file.read_bytes()).hexdigest() for file in astuple(source.files) if file]
    engines = []
    for number, size in enumerate(sizes, 1):
        recipe = Recipe(fingerprint, (size,), 1 if source.manifest.canvas else batch_for(sizes))
        entry = CacheFile("engines", (model, source.manifest.classes, precision, recipe, gpu, version("uavdet")))
        if not (engine := _load(entry)):
            with _build_lock():
                engine = _load(entry) or _build(source, precision, recipe, entry, f"{number} of {len(sizes)}")
        engines.append(engine)
    return engines


def _load(entry: CacheFile) -> EngineFile | None:
    record, _, plan = entry.load().partition(b"\n")
    return EngineFile(entry.path, EngineRecord.model_validate_json(record), plan) if plan else None


@contextmanager
def _build_lock() -> Iterator[None]:
    """One build at a time, as two would spoil each other's timings. The system frees a dead holder's lock."""
    with ExitStack() as stack:
        with suppress(OSError):  # with no cache, there is nothing to share
            lock = FileLock(cache_folder() / "engines" / "build.lock")
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                _say("Waiting for another process that is building a TensorRT engine.")
                stack.enter_context(lock)
        yield


def _build(source: ModelSource, precision: str, recipe: Recipe, entry: CacheFile, position: str) -> EngineFile:
    manifest = source.manifest.model_copy(update={"precision": precision})
    graph = source.graph(precision)
    title = tensorrt_api.TITLES[recipe.fingerprint.target]
    name = f"{precision} engine of {manifest.name} for {recipe.sizes[0]}"
    _say(f"Building an {name} ({position}) with {title}. This happens once, and can take minutes.")
    try:
        probes = probes_of(source.graph(source.stored_precision), recipe.sizes)
        engine = build_engine(graph, manifest, recipe, probes, Path(f"The {name}"), origin=None)
        engine.try_on_gpu()
    except ModelError as error:
        raise ModelError(f"{error}\nThe engine was not kept. Try another --precision or --backend.") from error
    try:
        entry.write(engine.record.model_dump_json().encode() + b"\n" + engine.plan)
    except OSError as error:
        _say(f"Verified, but not kept ({error}), so each start builds it. Set {VARIABLE} to a writable folder.")
        return engine
    _say(f"Verified, and kept in {entry.path}")
    return EngineFile(entry.path, engine.record, engine.plan)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
