"""A stand-in for TensorRT that computes on the CPU, as work on the simulated driver's streams.

It is no run on TensorRT or a GPU. Every name, call and argument type is checked against real bindings (see
tensorrt_surface.py), and it holds callers to the order that TensorRT's headers ask for.
"""

import base64
import json
from enum import Enum
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from weakref import WeakSet, ref

import numpy as np
import onnx

from support.simulator import launch_on_stream, view
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork

PLAIN_TYPES = {"int": int, "SupportsInt": int, "bool": bool, "str": str, "tuple": tuple, "list": list, "Dims": tuple}
PLAIN_TYPES |= {"buffer": bytes, "Buffer": bytes}
TENSORS = ("images", "scores", "boxes")  # TensorRT promises no order


class Constant(Enum):
    def __int__(self):
        return self.value


def enumeration(name, members):
    return Constant(name, {key: member["value"] for key, member in members.items() if "value" in member})


def fits(parameters, arguments):
    if not sum(" = " not in parameter for parameter in parameters) <= len(arguments) <= len(parameters):
        return False
    kinds = [parameter.split(": ")[1].split(" = ")[0].replace("::", ".").split(".")[-1] for parameter in parameters]
    return all(
        isinstance(argument, PLAIN_TYPES[kind])
        if kind in PLAIN_TYPES
        else kind in [base.__name__ for base in type(argument).__mro__]
        for kind, argument in zip(kinds, arguments, strict=False)
    )


def checked(members, name, function):
    def call(*arguments):
        overloads = members[name]["overloads"]
        assert any(fits(overload, arguments) for overload in overloads), f"{name}{arguments} fits none of {overloads}"
        return function(*arguments)

    return call


class Bound:
    """Has only the public names of the real class that it is named after. Its own state is in `_`."""

    def __init__(self, module, **state):
        object.__setattr__(self, "_", SimpleNamespace(module=module, **state))
        object.__setattr__(self, "_real", module.surface["classes"][type(self).__name__])

    def __getattribute__(self, name):
        if name.startswith("_"):
            return object.__getattribute__(self, name)
        assert name in self._real, f"the real {type(self).__name__} has no {name}"
        value = object.__getattribute__(self, name)
        return checked(self._real, name, value) if "overloads" in self._real[name] else value

    def __setattr__(self, name, value):
        assert self._real.get(name, {}).get("writable"), f"the real {type(self).__name__} cannot set {name}"
        object.__setattr__(self, name, value)


class IOptimizationProfile(Bound):
    def set_shape(self, name, least, best, most):
        assert name == "images"
        self._.shapes = [least, best, most]


class ITimingCache(Bound):
    def serialize(self):
        return b"timed on " + self._.module.gpu.name.encode()


class IBuilderConfig(Bound):
    def set_flag(self, flag):
        self._.flags.add(flag.name)

    def clear_flag(self, flag):
        self._.flags.discard(flag.name)

    def add_optimization_profile(self, profile):
        self._.profiles.append(profile._.shapes)
        return len(self._.profiles) - 1

    def set_compute_capability(self, capability, index):
        self._.flags.add(capability.name)
        return index < self.num_compute_capabilities

    def create_timing_cache(self, saved):
        return ITimingCache(self._.module, saved=saved)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._.timings = cache._.saved
        return ignore_mismatch or cache._.saved in (b"", cache.serialize())


class INetworkDefinition(Bound):
    num_inputs = 1

    def get_input(self, index):
        return ITensor(self._.module)


class ITensor(Bound):
    name = "images"


class OnnxParser(Bound):
    num_errors = 1

    def parse(self, graph):
        self._.network._.graph = graph
        if b"uavdet" not in graph:
            return False
        nodes = onnx.load_from_string(graph).graph.node
        assert {node.op_type for node in nodes if "images" in node.input} == {"Cast"}, "uint8 may feed only a Cast"
        return True

    def get_error(self, index):
        return "not a graph"


