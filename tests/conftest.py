from pathlib import Path

import pytest
from hypothesis import settings

import uavdet_engines  # noqa: F401  (turns telemetry off before any test loads a runtime)

pytest_plugins = ["support.simulator.plugin"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Real data and reference networks, which are not ours to ship."""
    path = Path(__file__).parents[2] / "shared"
    if not path.is_dir():
        pytest.skip("needs real data in ../shared")
    return path


@pytest.fixture(scope="session")
def frames(shared):
    return sorted((shared / "data/visdrone-val/images").iterdir())


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UAVDET_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
