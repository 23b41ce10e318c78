from contextlib import closing

import pytest

from support.scenes import PatchNetwork, detector_on
from uavdet.pipeline.cpu import CpuPipeline
from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError


@pytest.fixture
def patches(monkeypatch):
    return detector_on(CpuPipeline(PatchNetwork()), monkeypatch)


@pytest.fixture(scope="session")
def needs_gpu():
    try:
        cuda.describe()
    except UnavailableError as error:
        pytest.skip(f"needs a GPU: {error}")


@pytest.fixture(scope="module", params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def any_gpu(request):
    request.getfixturevalue("needs_gpu" if request.param == "gpu" else "simulator")
    with closing(cuda.Gpu()) as gpu:
        yield gpu
