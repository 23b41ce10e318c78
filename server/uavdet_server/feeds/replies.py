"""From a frame of a stream or source to the message that answers it."""

import time
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from prometheus_client import Counter

from uavdet.detections import Detections
from uavdet.detector import Detector
from uavdet.frames import FrameStep
from uavdet_server.errors import status_of
from uavdet_server.scheduling.lanes import Lane, Load
from uavdet_server.scheduling.scheduler import Scheduler


@dataclass(frozen=True)
class FrameInfo:
    index: int
    arrived: float  # on the monotonic clock
    time_s: float | None = None  # for video
    damaged: bool = False


@dataclass(frozen=True)
class Reply:
    frame: FrameInfo
    outcome: Detections | BaseException

    @classmethod
    def of(cls, frame: FrameInfo, future: Future[Detections]) -> "Reply":
        return cls(frame, future.exception() or future.result())

    def to_dict(self, dropped: int) -> dict[str, Any]:
        age_ms = round((time.monotonic() - self.frame.arrived) * 1000, 2)
        message = {"frame": self.frame.index, "dropped": dropped, "age_ms": age_ms}
        if isinstance(self.outcome, Detections):
            return message | self.outcome.to_dict()
        if self.frame.time_s is not None:
            message["time_s"] = round(self.frame.time_s, 4)
        return message | {"detail": str(self.outcome), "status": status_of(self.outcome)}


class FrameLane:
    """Sends one stream's or source's frames through the scheduler and the frame step. They finish in order."""

    def __init__(self, scheduler: Scheduler, detector: Detector, step: FrameStep, *, drop: bool) -> None:
        self._scheduler = scheduler
        self._step = step
        self._lane = Lane(detector, live=drop, ordered=True)

    def submit(self, frame: FrameInfo, load: Load) -> Future[Detections]:
        def finish(found: Detections) -> Detections:
            return self._step.finish(found, load(), frame.index, frame.time_s, damaged=frame.damaged)

        return self._scheduler.submit(self._lane, load, self._step.options, finish)


class FrameCounts:
    """Counts a stream's answers. Every other frame up to the last was dropped, at whichever stage that happened."""

    def __init__(self, answered: Counter, dropped: Counter) -> None:
        self._answered_metric = answered
        self._dropped_metric = dropped
        self.answered = 0
        self.dropped = 0

    def count(self, reply: Reply) -> None:
        """Call once for each reply, in order."""
        self.answered += 1
        self._answered_metric.inc()
        self.drop_unanswered(reply.frame.index + 1)

    def drop_unanswered(self, frames: int) -> None:
        """Count as dropped whatever is unanswered of the first `frames`."""
        newly = frames - self.answered - self.dropped
        if newly > 0:
            self.dropped += newly
            self._dropped_metric.inc(newly)
