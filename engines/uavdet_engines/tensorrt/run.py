"""Runs a TensorRT plan as a DeviceNetwork.

A CUDA graph records an execution context's state, so each step has a context of its own, which never changes after
`bind`. The steps run one at a time on one stream, so their contexts share one block of scratch memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet

from uavdet_engines import cuda
from uavdet_engines.errors import EngineError
from uavdet_engines.network import Cache, Shape
from uavdet_engines.tensorrt import api as tensorrt_api
from uavdet_engines.tensorrt.api import Bindings, Target

Layout = Callable[[Shape], dict[str, Shape]]  # an input's shape -> the outputs' names and shapes, in order


class TensorRTNetwork:
    def __init__(self, plan: bytes, target: Target, layout: Layout, kernels: Cache) -> None:
        """`kernels` keeps what TensorRT for RTX compiles on the device."""
        api = self._api = tensorrt_api.load(target)
        self._layout = layout
        self._runtime = api.construct(api.trt.Runtime)
        self._engine = api.check(self._runtime.deserialize_cuda_engine(plan), "load the engine")
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        self._input = next(name for name in names if self._engine.get_tensor_mode(name) == api.trt.TensorIOMode.INPUT)
        self._jit = _JustInTime(api, self._engine, kernels) if api.rtx else None
        self._steps: WeakSet[_Step] = WeakSet()
        self._scratch_bytes = max(self._engine.device_memory_size_v2, 1)
        self._scratch: Any = cuda.allocate(self._scratch_bytes)

    @property
    def capturable(self) -> bool:
        return not self._jit or all(step.context.is_stream_capturable(step.stream) for step in self._steps)

    def output_shapes(self, shape: Shape) -> list[Shape]:
        self._profile(shape)
        return list(self._layout(shape).values())

    def bind(self, shape: Shape, source: int, targets: Sequence[int], stream: int) -> Callable[[], None]:
        step = _Step(self._api, self._new_context(shape, source, targets, stream), stream, self._jit)
        self._steps.add(step)
        return step

    def close(self) -> None:
        """Release each object before the one it depends on, while the CUDA context is still current."""
        for step in self._steps:
            step.context = step.jit = None
        self._jit = self._engine = self._runtime = self._scratch = None

    def _profile(self, shape: Shape) -> int:
        for index in range(self._engine.num_optimization_profiles):
            least, _, most = self._engine.get_tensor_profile_shape(self._input, index)
            if all(low <= side <= high for low, side, high in zip(tuple(least), shape, tuple(most), strict=True)):
                return index
        raise EngineError(f"The engine was not built for an input of {shape}.")

    def _new_context(self, shape: Shape, source: int, targets: Sequence[int], stream: int) -> Any:
        check, engine = self._api.check, self._engine
        setting = self._jit.config if self._jit else self._api.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = check(engine.create_execution_context(setting), "make an execution context")
        check(context.set_optimization_profile_async(self._profile(shape), stream), "select a profile")
        check(context.set_input_shape(self._input, shape), f"take an input of {shape}")
        context.set_device_memory(self._scratch.address, self._scratch_bytes)
        check(context.set_tensor_address(self._input, source), "bind the input")
        for (name, expected), address in zip(self._layout(shape).items(), targets, strict=True):
            check(context.set_tensor_address(name, address), f"bind the output {name}")
            found, dtype = tuple(context.get_tensor_shape(name)), engine.get_tensor_dtype(name)
            if found != expected or dtype != self._api.trt.DataType.FLOAT:  # it would write outside the buffer
                raise EngineError(f"The engine's {name} are {dtype} {found}, not float32 {expected}.")
        return context


class _Step:
    def __init__(self, api: Bindings, context: Any, stream: int, jit: _JustInTime | None) -> None:
        self._api, self.context, self.stream, self.jit = api, context, stream, jit

    def __call__(self) -> None:
        self._api.check(self.context.execute_async_v3(self.stream), "run the engine")
        if self.jit:  # the first run compiled. Save now, not at close: a drone is switched off, not shut down
            self.jit.save()
            self.jit = None


class _JustInTime:
    """TensorRT for RTX compiles its kernels on the device, for each shape."""

    def __init__(self, api: Bindings, engine: Any, kernels: Cache) -> None:
        self._api, self._kernels = api, kernels
        trt = api.trt
        self.config = config = api.check(engine.create_runtime_config(), "configure the runtime")
        config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        # Left lazy, it would swap kernels in later, and a CUDA graph would keep the slow stand-ins for ever.
        config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        config.cuda_graph_strategy = trt.CudaGraphStrategy.DISABLED  # the caller's graph also holds the NMS
        self._compiled = api.check(config.create_runtime_cache(), "make a kernel cache")
        self._saved = kernels.load()
        if self._saved and not self._compiled.deserialize(self._saved):  # another driver's: it compiles afresh
            api.errors.clear()
        api.check(config.set_runtime_cache(self._compiled), "use a kernel cache")

    def save(self) -> None:
        data = bytes(self._api.check(self._compiled.serialize(), "save its kernels"))
        if data != self._saved:
            self._kernels.save(data)
            self._saved = data
