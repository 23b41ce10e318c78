"""Compiles an ONNX graph to a plan, with TensorRT 10.3 to 11 or TensorRT for RTX.

The network is strongly typed: the graph's own types set the precision, as version 11 has no flag for it.
"""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from uavdet_engines.errors import EngineError
from uavdet_engines.network import Cache, Shape
from uavdet_engines.tensorrt import api as tensorrt_api
from uavdet_engines.tensorrt.api import Bindings, Target

Progress = Callable[[str, float], None]  # the phase under way, and the share of it that is done

_OUTER_PHASES = 2  # these spend nearly the whole build in one step, so they say nothing of its progress


def build_plan(
    graph: bytes,
    target: Target,
    shapes: Sequence[Shape],
    *,
    turing: bool = False,
    timings: Cache | None = None,
    progress: Progress = lambda phase, done: None,
) -> bytes:
    """A plan with one optimisation profile for each of `shapes`, which also takes any smaller batch.

    TensorRT builds for the GPU at hand. TensorRT for RTX needs no GPU and times nothing: it builds for Ampere and
    all later cards, or for `turing` ones.
    """
    api = tensorrt_api.load(target)
    builder = api.construct(api.trt.Builder)
    network, _parser = _parse(api, builder, graph)  # the parser owns the weights until the build ends
    config = api.check(builder.create_builder_config(), "configure the build")
    config.clear_flag(api.trt.BuilderFlag.TF32)  # it has FP16's 10 bits, which would undo the FP32 islands too
    for shape in shapes:
        _add_profile(api, builder, config, network.get_input(0).name, shape)
    if api.rtx:
        _configure_rtx(api, config, turing)
    timing_cache = None if api.rtx else _attach_timings(api, config, timings.load() if timings else b"")

    with _deferred_interrupt() as interrupted:
        config.progress_monitor = _monitor(api.trt, progress, interrupted)
        plan = builder.build_serialized_network(network, config)
    plan = api.check(plan, "build the engine")
    if timings and timing_cache is not None:
        timings.save(bytes(api.check(timing_cache.serialize(), "save its timings")))
    return bytes(plan)


def _parse(api: Bindings, builder: Any, graph: bytes) -> tuple[Any, Any]:
    strongly_typed = 1 << int(api.trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = api.check(builder.create_network(strongly_typed), "make a network")
    parser = api.trt.OnnxParser(network, api.logger)
    if not parser.parse(graph):
        api.errors.extendleft(str(parser.get_error(index)) for index in reversed(range(parser.num_errors)))
        api.check(False, "read the ONNX graph")
    if network.num_inputs != 1:
        raise EngineError(f"The ONNX graph has {network.num_inputs} inputs, not one.")
    return network, parser


def _add_profile(api: Bindings, builder: Any, config: Any, input_name: str, shape: Shape) -> None:
    profile = builder.create_optimization_profile()
    lone = (1, *shape[1:])  # tuned for the lone frame, whose latency is what a live stream feels
    profile.set_shape(input_name, lone, lone, shape)  # raises by itself
    api.check(config.add_optimization_profile(profile) >= 0, f"add a profile for {shape}")


def _configure_rtx(api: Bindings, config: Any, turing: bool) -> None:
    config.set_flag(api.trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # allocating during a run would break graph capture
    if turing:
        config.num_compute_capabilities = 1
        api.check(config.set_compute_capability(api.trt.ComputeCapability.SM75, 0), "build for Turing")


def _attach_timings(api: Bindings, config: Any, saved: bytes) -> Any:
    cache = config.create_timing_cache(saved)
    if cache is None or not config.set_timing_cache(cache, False):  # damaged, or another device's: start afresh
        api.errors.clear()
        cache = api.check(config.create_timing_cache(b""), "make a timing cache")
        api.check(config.set_timing_cache(cache, False), "use a timing cache")
    return cache


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Hold Ctrl-C until the block ends. Raised inside one of TensorRT's callbacks, it would be swallowed."""
    interrupted = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return
    previous = signal.signal(signal.SIGINT, lambda number, frame: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupted.is_set():
        raise KeyboardInterrupt


def _monitor(trt: Any, progress: Progress, interrupted: threading.Event) -> Any:
    phases: dict[str, tuple[int, int]] = {}  # steps done and steps in all, outermost phase first

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            phases[phase] = (0, max(steps, 1))

        def step_complete(self, phase: str, step: int) -> bool:
            if phase in phases:
                phases[phase] = (step + 1, phases[phase][1])
            shown = list(phases)[_OUTER_PHASES:] or list(phases)[-1:]
            done = 0.0
            for finished, steps in map(phases.__getitem__, reversed(shown)):
                done = min((finished + done) / steps, 1.0)
            progress(shown[0] if shown else phase, done)
            return not interrupted.is_set()

        def phase_finish(self, phase: str) -> None:
            phases.pop(phase, None)

    return Monitor()
