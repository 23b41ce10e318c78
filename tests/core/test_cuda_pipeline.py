"""The CUDA pipeline's own logic, on the simulated driver. test_gpu.py runs it on a GPU."""

import sys
import threading

import numpy as np
import pytest

from support.scenes import PatchNetwork, detector_on, encode, scene
from support.simulator import launch_on_stream, view
from uavdet.errors import ModelError
from uavdet.options import Options
from uavdet.pipeline.cuda import launches, pipeline
from uavdet.pipeline.cuda.pipeline import CudaPipeline
from uavdet_engines import cuda
from uavdet_engines.errors import EngineError


class HostBoundNetwork:
    """A host network in the place of a device network."""

    capturable = True

    def __init__(self, network):
        self._network = network

    def output_shapes(self, shape):
        return [output.shape for output in self._network.run(np.zeros(shape, np.uint8))]

    def bind(self, shape, source, targets, stream):
        def run():
            for target, output in zip(targets, self._network.run(view(source, shape, np.uint8)), strict=True):
                view(target, output.shape, np.float32)[:] = output

        return lambda: launch_on_stream(stream, run)

    def close(self):
        pass


@pytest.fixture
def network(simulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.nvimgcodec", None)
    return PatchNetwork()


@pytest.fixture
def on_gpu(network, patches, monkeypatch):
    with detector_on(CudaPipeline(lambda: HostBoundNetwork(network), 8), monkeypatch) as detector:
        yield detector


def test_tiles_give_the_cpus_boxes(on_gpu, patches):
    image = scene(2600, 1500, [(100, 100, 160, 150), (700, 600, 1900, 900), (2500, 1400, 2600, 1500)])
    expected, found = patches(image), on_gpu(encode(image, "PNG"))
    assert len(found) == 3
    assert np.allclose(found.boxes, expected.boxes, atol=2)


def test_waiting_jobs_share_a_batch_and_keep_their_own_results(on_gpu, network):
    boxes = [(20 * index, 10, 20 * index + 30, 50) for index in range(5)]
    jobs = [on_gpu.prepare(scene(640, 360, [box]), Options()) for box in boxes]
    portrait = on_gpu.prepare(scene(360, 640, boxes[:1]), Options())
    on_gpu.advance([jobs[0], portrait, *jobs[1:]])
    assert network.shapes[-1] == (4, 384, 640, 3)
    assert [tuple(job.result().boxes[0]) for job in jobs[:4]] == boxes[:4]
    assert (jobs[4].remaining, portrait.remaining) == (1, 1)


def test_a_large_still_shares_each_batch(on_gpu):
    still = on_gpu.prepare(scene(4000, 2250, []), Options())
    frames = [on_gpu.prepare(scene(640, 360, []), Options()) for _ in range(3)]
    on_gpu.advance([still, *frames])
    assert still.remaining
    assert not any(frame.remaining for frame in frames)


def test_more_shapes_than_are_kept(on_gpu, monkeypatch):
    monkeypatch.setattr(pipeline, "KEPT_SHAPES", 2)
    for height in (100, 200, 300, 100):
        assert on_gpu(scene(640, height, [(5, 5, 50, 60)])).boxes.tolist() == [[5, 5, 50, 60]]


def test_closing_ends_the_thread_and_later_calls_fail(on_gpu):
    before = threading.active_count()
    on_gpu.close()
    assert threading.active_count() == before - 1
    with pytest.raises(EngineError, match="closed"):
        on_gpu(scene(64, 64, []))


@pytest.mark.parametrize(("right", "wrong", "name"), [("scale / 2", "0.5f", "resize"), ("> key", "< key", "NMS")])
def test_a_wrong_kernel_is_refused_at_start_up(network, monkeypatch, right, wrong, name):
    source = launches.kernel_source().replace(right, wrong)
    monkeypatch.setattr(launches, "kernel_source", lambda: source)
    with pytest.raises(EngineError, match=f"{name} kernel is wrong"):
        CudaPipeline(lambda: HostBoundNetwork(network), 1)


def test_a_network_that_fails_its_check_is_refused(network):
    def verify(run):
        raise ModelError(f"{len(run(np.zeros((1, 32, 32, 3), np.uint8)))} outputs, both wrong")

    with pytest.raises(ModelError, match="2 outputs"):
        CudaPipeline(lambda: HostBoundNetwork(network), 1, [verify])


def test_a_kernel_whose_parameters_differ_from_its_launch_is_caught(network, simulator, monkeypatch):
    monkeypatch.setitem(launches.SIGNATURES, "render", launches.SIGNATURES["render"].replace("qq", "ii"))
    with pytest.raises(EngineError, match="cuLaunchKernel"):
        CudaPipeline(lambda: HostBoundNetwork(network), 1)
    assert b"cuLaunchKernel" in simulator.simulator_faults()


def test_a_second_user_of_the_context_outlives_the_first(simulated_gpu):
    cuda.Gpu().close()
    buffer = simulated_gpu.allocate(4)
    assert not simulated_gpu.download(buffer.address, (4,), np.uint8).any()
