from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from benchmarks.loopback import Camera
from support.patch_server import GatedNetwork, running
from support.scenes import detector_on, encode, scene
from uavdet.pipeline.cpu import CpuPipeline


class BatchingPipeline(CpuPipeline):
    """Takes several passes at once, as a GPU does."""

    def __init__(self, network, batch):
        super().__init__(network)
        self.batch = batch

    def run(self, passes):
        return [found for one in passes for found in CpuPipeline.run(self, [one])]


@pytest.fixture
def serve(monkeypatch):
    """Starts a server with the given settings."""
    with ExitStack() as stack:

        def start(manifest=None, batch=1, **settings):
            network = GatedNetwork()
            detector = detector_on(BatchingPipeline(network, batch), monkeypatch, size=320)
            detector.manifest = detector.manifest.model_copy(update=manifest)
            return stack.enter_context(running(detector, network, **settings))

        yield start


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


@pytest.fixture
def camera(tmp_path):
    picture = tmp_path / "scene.jpg"
    picture.write_bytes(encode(scene(640, 360, [(100, 100, 200, 180)])))
    try:
        camera = Camera(picture)
    except FileNotFoundError as error:
        pytest.skip(str(error))
    with camera:
        yield camera
