"""The engine cache, on stand-ins."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.tiny_graph import tiny_graph
from uavdet import Detector
from uavdet.artifacts.parity import made_up_frame
from uavdet.backends.model_source import ModelSource
from uavdet.backends.tensorrt.build import batch_for, sizes_for
from uavdet.backends.tensorrt.cache import cached_engine
from uavdet.backends.tensorrt.file import EngineFile, record_path
from uavdet.errors import ModelError
from uavdet.geometry import Framing, Size
from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError

# Builds with real TensorRT for RTX, and dies by SIGKILL at the given call.
DOOMED = """
import os, signal, sys
from uavdet.backends.tensorrt import build as engine_build
from uavdet.backends.tensorrt import cache as engine_cache
from uavdet.backends.tensorrt import file as engine_file
from uavdet.backends import model_source
from uavdet import geometry
from uavdet_engines import cuda
cuda.describe = lambda: cuda.GpuInfo("GeForce RTX 4090", (8, 9))
engine_file.EngineFile.try_on_gpu = lambda self: None
die = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
if sys.argv[2] == "building":
    engine_build.tqdm.update = die
else:
    syncs = iter([os.fsync] * int(sys.argv[2]) + [die])
    os.fsync = lambda file: next(syncs)(file)
engine_cache.cached_engine(model_source.ModelSource(sys.argv[1]), geometry.Framing.of((64, 64), 32), "fp16")
"""


def engine_of(model, size=(64, 64), precision="fp16"):
    return cached_engine(ModelSource(model), Framing.of(size, 32), precision)


def test_a_detector_builds_once_and_says_so(jetson, tiny, capsys):
    for said in (True, False):
        with Detector(tiny) as detector:
            assert (detector.backend, detector.precision) == ("tensorrt", "fp16")
            assert len(detector(made_up_frame(Size(90, 160), 0))) > 0
        output = capsys.readouterr()
        assert ("Building an fp16 engine of tiny" in output.err) == said and not output.out
    assert len(jetson.builds) == 1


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


@pytest.mark.parametrize("file", [lambda path: path, record_path], ids=["plan", "record"])
def test_a_damaged_engine_is_rebuilt(jetson, tiny, file):
    first = engine_of(tiny)
    file(first.path).write_bytes(b"")
    engine_of(tiny)
    assert EngineFile.read(first.path) == first and len(jetson.builds) == 2


def test_an_engine_that_fails_its_check_is_not_kept(jetson, tiny, cache):
    jetson.spoil = lambda outputs: outputs | {"boxes": outputs["boxes"] * float("nan")}
    with pytest.raises(ModelError, match="NaN"):
        Detector(tiny)  # and does not move on to another backend
    assert not list(cache.rglob("*.engine*"))


def test_callers_at_once_share_one_build(jetson, tiny):
    with ThreadPoolExecutor(3) as pool:  # each takes the lock through a file descriptor of its own, as processes do
        paths = {engine.path for engine in pool.map(engine_of, [tiny] * 3)}
    assert len(paths) == len(jetson.builds) == 1


@pytest.mark.parametrize("moment", ["building", "0", "1"])
def test_a_killed_build_leaves_nothing_that_loads_and_no_lock(rtx, tiny, cache, moment):
    killed = subprocess.run([sys.executable, "-c", DOOMED, tiny, moment], env=os.environ, capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    left = list(cache.rglob("*.engine"))
    assert len(left) == (moment == "1")
    for path in left:
        with pytest.raises(ModelError, match="has no"):
            EngineFile.read(path)
    assert [engine_of(tiny).path] == list(cache.rglob("*.engine")) and len(rtx.builds) == 1


def test_a_cache_that_cannot_be_made_names_the_setting(jetson, tiny, monkeypatch):
    monkeypatch.setenv("UAVDET_CACHE_DIR", str(tiny))
    with pytest.raises(ModelError, match="Set UAVDET_CACHE_DIR"):
        engine_of(tiny)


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
