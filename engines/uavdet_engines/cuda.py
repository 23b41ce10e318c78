"""Device memory, streams, kernels and graphs on the first GPU's primary context.

pycuda does all it can, and only here. cuda-bindings adds graph capture, a context for other threads, and NVRTC,
which compiles the kernels at start-up so that no binary has to be shipped.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from uavdet_engines.errors import EngineError, UnavailableError
from uavdet_engines.network import DeviceNetwork, Shape

INSTALL = 'In the uavdet folder, run: pip install ".[cuda]" (for CUDA 12 or a Jetson, see docs/deployment.md)'
NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING: no waiting on the default stream, which would break a capture

Launch = Callable[..., None]  # grid, block, then the kernel's arguments


class GpuInfo(NamedTuple):
    name: str
    capability: tuple[int, int]


@cache
def _drivers() -> tuple[Any, Any]:
    try:
        import pycuda.driver as pycuda
        from cuda.bindings import driver
    except ImportError as error:
        fix = INSTALL if isinstance(error, ModuleNotFoundError) else "Are NVIDIA's driver and CUDA toolkit installed?"
        raise UnavailableError(f"CUDA cannot be used: {error}. {fix}") from error
    try:
        pycuda.init()
        pycuda.Device(0)
    except pycuda.Error as error:
        raise UnavailableError(f"No usable NVIDIA GPU: {error}. Does nvidia-smi show one?") from error
    return pycuda, driver


def describe() -> GpuInfo:
    """The GPU that `Gpu` would use. Raises UnavailableError if there is none."""
    device = _drivers()[0].Device(0)
    return GpuInfo(device.name(), device.compute_capability())


def unwrap(result: tuple[Any, ...]) -> Any:
    """The value, if any, of a cuda-bindings call that succeeded."""
    status, *values = result
    if int(status):
        raise EngineError(f"CUDA failed: {status.name}")
    return values[0] if values else None


def compile_cubin(source: str, capability: tuple[int, int]) -> bytes:
    """Machine code for one GPU. Unlike PTX, it loads on a driver that is older than the compiler."""
    from cuda.bindings import nvrtc

    try:
        program = unwrap(nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], []))
    except RuntimeError as error:  # the library loads on first use
        raise UnavailableError(f"NVRTC is missing. {INSTALL}") from error
    try:
        target = "sm_{}{}".format(*capability)
        [status] = nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture={target}".encode()])
        if int(status):
            log = bytearray(unwrap(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise EngineError(f"The kernels do not compile for {target}: {log[:-1].decode(errors='replace')}")
        cubin = bytearray(unwrap(nvrtc.nvrtcGetCUBINSize(program)))
        unwrap(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class Buffer:
    """Memory that kernels reach at `address`. If it is pinned host memory, `array` shows it."""

    def __init__(self, address: int, owner: Any) -> None:
        self.address = address
        self.array = owner


def allocate(nbytes: int) -> Buffer:
    """Device memory, for the thread on which a `Gpu` is open. It is freed when dropped."""
    memory = _drivers()[0].mem_alloc(nbytes)
    return Buffer(int(memory), memory)


class Graph:
    """Recorded work, which one launch replays."""

    def __init__(self, executable: Any, stream: int) -> None:
        self._executable = executable
        self._stream = stream
        self._driver = _drivers()[1]

    def __call__(self) -> None:
        unwrap(self._driver.cuGraphLaunch(self._executable, self._stream))

    def __del__(self) -> None:
        self._driver.cuGraphExecDestroy(self._executable)


class SideStream:
    """A stream for any other thread. It lasts as long as the context, since libraries free memory on it late."""

    def __init__(self, context: int) -> None:
        self._context = context
        self._driver = _drivers()[1]
        self._stream = int(unwrap(self._driver.cuStreamCreate(NON_BLOCKING)))

    @contextmanager
    def use(self) -> Iterator[int]:
        """Its work is complete when the block ends."""
        unwrap(self._driver.cuCtxPushCurrent(self._context))
        try:
            yield self._stream
            unwrap(self._driver.cuStreamSynchronize(self._stream))
        finally:
            self._driver.cuCtxPopCurrent()


class Gpu:
    """The primary context, current on the thread that made this, and one stream.

    What it hands out is freed when dropped, which must happen on that thread too.
    """

    def __init__(self) -> None:
        self._pycuda, self._driver = _drivers()
        self.name, self.capability = describe()
        with self.checked():
            self._context = self._pycuda.Device(0).retain_primary_context()
            self._context.push()
        self._stream = self._pycuda.Stream(NON_BLOCKING)
        self.stream: int = self._stream.handle
        self._uploading: list[NDArray[Any]] = []

    def close(self) -> None:
        self._uploading.clear()
        del self._stream
        self._context.detach()  # releases the primary context; pycuda's destructor would call cuCtxDetach instead
        self._driver.cuCtxPopCurrent()  # detach takes it off pycuda's stack, but not off the driver's

    @contextmanager
    def checked(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # their buffers cannot be freed once this is closed
            if isinstance(error, self._pycuda.Error):
                raise EngineError(f"CUDA failed: {error}") from error
            raise

    def allocate(self, nbytes: int) -> Buffer:
        """Zeroed device memory."""
        buffer = allocate(nbytes)
        self._pycuda.memset_d8_async(buffer.address, 0, nbytes, self._stream)
        return buffer

    def pinned(self, shape: Shape, dtype: DTypeLike) -> Buffer:
        """Host memory that kernels write straight into, so that only what was found crosses the bus."""
        array = self._pycuda.pagelocked_zeros(shape, dtype, mem_flags=self._pycuda.host_alloc_flags.DEVICEMAP)
        return Buffer(int(array.base.get_device_pointer()), array)

    def upload(self, array: NDArray[Any], address: int) -> None:
        self._uploading.append(np.ascontiguousarray(array))  # the copy may read it until the next synchronize
        self._pycuda.memcpy_htod_async(address, self._uploading[-1], self._stream)

    def download(self, address: int, shape: Shape, dtype: DTypeLike) -> NDArray[Any]:
        array = np.empty(shape, dtype)
        self._pycuda.memcpy_dtoh_async(array, address, self._stream)
        self.synchronize()
        return array

    def synchronize(self) -> None:
        self._stream.synchronize()
        self._uploading.clear()

    def load(self, source: str, signatures: dict[str, str]) -> dict[str, Launch]:
        """Compile kernels for this GPU. `signatures` gives each one's argument types, as `struct` writes them."""
        module = self._pycuda.module_from_buffer(compile_cubin(source, self.capability))
        functions = {name: module.get_function(name).prepare(types) for name, types in signatures.items()}
        return {name: partial(self._launch, function) for name, function in functions.items()}

    def _launch(self, function: Any, grid: Shape, block: Shape, *arguments: int) -> None:
        function.prepared_async_call(grid, block, self._stream, *arguments)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record what `enqueue` puts on the stream. It must have run once, and use fixed addresses."""
        driver = self._driver
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        unwrap(driver.cuStreamBeginCapture(self.stream, mode))
        try:
            enqueue()
        finally:
            ended = driver.cuStreamEndCapture(self.stream)
        graph = unwrap(ended)
        try:
            return Graph(unwrap(driver.cuGraphInstantiate(graph, 0)), self.stream)
        finally:
            driver.cuGraphDestroy(graph)

    def side_stream(self) -> SideStream:
        return SideStream(self._context.handle)


def run_network(gpu: Gpu, network: DeviceNetwork, tensor: NDArray[Any]) -> list[NDArray[Any]]:
    """A network's outputs for a tensor on the host. It allocates each time: it is for checks, not for serving."""
    shapes = network.output_shapes(tensor.shape)
    source, targets = gpu.allocate(tensor.nbytes), [gpu.allocate(4 * int(np.prod(shape))) for shape in shapes]
    gpu.upload(tensor, source.address)
    step = network.bind(tensor.shape, source.address, [target.address for target in targets], gpu.stream)
    step()
    return [gpu.download(target.address, shape, np.float32) for target, shape in zip(targets, shapes, strict=True)]


def run_once(open_network: Callable[[], DeviceNetwork], tensors: Sequence[NDArray[Any]]) -> list[list[NDArray[Any]]]:
    """Open a network on the calling thread, run it on each tensor, and close it."""
    with ExitStack() as stack:
        gpu = stack.enter_context(closing(Gpu()))
        stack.enter_context(gpu.checked())
        network = stack.enter_context(closing(open_network()))
        return [run_network(gpu, network, tensor) for tensor in tensors]
