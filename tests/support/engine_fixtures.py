"""Fixtures that tests/engines and tests/export share."""

import functools
import json
import os
import shutil
import sys
from importlib.util import find_spec

import pytest

from support import simulator as simulation
from support import tensorrt_surface
from support.tensorrt_stand_in import StandIn
from support.tiny_graph import tiny_graph
from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError
from uavdet_engines.tensorrt import api as tensorrt_api

ORIN, RTX_4090 = cuda.GpuInfo("Orin", (8, 7)), cuda.GpuInfo("GeForce RTX 4090", (8, 9))
WHEELS = sorted(tensorrt_surface.FOLDER.glob("*/")) or [None]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UAVDET_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def tiny(tmp_path):
    path = tmp_path / "tiny.onnx"
    path.write_bytes(tiny_graph())
    return path


@pytest.fixture(scope="session")
def needs_rtx():
    if not find_spec("tensorrt_rtx"):
        pytest.skip("needs TensorRT for RTX")


@pytest.fixture
def gpu():
    try:
        return cuda.describe()
    except UnavailableError as error:
        pytest.skip(f"needs a GPU: {error}")


@pytest.fixture
def no_gpu(monkeypatch):
    def describe():
        raise UnavailableError("No usable NVIDIA GPU.")

    monkeypatch.setattr(cuda, "describe", describe)


@pytest.fixture(scope="session")
def rtx_surface(needs_rtx):
    return tensorrt_surface.read_rtx()


@pytest.fixture(scope="session", params=["rtx", *WHEELS], ids=lambda wheel: getattr(wheel, "name", wheel or "standard"))
def surface(request, tmp_path_factory):
    if request.param == "rtx":
        return request.getfixturevalue("rtx_surface")
    if request.param is None or not shutil.which("cc"):
        pytest.skip(f"needs cc, and TensorRT's bindings in {tensorrt_surface.FOLDER}")
    return tensorrt_surface.read_standard(request.param, tmp_path_factory.mktemp("libraries"))


@pytest.fixture
def stand_in(simulator, monkeypatch):
    """Makes a stand-in the one TensorRT that is installed."""

    def install(surface, target):
        module = StandIn(target.replace("-", "_"), surface, RTX_4090 if target == "tensorrt-rtx" else ORIN)
        module.target = target
        for name in ("tensorrt", "tensorrt_rtx"):
            monkeypatch.setitem(sys.modules, name, module if name == module.__name__ else None)
        monkeypatch.setattr(tensorrt_api, "load", functools.cache(real_load))
        monkeypatch.setattr(cuda, "describe", lambda: module.gpu)
        return module

    real_load = tensorrt_api.load.__wrapped__
    return install


@pytest.fixture
def each_trt(surface, stand_in):
    """A stand-in for each version of the real bindings."""
    return stand_in(surface, "tensorrt-rtx" if "IRuntimeCache" in surface["classes"] else "tensorrt")


@pytest.fixture
def rtx(rtx_surface, stand_in):
    return stand_in(rtx_surface, "tensorrt-rtx")


@pytest.fixture
def jetson(rtx_surface, stand_in):
    """Standard TensorRT on an Orin, for tests that are not about its names."""
    return stand_in(rtx_surface | {"version": "10.3.0"}, "tensorrt")


@pytest.fixture
def as_jetson(rtx_surface, tmp_path, cache):
    """Environment variables that make a new process a simulated Jetson."""
    if not simulation.is_installed():
        pytest.skip(simulation.MISSING)
    (tmp_path / "tensorrt.json").write_text(json.dumps(rtx_surface | {"version": "10.3.0"}))
    folders = [simulation.SOURCES / "site", simulation.SOURCES.parents[1], *filter(None, [os.getenv("PYTHONPATH")])]
    return {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "SIMULATED_JETSON": str(tmp_path / "tensorrt.json"),
        "UAVDET_CACHE_DIR": str(cache),
    }
