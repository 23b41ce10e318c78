"""The engine cache, on stand-ins."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.damage import erased_pages
from support.tiny_graph import tiny_graph
from uavdet import Detector
from uavdet.artifacts.parity import made_up_frame
from uavdet.backends.model_source import ModelSource
from uavdet.backends.tensorrt.build import batch_for, sizes_for
from uavdet.backends.tensorrt.cache import cached_engines
from uavdet.errors import ModelError
from uavdet.geometry import Framing, Size
from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError

# Dies by SIGKILL at the given call, in its second engine.
DOOMED = """
import os, signal, sys
from uavdet import Detector
from uavdet.backends.tensorrt import build

owner = os if sys.argv[2] == "fsync" else build.tqdm
call = getattr(owner, sys.argv[2])

def die_in_the_second(*arguments):
    if len(sys.modules["tensorrt"].builds) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return call(*arguments)

setattr(owner, sys.argv[2], die_in_the_second)
Detector(sys.argv[1])
"""


def engine_of(model, size=(64, 64), precision="fp16"):
    [engine] = cached_engines(ModelSource(model), Framing.of(size, 32), precision)
    return engine


def test_a_detector_builds_once_and_says_so(jetson, tiny, capsys):
    for said in (True, False):
        with Detector(tiny) as detector:
            assert (detector.backend, detector.precision) == ("tensorrt", "fp16")
            assert len(detector(made_up_frame(Size(90, 160), 0))) > 0
        output = capsys.readouterr()
        assert ("Building an fp16 engine of tiny" in output.err) == said and not output.out
    assert len(jetson.builds) == len(detector.framing.fixed) == 2


CHANGES = {
    "weights": lambda trt, model: model.write_bytes(tiny_graph(seed=1)) and {},
    "TensorRT": lambda trt, model: setattr(trt, "__version__", "10.16.1"),
    "GPU": lambda trt, model: setattr(trt, "gpu", cuda.GpuInfo("Thor", (11, 0))),
    "size": lambda trt, model: {"size": (96, 64)},
    "precision": lambda trt, model: {"precision": "fp32"},
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_gets_a_new_engine(jetson, tiny, change):
    first = engine_of(tiny)
    second = engine_of(tiny, **(CHANGES[change](jetson, tiny) or {}))
    second.check()
    assert len(jetson.builds) == 2 and first.path != second.path


def test_no_erased_page_reaches_tensorrt(jetson, tiny, cache):
    first = engine_of(tiny)
    [timings] = cache.glob("timings/*")
    for count, _ in enumerate(erased_pages(first.path), 2):
        timings.write_bytes(timings.read_bytes()[:-1] + b"\0")
        assert engine_of(tiny) == first
        assert len(jetson.builds) == count and jetson.builds[-1].timings == b""
    assert count > 4


def test_an_engine_that_fails_its_check_is_not_kept(jetson, tiny, cache):
    jetson.spoil = lambda outputs: outputs | {"boxes": outputs["boxes"] * float("nan")}
    with pytest.raises(ModelError, match="NaN"):
        Detector(tiny)  # and does not move on to another backend
    assert [path.name for path in cache.glob("engines/*")] in ([], ["build.lock"])


def test_callers_at_once_share_one_build(jetson, tiny):
    with ThreadPoolExecutor(3) as pool:  # each takes the lock through a file descriptor of its own, as processes do
        paths = {engine.path for engine in pool.map(engine_of, [tiny] * 3)}
    assert len(paths) == len(jetson.builds) == 1


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["update", "fsync"], ids=["building", "writing"])
def test_a_killed_build_keeps_the_finished_sizes_and_no_lock(as_jetson, jetson, tiny, moment):
    killed = subprocess.run(
        [sys.executable, "-c", DOOMED, tiny, moment], env=os.environ | as_jetson, capture_output=True
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    with Detector(tiny) as detector:
        assert len(jetson.builds) == len(detector.framing.fixed) - 1


def test_a_build_asks_systemd_for_time_at_each_step(jetson, tiny, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")  # a free abstract address
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + systemd.getsockname()[1:].decode())
        engine_of(tiny)
        for _ in range(2):
            assert systemd.recv(200, socket.MSG_DONTWAIT).startswith(b"EXTEND_TIMEOUT_USEC=900000000\n")


def test_a_released_graph_that_takes_the_shape_of_its_input_builds(jetson, tiny):
    model = onnx.load(tiny)
    model.graph.node.insert(0, onnx.helper.make_node("Shape", ["images"], ["sides"]))
    onnx.save(model, tiny)
    engine_of(tiny)
    assert len(jetson.builds) == 1


def test_a_gpu_that_no_installed_tensorrt_runs_on_is_unavailable(rtx, tiny):
    rtx.gpu = cuda.GpuInfo("H100", (9, 0))
    with pytest.raises(UnavailableError, match="pip install"):
        engine_of(tiny)


@given(st.integers(64, 2048), st.sampled_from([32, 64]), st.integers(16, 8000), st.integers(16, 8000))
def test_default_sizes_never_shrink_an_image_more_than_the_cpu_would(side, multiple, width, height):
    free = Framing.of(side, multiple)
    fixed = Framing(free.limit, multiple, sizes_for(free))
    assert fixed.place(Size(width, height)).resized == free.place(Size(width, height)).resized


def test_default_sizes_and_batch():
    assert sizes_for(Framing.of(640, 32)) == ((640, 384), (640, 512), (640, 640), (512, 640))
    assert [batch_for([Size(side, side)]) for side in (640, 1280, 4096)] == [8, 2, 1]
