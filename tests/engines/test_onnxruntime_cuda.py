import numpy as np
import onnxruntime
import pytest

from support.tiny_graph import tiny_graph
from uavdet_engines import onnxruntime_cuda
from uavdet_engines.errors import EngineError, UnavailableError
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork
from uavdet_engines.onnxruntime_cuda import OnnxRuntimeCudaNetwork


@pytest.fixture
def sessions(monkeypatch):
    """The providers that each session was asked for. All get the CPU, as they do when CUDA's libraries are missing."""
    asked, session = [], onnxruntime.InferenceSession

    def on_cpu(graph, options, providers, **keywords):
        asked.append(providers)
        return session(graph, options, ["CPUExecutionProvider"], **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", on_cpu)
    return asked


def test_a_missing_provider_gets_the_install_line(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(UnavailableError, match=r"no CUDA provider.*pip install .onnxruntime-gpu"):
        OnnxRuntimeCudaNetwork(tiny_graph())


def test_a_provider_that_fails_to_load_never_becomes_the_cpu(sessions, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(UnavailableError, match=r"does not load.*pip install .onnxruntime-gpu"):
        OnnxRuntimeCudaNetwork(tiny_graph())


def test_binding_by_address_on_the_cpu_provider(sessions, monkeypatch):
    monkeypatch.setattr(onnxruntime_cuda, "PROVIDER", "CPUExecutionProvider")
    monkeypatch.setattr(onnxruntime_cuda, "DEVICE", "cpu")
    network = OnnxRuntimeCudaNetwork(tiny_graph())
    batches = [np.random.default_rng(0).integers(0, 256, shape, np.uint8) for shape in [(3, 32, 64, 3), (1, 64, 64, 3)]]
    results = [[np.empty(shape, np.float32) for shape in network.output_shapes(images.shape)] for images in batches]
    for images, outputs in zip(batches, results, strict=True):
        network.bind(images.shape, images.ctypes.data, [output.ctypes.data for output in outputs], 1234)()
    assert [settings.get("user_compute_stream") for [(_, settings)] in sessions] == [None, "1234"]
    for images, outputs in zip(batches, results, strict=True):
        for output, expected in zip(outputs, OnnxRuntimeNetwork(tiny_graph()).run(images), strict=True):
            np.testing.assert_allclose(output, expected, atol=1e-5)
    with pytest.raises(EngineError, match="failed on CUDA"):
        network.output_shapes((1, 32, 32, 4))
