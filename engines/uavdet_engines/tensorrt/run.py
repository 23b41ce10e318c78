"""Runs TensorRT plans as a DeviceNetwork.

A CUDA graph records an execution context's state, so each step has a context of its own, which never changes after
`bind`. The steps run one at a time on one stream, so their contexts share one block of scratch memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

from uavdet_engines import cuda
from uavdet_engines.errors import EngineError
from uavdet_engines.network import Cache, Shape
from uavdet_engines.tensorrt import api as tensorrt_api
from uavdet_engines.tensorrt.api import Bindings, Target

Layout = Callable[[Shape], dict[str, Shape]]  # an input's shape -> the outputs' names and shapes, in order


class _Engine(NamedTuple):
    handle: Any  # an ICudaEngine
    input_name: str
    layout: Layout
    jit: _JustInTime | None


class TensorRTNetwork:
    """One or more plans of the same network. An input goes to the first that was built for its shape."""

    def __init__(self, target: Target) -> None:
        self._api = tensorrt_api.load(target)
        self._runtime = self._api.construct(self._api.trt.Runtime)
        self._engines: list[_Engine] = []
        self._steps: WeakSet[_Step] = WeakSet()
        self._scratch: cuda.Buffer | None = None

    def load(self, plan: bytes, layout: Layout, kernels: Cache) -> None:
        """Add a plan, before any `bind`. `kernels` keeps what TensorRT for RTX compiles on the device."""
        api = self._api
        handle = api.check(self._runtime.deserialize_cuda_engine(plan), "load the engine")
        names = map(handle.get_tensor_name, range(handle.num_io_tensors))
        input_name = next(name for name in names if handle.get_tensor_mode(name) == api.trt.TensorIOMode.INPUT)
        self._engines.append(
            _Engine(handle, input_name, layout, _JustInTime(api, handle, kernels) if api.rtx else None)
        )

    @property
    def capturable(self) -> bool:
        return not self._api.rtx or all(step.context.is_stream_capturable(step.stream) for step in self._steps)

    def output_shapes(self, shape: Shape) -> list[Shape]:
        engine, _ = self._find_profile(shape)
        return list(engine.layout(shape).values())

    def bind(self, shape: Shape, source: int, targets: Sequence[int], stream: int) -> Callable[[], None]:
        check = self._api.check
        engine, profile = self._find_profile(shape)
        context = self._new_context(engine, profile, stream)
        check(context.set_input_shape(engine.input_name, shape), f"take an input of {shape}")
        check(context.set_tensor_address(engine.input_name, source), "bind the input")
        for (name, expected), address in zip(engine.layout(shape).items(), targets, strict=True):
            check(context.set_tensor_address(name, address), f"bind the output {name}")
            found = tuple(context.get_tensor_shape(name))
            dtype = engine.handle.get_tensor_dtype(name)
            if found != expected or dtype != self._api.trt.DataType.FLOAT:  # it would write outside the buffer
                raise EngineError(f"The engine's {name} are {dtype} {found}, not float32 {expected}.")
        step = _Step(self._api, context, stream, engine.jit)
        self._steps.add(step)
        return step

    def close(self) -> None:
        """Release each object before the one it depends on, while the CUDA context is still current."""
        for step in self._steps:
            step.context = step.jit = None
        self._engines.clear()
        self._runtime = self._scratch = None

    def _find_profile(self, shape: Shape) -> tuple[_Engine, int]:
        for engine in self._engines:
            for index in range(engine.handle.num_optimization_profiles):
                least, _, most = engine.handle.get_tensor_profile_shape(engine.input_name, index)
                if all(low <= side <= high for low, side, high in zip(tuple(least), shape, tuple(most), strict=True)):
                    return engine, index
        raise EngineError(f"The engine was not built for an input of {shape}.")

    def _new_context(self, engine: _Engine, profile: int, stream: int) -> Any:
        scratch_bytes = max(1, *(loaded.handle.device_memory_size_v2 for loaded in self._engines))
        self._scratch = self._scratch or cuda.allocate(scratch_bytes)
        setting = engine.jit.config if engine.jit else self._api.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = self._api.check(engine.handle.create_execution_context(setting), "make an execution context")
        self._api.check(context.set_optimization_profile_async(profile, stream), "select a profile")
        context.set_device_memory(self._scratch.address, scratch_bytes)
        return context


class _Step:
    def __init__(self, api: Bindings, context: Any, stream: int, jit: _JustInTime | None) -> None:
        self._api = api
        self.context = context
        self.stream = stream
        self.jit = jit

    def __call__(self) -> None:
        self._api.check(self.context.execute_async_v3(self.stream), "run the engine")
        if self.jit:  # the first run compiled. Save now, not at close: a drone is switched off, not shut down
            self.jit.save()
            self.jit = None


class _JustInTime:
    """TensorRT for RTX compiles its kernels on the device, for each shape."""

    def __init__(self, api: Bindings, engine: Any, kernels: Cache) -> None:
        self._api = api
        self._kernels = kernels
        trt = api.trt
        self.config = config = api.check(engine.create_runtime_config(), "configure the runtime")
        config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        # Left lazy, it would swap kernels in later, and a CUDA graph would keep the slow fallback kernels for ever.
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
