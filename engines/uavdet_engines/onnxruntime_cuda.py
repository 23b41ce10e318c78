"""ONNX Runtime's CUDA provider as a DeviceNetwork: it reads and writes the caller's buffers, on the caller's stream."""

import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from uavdet_engines.errors import EngineError, UnavailableError
from uavdet_engines.network import Shape
from uavdet_engines.onnxruntime_cpu import failures, load_onnxruntime

PROVIDER, DEVICE = "CUDAExecutionProvider", "cuda"
# The two packages share one folder, so both go before either is installed.
INSTALL = 'Run: pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'


def require_provider() -> None:
    if PROVIDER not in load_onnxruntime().get_available_providers():
        raise UnavailableError(f"This ONNX Runtime has no CUDA provider. {INSTALL}")


class OnnxRuntimeCudaNetwork:
    capturable = False  # shape operators run on the CPU, and copy their results up during a run

    def __init__(self, graph: bytes) -> None:
        require_provider()
        onnxruntime = load_onnxruntime()
        if hasattr(onnxruntime, "preload_dlls"):  # from 1.21: finds CUDA and cuDNN in their wheels
            with redirect_stdout(sys.stderr):
                onnxruntime.preload_dlls()
        self._graph = graph
        self._stream: int | None = None
        self._session = _open_session(graph, None)
        self._input = self._session.get_inputs()[0].name
        self._image_outputs: dict[Shape, list[Shape]] = {}
        self._run_options = onnxruntime.RunOptions()
        self._run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def output_shapes(self, shape: Shape) -> list[Shape]:
        image = shape[1:]
        if image not in self._image_outputs:  # only a run tells them
            blank = {self._input: np.zeros((1, *image), np.uint8)}
            self._image_outputs[image] = [output.shape[1:] for output in _checked(self._session.run, None, blank)]
        return [(shape[0], *output) for output in self._image_outputs[image]]

    def bind(self, shape: Shape, source: int, targets: Sequence[int], stream: int) -> Callable[[], None]:
        if stream != self._stream:  # a session's stream is fixed when it is made
            self._session = _open_session(self._graph, stream)
            self._stream = stream
        session = self._session
        binding = session.io_binding()
        binding.bind_input(self._input, DEVICE, 0, np.uint8, shape, source)
        outputs = zip(session.get_outputs(), self.output_shapes(shape), targets, strict=True)
        for output, output_shape, address in outputs:
            binding.bind_output(output.name, DEVICE, 0, np.float32, output_shape, address)

        def step() -> None:
            _checked(session.run_with_iobinding, binding, self._run_options)

        return step

    def close(self) -> None:
        self._session = None


def _open_session(graph: bytes, stream: int | None) -> Any:
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures are raised
    options.intra_op_num_threads = 1
    settings = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}  # a search would stall each new shape
    if stream is not None:
        settings["user_compute_stream"] = str(stream)
    try:
        session = onnxruntime.InferenceSession(graph, options, [(PROVIDER, settings)], enable_fallback=False)
    except _failures() as error:
        raise EngineError(f"ONNX Runtime cannot load the model on CUDA: {_first_line(error)}") from error
    if PROVIDER not in session.get_providers():  # it only logs a provider that fails to load, and takes the CPU
        raise UnavailableError(f"ONNX Runtime's CUDA provider does not load: CUDA or cuDNN is missing. {INSTALL}")
    session.disable_fallback()  # older releases ignore the keyword
    return session


def _checked(run: Callable[..., Any], *arguments: object) -> Any:
    try:
        return run(*arguments)
    except _failures() as error:
        raise EngineError(f"ONNX Runtime failed on CUDA: {_first_line(error)}") from error


def _failures() -> tuple[type[Exception], ...]:
    return (*failures(), RuntimeError)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
