"""What the routes share: the scheduler, the sources, the memory budgets and the health check."""

import asyncio
from concurrent.futures import Future
from http import HTTPStatus

import numpy as np

from uavdet.detections import Detections
from uavdet.options import Options
from uavdet_server.errors import RefusedError
from uavdet_server.feeds.sources import Source
from uavdet_server.metrics import Metrics
from uavdet_server.models import Models
from uavdet_server.scheduling.lanes import Lane
from uavdet_server.scheduling.memory import MIB, Budget, max_video_pixels
from uavdet_server.scheduling.scheduler import Scheduler
from uavdet_server.settings import Settings

MAX_FAILED_PROBES = 20  # in a row: 10 s. After some CUDA errors, only a new process can use the GPU


class Service:
    def __init__(self, models: Models, settings: Settings) -> None:
        self.models = models
        self.settings = settings
        self.metrics = metrics = Metrics()
        self.uploads = Budget(settings.max_upload_mb * MIB)
        self.video_memory = Budget(settings.max_video_mb * MIB)
        self.draining = asyncio.Event()
        self.scheduler = Scheduler(
            batch=max(model.detector.batch for model in models),
            workers=min(model.detector.workers for model in models),
            memory=settings.max_decode_mb * MIB,
            hang_timeout=settings.hang_timeout,
            observe=metrics.observe,
        )
        max_pixels = max_video_pixels(self.video_memory)
        self.sources = {
            spec.name: Source(spec, models, self.scheduler, metrics, settings, max_pixels) for spec in settings.source
        }
        self._probes: list[Future[Detections]] = []
        self._probes_sent = 0
        metrics.gauge("healthy", "1 while detection works.", lambda: self.scheduler.fault is None)
        metrics.gauge("queue_depth", "Images that wait to be decoded.", lambda: self.scheduler.waiting)
        metrics.gauge("decode_bytes", "Memory set aside for decodes under way.", lambda: self.scheduler.memory_used)
        metrics.gauge("upload_bytes", "Memory that holds encoded images.", lambda: self.uploads.used)
        metrics.gauge("video_bytes", "Memory set aside for clients' video.", lambda: self.video_memory.used)

    def source(self, name: str) -> Source:
        if name not in self.sources:
            raise RefusedError(HTTPStatus.NOT_FOUND, "there is no such source: see /v1/sources")
        return self.sources[name]

    def start(self) -> None:
        for source in self.sources.values():
            source.start()

    def check_health(self) -> bool:
        """Call a few times a second. Returns whether detection works."""
        for source in self.sources.values():
            source.check_for_stall()
        if self.scheduler.fault is None:
            self._probes_sent = 0
            return True
        self.scheduler.answer_if_hung()
        if all(probe.done() for probe in self._probes):  # a server that is not ready gets no requests to recover on
            self._probes = [
                self.scheduler.submit(Lane(detector), lambda: np.zeros((64, 64, 3), np.uint8), Options(tile="off"))
                for detector in self.scheduler.failed
            ]
            self._probes_sent += 1
        return False

    @property
    def needs_restart(self) -> bool:
        return self._probes_sent > MAX_FAILED_PROBES

    async def drain(self) -> None:
        """Take no new frames. Streams answer those that they hold, then close."""
        self.draining.set()
        await asyncio.gather(*(source.stop() for source in self.sources.values()))

    def close(self) -> bool:
        """Whether every thread has ended."""
        ended = [source.close(timeout=0.5) for source in self.sources.values()]
        return self.scheduler.close(timeout=2) and all(ended)
