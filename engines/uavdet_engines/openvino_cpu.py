"""OpenVINO on x86 CPUs, where its fused int8 and bfloat16 convolutions are the fastest to be had."""

import hashlib
import io
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numpy.typing import NDArray

from uavdet_engines.cores import thread_limit
from uavdet_engines.errors import EngineError
from uavdet_engines.network import Cache, Shape

# The model converter, which openvino imports if it can, reports each import to its maker.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

FIXED_SHAPES = 4  # each holds its own activations
RUNS_BEFORE_COMPILING = 100  # by then, the flexible form has lost about the time that compiling takes


class OpenVinoNetwork:
    """A graph runs a third faster when compiled for one shape, but compiling takes up to seconds.

    So the first few shapes, and any that keeps coming, are compiled; all others share one flexible form.
    """

    def __init__(self, graph: bytes, *, exact: bool = True, cache: Callable[[str], Cache] | None = None) -> None:
        """Unless `exact`, floating point is bfloat16 where the CPU has it. `cache` gives a store for a key."""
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
        cpu = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        self._identity = (hashlib.sha256(graph).hexdigest(), openvino.get_version(), cpu, abilities, self._config)
        self._fixed: dict[Shape, Any] = {}
        self._flexible: Any = None
        self._flexible_runs: Counter[Shape] = Counter()

    def run(self, tensor: NDArray[Any]) -> list[NDArray[Any]]:
        try:
            return list(self._request(tensor.shape).infer(tensor, share_inputs=True).to_tuple())
        except RuntimeError as error:
            raise EngineError(f"OpenVINO failed on an input of {tensor.shape}: {error}") from error

    def _request(self, shape: Shape) -> Any:
        if shape not in self._fixed and len(self._fixed) == FIXED_SHAPES:
            self._flexible_runs[shape] += 1
            if self._flexible_runs[shape] < RUNS_BEFORE_COMPILING:
                self._flexible = self._flexible or self._compile(None).create_infer_request()
                return self._flexible
            del self._flexible_runs[shape], self._fixed[next(iter(self._fixed))]
        self._fixed[shape] = self._fixed.pop(shape, None) or self._compile(shape).create_infer_request()  # now newest
        return self._fixed[shape]

    def _compile(self, shape: Shape | None) -> Any:
        store = self._cache(repr((self._identity, shape))) if self._cache else None
        if saved := store and store.load():
            with suppress(RuntimeError):  # if it is refused, it is compiled again
                return self._core.import_model(saved, "CPU", self._config)
        model = self._core.read_model(self._graph)
        if shape:
            model.reshape(list(shape))
        compiled = self._core.compile_model(model, "CPU", self._config)
        if store:
            compiled.export_model(stream := io.BytesIO())
            store.save(stream.getvalue())
        return compiled
