"""From an ONNX graph to an engine with its record, for `export-engine` and for the cache alike."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from uavdet.artifacts.cache import CacheFile, key
from uavdet.artifacts.manifest import Manifest
from uavdet.artifacts.parity import Probe
from uavdet.backends.tensorrt.file import EngineFile, Origin, Record
from uavdet.backends.tensorrt.fingerprint import Fingerprint
from uavdet.geometry import Framing, Size
from uavdet_engines.graph_edits import load_widened
from uavdet_engines.half import to_half
from uavdet_engines.int8 import for_tensorrt
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork
from uavdet_engines.tensorrt.api import TURING
from uavdet_engines.tensorrt.build import Progress, build_plan

# Video; stills and thermal frames (4:3 fits in 5:4); tiles; portrait. Each adds minutes to a build on a Jetson.
_ASPECTS = (Size(16, 9), Size(5, 4), Size(1, 1), Size(4, 5))
_BATCHES, _BATCH_PIXELS = (8, 4, 2), 8 * 640 * 640
_BAR = "{percentage:3.0f}%|{bar:30}| {elapsed} {desc}"


@dataclass(frozen=True)
class Recipe:
    """What to build."""

    fingerprint: Fingerprint
    sizes: tuple[Size, ...]
    batch: int


def sizes_for(framing: Framing) -> tuple[Size, ...]:
    """Canvases on which an image of any shape is scaled as `framing` would scale it, or nearly."""
    return tuple(dict.fromkeys(framing.place(aspect).canvas for aspect in _ASPECTS))


def batch_for(sizes: Sequence[Size]) -> int:
    """Smaller for large canvases, as the GPU's memory goes with the pixels in a batch."""
    area = max(size.area for size in sizes)
    return next((batch for batch in _BATCHES if batch * area <= _BATCH_PIXELS), 1)


def engine_form(graph: bytes, precision: str) -> bytes:
    """The graph that an engine computes, in a form that ONNX Runtime runs too."""
    if precision == "fp32":  # bundled kernels are stored in FP16, and TensorRT wants a convolution's as constants
        return bytes(load_widened(graph).SerializeToString())
    return for_tensorrt(graph) if precision == "int8" else graph


def build_engine(graph: bytes, manifest: Manifest, recipe: Recipe, path: Path, origin: Origin | None) -> EngineFile:
    """An engine that has been neither run nor written. `manifest` gives the graph's precision."""
    graph = engine_form(graph, manifest.precision)
    network = OnnxRuntimeNetwork(graph)
    probes = tuple(Probe.take(network.run, size, f"The {manifest.precision} graph") for size in recipe.sizes)
    del network  # the builder may need all the memory there is
    with _progress_bar() as progress:
        compiled = build_plan(
            to_half(graph) if manifest.precision == "int8" else graph,  # FP16 between the int8 layers
            recipe.fingerprint.target,
            [(recipe.batch, size.height, size.width, 3) for size in recipe.sizes],
            turing=recipe.fingerprint.capability == TURING,
            timings=CacheFile(f"timings/{key(recipe.fingerprint)}"),
            progress=progress,
        )
    record = Record(
        manifest=manifest,
        fingerprint=recipe.fingerprint,
        batch=recipe.batch,
        plan_sha256=hashlib.sha256(compiled).hexdigest(),
        origin=origin,
        probes=probes,
    )
    return EngineFile(path, record, compiled)


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    with tqdm(total=1.0, bar_format=_BAR, miniters=0, leave=False, disable=None) as bar:

        def progress(phase: str, done: float) -> None:
            bar.set_description_str(phase, refresh=False)
            bar.n = done
            bar.update(0)

        yield progress
