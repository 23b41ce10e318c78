"""From an ONNX graph to an engine with its record, for `export-engine` and for the cache alike."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from uavdet.artifacts.cache import CacheFile
from uavdet.artifacts.manifest import Manifest
from uavdet.artifacts.parity import Probe
from uavdet.backends.tensorrt.file import EngineFile, EngineRecord, Origin
from uavdet.backends.tensorrt.fingerprint import Fingerprint
from uavdet.geometry import Framing, Size
from uavdet.systemd import notify_systemd
from uavdet_engines.graph_edits import load_widened, read_shapes_after_cast
from uavdet_engines.half import to_half
from uavdet_engines.int8 import for_tensorrt
from uavdet_engines.tensorrt.api import TURING
from uavdet_engines.tensorrt.build import Progress, build_plan

# Video; stills and thermal frames (4:3 fits in 5:4); tiles; portrait. Each adds minutes to a build on a Jetson.
_ASPECTS = (Size(16, 9), Size(5, 4), Size(1, 1), Size(4, 5))
_BATCHES = (8, 4, 2)
_BATCH_PIXELS = 8 * 640 * 640
_LONGEST_STEP_S = 15 * 60  # after each step of a build, systemd is asked to wait this long for the start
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
    """The graph that an engine computes, in a form that the CPU runs too."""
    model = load_widened(graph)  # bundled kernels are stored in FP16, and TensorRT wants a convolution's as constants
    read_shapes_after_cast(model)
    graph = bytes(model.SerializeToString())
    return for_tensorrt(graph) if precision == "int8" else graph


def build_engine(
    graph: bytes, manifest: Manifest, recipe: Recipe, probes: Sequence[Probe], path: Path, origin: Origin | None
) -> EngineFile:
    """An engine that has been neither run nor written. `manifest` gives the graph's precision."""
    graph = engine_form(graph, manifest.precision)
    with _report_progress() as progress:
        compiled = build_plan(
            to_half(graph) if manifest.precision == "int8" else graph,  # FP16 between the int8 layers
            recipe.fingerprint.target,
            [(recipe.batch, size.height, size.width, 3) for size in recipe.sizes],
            turing=recipe.fingerprint.capability == TURING,
            timings=CacheFile("timings", recipe.fingerprint),
            progress=progress,
        )
    record = EngineRecord(
        manifest=manifest,
        fingerprint=recipe.fingerprint,
        batch=recipe.batch,
        plan_sha256=hashlib.sha256(compiled).hexdigest(),
        origin=origin,
        probes=tuple(probes),
    )
    return EngineFile(path, record, compiled)


@contextmanager
def _report_progress() -> Iterator[Progress]:
    with tqdm(total=1.0, bar_format=_BAR, miniters=0, leave=False, disable=None) as bar:

        def progress(phase: str, done: float) -> None:
            bar.set_description_str(phase, refresh=False)
            bar.n = done
            bar.update(0)
            notify_systemd(f"EXTEND_TIMEOUT_USEC={_LONGEST_STEP_S * 10**6}\nSTATUS=Building an engine: {phase}")

        yield progress
    notify_systemd("STATUS=")
