"""What only hardware can show: that TensorRT and ONNX Runtime run, and stay right inside CUDA graphs."""

from contextlib import closing

import numpy as np
import pytest

from support.scenes import share_found
from uavdet import Detector
from uavdet.backends.model_source import ModelSource
from uavdet.backends.tensorrt.cache import cached_engines
from uavdet.backends.tensorrt.file import open_engines
from uavdet.commands import doctor_checks, main
from uavdet.geometry import Framing, Size
from uavdet_engines import cuda, onnxruntime_cuda
from uavdet_engines.errors import UnavailableError
from uavdet_engines.tensorrt import api as tensorrt_api

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(3600)]


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """One for all these tests, as each build takes minutes."""
    monkeypatch.setenv("UAVDET_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "gpu-cache"))


def skip_without(backend, gpu):
    try:
        tensorrt_api.choose(gpu.capability) if backend == "tensorrt" else onnxruntime_cuda.require_provider()
    except UnavailableError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime-cuda"])
def test_boxes_match_the_cpus_as_shapes_and_batches_alternate(gpu, cache, backend):
    skip_without(backend, gpu)
    frames = [doctor_checks.frame(Size(*size)) for size in [(1280, 720), (1280, 1024), (1024, 1280)]]
    cases = [(frame, tile) for frame in frames for tile in ("off", 640)]
    with (
        Detector("fa-n", backend=backend) as detector,
        Detector("fa-n", backend="onnxruntime", precision="fp32") as cpu,
    ):
        expected = [cpu(frame, tile=tile, conf=0.1) for frame, tile in cases]
        for (frame, tile), truth in zip(cases * 2, expected * 2, strict=True):
            assert share_found(truth, detector(frame, tile=tile, conf=0.1), min_score=0.2, min_iou=0.5) >= 0.95


def test_graphs_of_several_shapes_share_scratch_memory_in_any_order(gpu, cache):
    skip_without("tensorrt", gpu)
    engines = cached_engines(ModelSource("fa-n"), Framing.of(640, 32), "fp16")
    with closing(cuda.Gpu()) as device, closing(open_engines(engines)) as network:
        probes = [probe for engine in engines for probe in engine.record.probes]
        graphs = [record(device, network, probe, batch) for probe in probes for batch in (1, 4)]
        for index in np.random.default_rng(0).permutation(3 * len(graphs)):
            graphs[index % len(graphs)]()
        graphs.clear()


def record(device, network, probe, batch):
    images, shapes = probe.images(batch), list(probe.shapes(batch).values())
    source, targets = device.allocate(images.nbytes), [device.allocate(4 * int(np.prod(shape))) for shape in shapes]
    step = network.bind(images.shape, source.address, [target.address for target in targets], device.stream)
    step()  # on a blank input, so that only the replay can give the right outputs
    device.synchronize()
    assert network.capturable
    replay = device.capture(step)

    def check(step=step):  # holds the step, and with it the context that the graph runs in
        device.upload(images, source.address)
        replay()
        outputs = [device.download(t.address, shape, np.float32) for t, shape in zip(targets, shapes, strict=True)]
        probe.compare(outputs, "fp16", "The replayed graph")

    return check


def test_doctor_finds_this_gpu_ready(gpu, cache, capsys):
    assert main(["doctor"]) == 0, capsys.readouterr().out
    assert gpu.name in capsys.readouterr().out
