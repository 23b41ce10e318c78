"""The runner, on stand-ins that have only the real bindings' names and signatures."""

from contextlib import closing, contextmanager

import numpy as np
import pytest

from support.tiny_graph import tiny_graph
from uavdet.artifacts.cache import CacheFile
from uavdet_engines import cuda
from uavdet_engines.errors import EngineError
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork
from uavdet_engines.tensorrt import api as tensorrt_api
from uavdet_engines.tensorrt.build import build_plan
from uavdet_engines.tensorrt.run import TensorRTNetwork


def layout(shape, classes=2):
    rows = shape[1] * shape[2] // 64
    return {"boxes": (shape[0], rows, 4), "scores": (shape[0], rows, classes)}


KERNELS = CacheFile("kernels", "tiny")


@contextmanager
def opened(trt, layout=layout):
    """Two plans, of which the second has two profiles."""
    with closing(TensorRTNetwork(trt.target)) as network:
        for shapes in ([(4, 32, 64, 3)], [(4, 32, 32, 3), (4, 64, 32, 3)]):
            network.load(build_plan(tiny_graph(), trt.target, shapes), layout, KERNELS)
        yield network


def test_steps_of_several_shapes_run_in_any_order_with_only_real_names(each_trt, simulated_gpu):
    gpu, random, reference = simulated_gpu, np.random.default_rng(0), OnnxRuntimeNetwork(tiny_graph())
    steps = []
    with opened(each_trt) as network:
        for shape in [(1, 32, 64, 3), (4, 64, 32, 3), (3, 32, 64, 3), (1, 32, 64, 3)]:
            source = gpu.pinned(shape, np.uint8)
            targets = [gpu.pinned(output, np.float32) for output in network.output_shapes(shape)]
            step = network.bind(shape, source.address, [target.address for target in targets], gpu.stream)
            steps.append((step, source, targets))
        assert network.capturable
        for index in (0, 1, 2, 3, 1, 0, 3, 2):
            step, source, targets = steps[index]
            source.array[:] = random.integers(0, 256, source.array.shape)
            step()
            gpu.synchronize()
            for target, expected in zip(targets, reference.run(source.array), strict=True):
                np.testing.assert_array_equal(target.array, expected)
        assert len({context._.scratch for context in each_trt.contexts}) == 1

        del steps[0]
        assert len(each_trt.contexts) == 3
    assert not each_trt.contexts


def test_the_stand_in_refuses_what_the_bindings_lack(each_trt):
    api = tensorrt_api.load(each_trt.target)
    runtime = api.construct(api.trt.Runtime)
    engine = runtime.deserialize_cuda_engine(build_plan(tiny_graph(), each_trt.target, [(1, 32, 32, 3)]))
    with pytest.raises(AssertionError, match="has no get_binding_shape"):  # TensorRT 8's
        engine.get_binding_shape(0)
    with pytest.raises(AssertionError, match="fits none"):
        engine.get_tensor_profile_shape(0, "images")
    with pytest.raises(AttributeError):
        _ = api.trt.TensorIOMode.IN


@pytest.mark.parametrize("shape", [(5, 32, 64, 3), (1, 64, 64, 3)])
def test_a_shape_outside_the_profiles_is_refused(jetson, shape):
    with opened(jetson) as network, pytest.raises(EngineError, match="not built for"):
        network.output_shapes(shape)


def test_outputs_that_would_overrun_their_buffers_are_refused(jetson, simulated_gpu):
    words = r"scores are .*\(1, 32, 2\), not float32 \(1, 32, 1\)"
    with opened(jetson, lambda shape: layout(shape, classes=1)) as network, pytest.raises(EngineError, match=words):
        network.bind((1, 32, 64, 3), 1, [2, 3], 7)


def test_rtx_keeps_its_kernels_before_any_close_and_survives_another_drivers(rtx, simulated_gpu):
    images = np.zeros((2, 32, 64, 3), np.uint8)
    with opened(rtx) as first:
        cuda.run_network(simulated_gpu, first, images)
        with opened(rtx) as second:
            cuda.run_network(simulated_gpu, second, images)
    assert rtx.compiled == [images.shape]
    KERNELS.save(b"another driver's")
    with opened(rtx) as third:
        cuda.run_network(simulated_gpu, third, images)
    assert rtx.compiled == [images.shape] * 2
