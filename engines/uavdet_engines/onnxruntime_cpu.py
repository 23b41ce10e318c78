"""ONNX Runtime on the CPU. It is imported on first use, because the import can abort the process."""

import platform
import subprocess
import sys
from functools import cache
from typing import Any

from numpy.typing import NDArray

from uavdet_engines.cores import offline_cores, usable_cores
from uavdet_engines.errors import EngineError, UnavailableError
from uavdet_engines.int8 import for_onnxruntime

_FAILURES = "Fail EPFail InvalidArgument InvalidGraph InvalidProtobuf NotImplemented RuntimeException"
# Some releases abort on import, and others in their first session.
_TRIAL = """
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import onnxruntime.datasets
onnxruntime.InferenceSession(onnxruntime.datasets.get_example("sigmoid.onnx"), providers=["CPUExecutionProvider"])
"""


def load_onnxruntime() -> Any:
    """The module. Raises UnavailableError where it would abort: on Arm with a core off, as in a Jetson's low modes."""
    if _aborts():
        raise UnavailableError(
            f"ONNX Runtime crashes while {offline_cores()} of this device's CPU cores are switched off. "
            "Use --backend tensorrt, or a power mode with all cores on (see nvpmodel)."
        )
    import onnxruntime

    return onnxruntime


@cache
def _aborts() -> bool:
    if platform.machine() != "aarch64" or not offline_cores():
        return False
    return subprocess.run([sys.executable, "-c", _TRIAL], capture_output=True).returncode < 0


def failures() -> tuple[type[Exception], ...]:
    """ONNX Runtime's errors, which share no base but Exception."""
    return tuple(getattr(load_onnxruntime().capi.onnxruntime_pybind11_state, name) for name in _FAILURES.split())


class OnnxRuntimeNetwork:
    def __init__(self, graph: bytes) -> None:
        onnxruntime = load_onnxruntime()
        if b"QuantizeLinear" in graph:
            graph = for_onnxruntime(graph)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # failures are raised
        options.enable_mem_pattern = False  # its block comes on top of the first run's memory, and saves no time
        options.intra_op_num_threads = usable_cores()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to decoding between runs
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except failures() as error:
            raise EngineError(f"ONNX Runtime cannot load the model: {error}") from error
        self._input = self._session.get_inputs()[0].name

    def run(self, tensor: NDArray[Any]) -> list[NDArray[Any]]:
        try:
            return list(self._session.run(None, {self._input: tensor}))
        except failures() as error:
            raise EngineError(f"ONNX Runtime failed on an input of {tensor.shape}: {error}") from error