class Builder(Bound):
    def create_network(self, flags):
        assert flags == 1 << int(self._.module.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        return INetworkDefinition(self._.module)

    def create_builder_config(self):
        return IBuilderConfig(self._.module, flags={"TF32"}, profiles=[])

    def create_optimization_profile(self):
        return IOptimizationProfile(self._.module)

    def build_serialized_network(self, network, config):
        self._.module.builds.append(config._)
        config.progress_monitor.phase_start("Building", None, 2)
        if not all(config.progress_monitor.step_complete("Building", step) for step in range(2)):
            return None
        config.progress_monitor.phase_finish("Building")
        plan = {"profiles": config._.profiles, "graph": base64.b64encode(network._.graph).decode()}
        return json.dumps(plan).encode()


class Runtime(Bound):
    def deserialize_cuda_engine(self, plan):
        module = self._.module
        if module.load_fault:
            self._.logger.log(module.ILogger.Severity.ERROR, module.load_fault)
            return None
        plan = json.loads(plan)
        network = module.network(base64.b64decode(plan["graph"]))
        return ICudaEngine(module, profiles=plan["profiles"], network=network, blank_outputs={})


class ICudaEngine(Bound):
    num_io_tensors, device_memory_size_v2 = len(TENSORS), 1024
    num_optimization_profiles = property(lambda self: len(self._.profiles))

    def get_tensor_name(self, index):
        return TENSORS[index]

    def get_tensor_mode(self, name):
        return self._.module.TensorIOMode["INPUT" if name == "images" else "OUTPUT"]

    def get_tensor_dtype(self, name):
        return self._.module.DataType["UINT8" if name == "images" else "FLOAT"]

    def get_tensor_profile_shape(self, name, index):
        return self._.profiles[index]

    def create_runtime_config(self):
        return IRuntimeConfig(self._.module)

    def create_execution_context(self, setting):
        config = setting if isinstance(setting, IRuntimeConfig) else None
        assert (config._.strategy if config else setting).name == "USER_MANAGED"
        context = IExecutionContext(self._.module, engine=self, config=config, profile=0, addresses={}, ran=False)
        self._.module.contexts.add(context)
        return context


class IRuntimeConfig(Bound):
    def set_execution_context_allocation_strategy(self, strategy):
        self._.strategy = strategy

    def create_runtime_cache(self):
        return IRuntimeCache(self._.module, shapes=set())

    def set_runtime_cache(self, cache):
        self._.cache = cache
        return True


class IRuntimeCache(Bound):
    def serialize(self):
        return "\n".join(sorted(self._.shapes)).encode()

    def deserialize(self, saved):
        self._.shapes = set(saved.decode().splitlines()) if saved.startswith(b"(") else set()
        return bool(self._.shapes)


class IExecutionContext(Bound):
    def _change(self, **state):
        assert not self._.ran, "a captured graph would be left with stale state"
        vars(self._).update(state)
        return True

    def _run(self, images):
        return dict(zip(("boxes", "scores"), self._.engine._.network.run(images), strict=True))

    def set_optimization_profile_async(self, index, stream):
        return self._change(profile=index, stream=stream, shape=None)

    def set_input_shape(self, name, shape):
        least, _, most = self._.engine._.profiles[self._.profile]
        return all(np.less_equal(least, shape) & np.less_equal(shape, most)) and self._change(shape=shape)

    def set_device_memory(self, address, size):
        assert size >= self._.engine.device_memory_size_v2
        self._change(scratch=address)

    def set_tensor_address(self, name, address):
        return name in TENSORS and self._change(addresses=self._.addresses | {name: address})

    def get_tensor_shape(self, name):
        batch, *image = self._.shape
        blank = self._.engine._.blank_outputs
        if tuple(image) not in blank:
            blank[tuple(image)] = self._run(np.zeros((1, *image), np.uint8))
        return batch, *blank[tuple(image)][name].shape[1:]

    def is_stream_capturable(self, stream):
        return self._.config.dynamic_shapes_kernel_specialization_strategy.name == "EAGER"

    def execute_async_v3(self, stream):
        state, module = self._, self._.module
        assert stream == state.stream and state.scratch
        state.ran = True
        if state.config and str(state.shape) not in state.config._.cache._.shapes:
            state.config._.cache._.shapes.add(str(state.shape))
            module.compiled.append(state.shape)
        alive = ref(self)  # a graph that outlives its context fails
        return launch_on_stream(stream, lambda: alive()._compute())

    def _compute(self):
        state = self._
        outputs = self._run(view(state.addresses["images"], state.shape, np.uint8))
        for name, output in state.module.spoil(outputs).items():
            view(state.addresses[name], output.shape, np.float32)[:] = output


class StandIn(ModuleType):
    """Tests read `builds`, `contexts` and `compiled`, and set `gpu`, `load_fault`, `spoil` and `network`."""

    def __init__(self, name, surface, gpu):
        super().__init__(name)
        self.__spec__, self.__version__ = ModuleSpec(name, None), surface["version"]
        self.surface, self.gpu, self.load_fault, self.spoil = surface, gpu, None, lambda outputs: outputs
        self.builds, self.compiled, self.contexts = [], [], WeakSet()
        self.network = OnnxRuntimeNetwork
        classes = surface["classes"]
        for kind, members in classes.items():
            if any("value" in member for member in members.values()):
                setattr(self, kind, enumeration(kind, members))
        severity = enumeration("Severity", classes["ILogger"]["Severity"]["members"])
        self.ILogger, self.IProgressMonitor = (
            type("ILogger", (), {"Severity": severity}),
            type("IProgressMonitor", (), {}),
        )
        self.Builder = checked(classes["Builder"], "__init__", lambda logger: Builder(self))
        self.Runtime = checked(classes["Runtime"], "__init__", lambda logger: Runtime(self, logger=logger))
        self.OnnxParser = checked(
            classes["OnnxParser"], "__init__", lambda network, _: OnnxParser(self, network=network)
        )
