"""OpenVINO on x86 CPUs, where its fused int8 and bfloat16 convolutions are the fastest to be had."""

from __future__ import annotations

import hashlib
import io
import math
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from numpy.typing import NDArray

from uavdet_engines.cores import thread_limit, usable_cores
from uavdet_engines.errors import EngineError
from uavdet_engines.network import Cache, Shape

# The model converter, which openvino imports if it can, reports each import to its maker.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

FIXED_SHAPES = 6  # each holds its own activations
RUNS_BEFORE_COMPILING = 100  # by then, the flexible form has lost about the time that compiling takes
STREAMS = 2  # with more, two runs that meet would leave cores idle
LARGEST_SIDE_BY_SIDE = 3 * 1920 * 1088  # input values; a larger run fills the cores alone, and its copies cost memory

Tensor = NDArray[Any]


class OpenVinoNetwork:
    """A graph runs a third faster when compiled for one shape, but compiling takes up to seconds.

    So the first few shapes, and any that keeps coming, are compiled; all others share one flexible form.
    Threads may share it. A lone run takes every core. Runs that meet go side by side on streams, which wastes less.
    """

    def __init__(self, graph: bytes, *, exact: bool = True, cache: Callable[[str], Cache] | None = None) -> None:
        """Unless `exact`, floating point is bfloat16 where the CPU has it. `cache` gives a store for a key."""
        self._compiler = _Compiler(graph, exact, cache)
        self.precision = self._compiler.precision
        self.streams = 1 if usable_cores() % STREAMS else STREAMS
        self._lock = threading.Lock()
        self._alone = threading.Lock()
        self._running = 0
        self._fixed: dict[Shape, _Form] = {}
        self._always_fixed: set[Shape] = set()
        self._flexible = _Form(self._compiler, None)
        self._flexible_runs: Counter[Shape] = Counter()

    def prepare(self, shape: Shape, runs: int, *, fixed: bool = False) -> None:
        """Compile for `runs` coming runs. A `fixed` shape avoids the flexible form, if that rounds differently."""
        if fixed and not self._compiler.forms_agree:
            self._always_fixed.add(shape)
        with _explained(shape):
            self._form(shape, runs).model(self._streams_for(shape) if runs > 1 else 1)

    def run(self, tensor: Tensor) -> list[Tensor]:
        return self.run_each(tensor.shape, [tensor], 1)[0]

    def run_each(self, shape: Shape, tensors: Iterable[Tensor], count: int) -> list[list[Tensor]]:
        """The outputs for `count` tensors of one shape. Each starts as soon as it is made."""
        form = self._form(shape)
        with _explained(shape), self._counted() as others, ExitStack() as stack:
            streams = form.nearest_ready(self._streams_for(shape) if count > 1 or others else 1)
            if streams == 1:
                request = stack.enter_context(form.request(1))
                with self._alone:
                    return [list(request.infer(tensor, share_inputs=True).to_tuple()) for tensor in tensors]
            started = []
            for tensor in tensors:
                request = stack.enter_context(form.request(streams))
                request.start_async(tensor, share_inputs=True)
                stack.callback(request.wait)  # after an error too, or it would read an input that is freed
                started.append(request)
            for request in started:
                request.wait()
            return [list(request.results.to_tuple()) for request in started]

    @contextmanager
    def _counted(self) -> Iterator[int]:
        """Gives the number of other calls that are under way."""
        with self._lock:
            others = self._running
            self._running += 1
        try:
            yield others
        finally:
            with self._lock:
                self._running -= 1

    def _streams_for(self, shape: Shape) -> int:
        return self.streams if math.prod(shape) <= LARGEST_SIDE_BY_SIDE else 1

    def _form(self, shape: Shape, runs: int = 0) -> _Form:
        with self._lock:
            if shape not in self._fixed and len(self._fixed) == FIXED_SHAPES:
                self._flexible_runs[shape] += runs
                if self._flexible_runs[shape] < RUNS_BEFORE_COMPILING and shape not in self._always_fixed:
                    return self._flexible
                del self._flexible_runs[shape]
                del self._fixed[next(iter(self._fixed))]
            form = self._fixed.pop(shape, _Form(self._compiler, shape))
            self._fixed[shape] = form  # now the newest
            return form


class _Form:
    """The graph for one shape, or for any, compiled when it is first wanted."""

    def __init__(self, compiler: _Compiler, shape: Shape | None) -> None:
        self._compiler = compiler
        self._shape = shape
        self._lock = threading.Lock()
        self._models: dict[int, Any] = {}  # by number of streams
        self._asked: set[int] = set()
        self._spare: defaultdict[int, SimpleQueue[Any]] = defaultdict(SimpleQueue)

    def model(self, streams: int) -> Any:
        if streams not in self._models:  # what is ready does not wait for what is being compiled
            with self._lock:
                if streams not in self._models:
                    self._models[streams] = self._compiler.compile(self._shape, streams)
        return self._models[streams]

    def nearest_ready(self, streams: int) -> int:
        """`streams`, or else a number that is compiled while that is in the background. A live frame must not wait."""
        ready = list(self._models)
        if not ready or streams in ready:
            return streams
        if streams not in self._asked:
            self._asked.add(streams)
            threading.Thread(target=self.model, args=[streams], name="uavdet-compile", daemon=False).start()
        return ready[0]

    @contextmanager
    def request(self, streams: int) -> Iterator[Any]:
        """One that nobody else holds. It is used again only if all went well, since it may still be running."""
        try:
            request = self._spare[streams].get_nowait()
        except Empty:
            request = self.model(streams).create_infer_request()
        yield request
        self._spare[streams].put(request)


class _Compiler:
    def __init__(self, graph: bytes, exact: bool, cache: Callable[[str], Cache] | None) -> None:
        self._graph = graph
        self._cache = cache
        self._core = openvino.Core()
        abilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self.precision = "bf16" if "BF16" in abilities and not exact else "fp32"
        self._config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": self.precision.replace("fp", "f"),
            "INFERENCE_NUM_THREADS": thread_limit(),
            "ENABLE_CPU_PINNING": False,  # decoding shares the cores
        }
        self.forms_agree = b"Softmax" not in graph
        if self.forms_agree:
            # These fused kernels round differently in a fixed shape, and speed up only attention and upsampling.
            self._config["SNIPPETS_MODE"] = "DISABLE"
        cpu = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        self._identity = (hashlib.sha256(graph).hexdigest(), openvino.get_version(), cpu, abilities, self._config)

    def compile(self, shape: Shape | None, streams: int) -> Any:
        """A cached model loads in a fifth of the time, for any number of streams."""
        config = self._config | {"NUM_STREAMS": streams}
        store = self._cache(repr((self._identity, shape))) if self._cache else None
        if saved := store and store.load():
            with suppress(RuntimeError):  # if it is refused, it is compiled again
                return self._core.import_model(saved, "CPU", config)
        model = self._core.read_model(self._graph)
        if shape:
            model.reshape(list(shape))
        compiled = self._core.compile_model(model, "CPU", config)
        if store:
            compiled.export_model(stream := io.BytesIO())
            store.save(stream.getvalue())
        return compiled


@contextmanager
def _explained(shape: Shape) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise EngineError(f"OpenVINO failed on an input of {shape}: {error}") from error
