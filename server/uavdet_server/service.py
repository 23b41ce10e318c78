"""Everything that the routes share, and the watch that is kept over it."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

import numpy as np

from uavdet.options import Options
from uavdet_server.feeds.sources import Source
from uavdet_server.metrics import Metrics
from uavdet_server.scheduling.lanes import Lane, Outcome
from uavdet_server.scheduling.memory import MIB, Budget
from uavdet_server.scheduling.scheduler import Scheduler
from uavdet_server.settings import Settings

if TYPE_CHECKING:
    from uavdet.detector import Detector


class Service:
    def __init__(self, detector: Detector, settings: Settings, options: Options, *, tile_live: bool = False) -> None:
        options = detector.resolve(options)
        self.detector = detector
        self.settings = settings
        self.still_options = options
        self.live_options = options if tile_live else options.updated(tile="off")
        self.metrics = metrics = Metrics()
        self.uploads = Budget(settings.max_upload_mb * MIB)
        self.video_memory = Budget(settings.max_video_mb * MIB)
        self.draining = asyncio.Event()
        self.sources = {spec.name: Source(spec, self) for spec in settings.source}
        self.scheduler = Scheduler(
            detector, memory=settings.max_decode_mb * MIB, hang_timeout=settings.hang_timeout, observe=metrics.observe
        )
        self._probe: asyncio.Future[Outcome] | None = None
        metrics.gauge("healthy", "1 while detection works.", lambda: self.scheduler.fault is None)
        metrics.gauge("queue_depth", "Images that wait to be decoded.", lambda: self.scheduler.waiting)
        metrics.gauge("decode_bytes", "Memory set aside for decodes under way.", lambda: self.scheduler.memory_used)
        metrics.gauge("upload_bytes", "Memory that holds encoded images.", lambda: self.uploads.used)
        metrics.gauge("video_bytes", "Memory set aside for clients' video.", lambda: self.video_memory.used)

    def start(self) -> None:
        for source in self.sources.values():
            source.start()

    def watch(self) -> bool:
        """Call a few times a second. Returns whether detection works."""
        for source in self.sources.values():
            source.check_for_stall()
        if self.scheduler.fault is None:
            return True
        self.scheduler.answer_if_hung()
        if self._probe is None or self._probe.done():  # a server that is not ready gets no requests to recover on
            self._probe = self.scheduler.submit(Lane(), lambda: np.zeros((64, 64, 3), np.uint8), Options(tile="off"))
        return False

    async def drain(self) -> None:
        """Take no new frames. Streams answer those in hand, then close."""
        self.draining.set()
        await asyncio.gather(*(source.stop() for source in self.sources.values()))

    def close(self) -> bool:
        """Whether every thread has ended."""
        ended = [source.close(timeout=0.5) for source in self.sources.values()]
        return self.scheduler.close(timeout=2) and all(ended)
