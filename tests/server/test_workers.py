import threading

import pytest

from support.scenes import PatchNetwork, detector_on, scene
from uavdet import Options
from uavdet.pipeline.cpu import CpuPipeline
from uavdet_server.scheduling.lanes import Lane
from uavdet_server.scheduling.scheduler import Scheduler

PICTURES = [scene(320, 192, [(20 + 60 * box, 20, 60 + 60 * box, 60) for box in range(count)]) for count in (1, 2, 3, 4)]


class PairedPipeline(CpuPipeline):
    """A pass ends only once a second one is under way."""

    batch = 2
    workers = 2

    def __init__(self):
        super().__init__(PatchNetwork())
        self._both = threading.Barrier(2, timeout=20)

    def run(self, passes):
        self._both.wait()
        return super().run(passes)


@pytest.fixture
def paired(monkeypatch):
    return detector_on(PairedPipeline(), monkeypatch, size=320)


def test_the_scheduler_runs_waiting_images_side_by_side_and_answers_in_order(paired):
    scheduler = Scheduler(batch=2, workers=2, memory=2**30, hang_timeout=60, observe=lambda *_: None)
    lane, finished = Lane(paired, ordered=True), []
    futures = [
        scheduler.submit(lane, picture.copy, Options(), lambda found: finished.append(len(found)) or found)
        for picture in PICTURES
    ]
    assert [len(future.result(30)) for future in futures] == finished == [1, 2, 3, 4]
    assert scheduler.close(5)


def test_a_stream_does_so_too(paired):
    assert [len(found) for found in paired.stream(PICTURES)] == [1, 2, 3, 4]
