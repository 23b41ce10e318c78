"""The builder: on real TensorRT for RTX, which needs no GPU, and on stand-ins for what does."""

import signal
import sys

import pytest

from support.tiny_graph import tiny_graph
from uavdet.artifacts.cache import CacheFile
from uavdet_engines import cuda
from uavdet_engines.errors import EngineError, UnavailableError
from uavdet_engines.tensorrt import api as tensorrt_api
from uavdet_engines.tensorrt.build import build_plan

SHAPES = [(4, 64, 96, 3), (4, 96, 64, 3)]


def test_each_size_adds_to_a_real_plan_and_progress_is_reported(needs_rtx):
    reports = []
    both = build_plan(tiny_graph(), "tensorrt-rtx", SHAPES, progress=lambda *report: reports.append(report))
    assert len(both) > len(build_plan(tiny_graph(), "tensorrt-rtx", SHAPES[:1], turing=True)) > 0
    shares = [done for phase, done in reports if phase == "Computing profile costs"]  # the long one
    assert 0 < shares[0] < 0.2 and 0.8 < max(shares) <= 1


@pytest.mark.parametrize(
    ("graph", "shape", "words"),
    [
        (b"not a graph", SHAPES[0], "could not read the ONNX graph: .*parse"),
        (tiny_graph().replace(b"Sigmoid", b"Sigmund"), SHAPES[0], "could not read the ONNX graph: .*Sigmund"),
        (tiny_graph(), (1, 64, 64, 4), "could not build the engine: .*Dimension mismatch"),
    ],
    ids=["bytes", "operator", "shape"],
)
def test_a_real_failure_carries_tensorrts_reason(needs_rtx, graph, shape, words):
    with pytest.raises(EngineError, match=words):
        build_plan(graph, "tensorrt-rtx", [shape])


def test_ctrl_c_stops_a_real_build(needs_rtx):
    calls = []

    def interrupt(phase, done):
        calls.append(done)
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            build_plan(tiny_graph(), "tensorrt-rtx", SHAPES, progress=interrupt)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(calls) < 10
    with pytest.raises(EngineError, match="Dimension mismatch"):  # the cancelled build's words are not left behind
        build_plan(tiny_graph(), "tensorrt-rtx", [(1, 64, 64, 4)])


def test_builder_uses_only_real_names(each_trt):
    build_plan(tiny_graph(), each_trt.target, SHAPES, turing=True, timings=CacheFile("timings", 0))
    [build] = each_trt.builds
    assert build.profiles == [[(1, *shape[1:]), (1, *shape[1:]), shape] for shape in SHAPES]
    assert build.flags == ({"REQUIRE_USER_ALLOCATION", "SM75"} if each_trt.target == "tensorrt-rtx" else set())
    with pytest.raises(EngineError, match="not a graph"):
        build_plan(b"", each_trt.target, SHAPES)


def test_timings_are_reused_but_not_another_devices(jetson):
    for name in ("Orin", "Orin", "Thor"):
        jetson.gpu = cuda.GpuInfo(name, (8, 7))
        build_plan(tiny_graph(), "tensorrt", SHAPES, timings=CacheFile("timings", 0))
    assert [build.timings for build in jetson.builds] == [b"", b"timed on Orin", b""]


def test_a_missing_or_old_tensorrt_gets_the_install_line(jetson, monkeypatch):
    jetson.__version__ = "8.6.2"
    with pytest.raises(UnavailableError, match=r"8.6.2 is older than 10.3.*pip install"):
        tensorrt_api.load("tensorrt")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(UnavailableError, match=r"not installed.*pip install.*Jetson"):
        tensorrt_api.load("tensorrt")


@pytest.mark.parametrize("capability", [(8, 7), (9, 0), (6, 1)])
def test_rtx_is_not_chosen_for_a_gpu_that_it_refuses(rtx, capability):
    assert tensorrt_api.choose((8, 9)) == "tensorrt-rtx"
    with pytest.raises(UnavailableError, match="{}.{}".format(*capability)):
        tensorrt_api.choose(capability)
