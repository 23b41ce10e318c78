"""The server's own sources: their state, their results, and their subscribers."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from datetime import datetime, timezone
from functools import cache, partial
from typing import TYPE_CHECKING, get_args

import cv2
import numpy as np

from uavdet.detections import Detections
from uavdet.frames import FrameStep
from uavdet.media.health import WARNINGS, Condition, PictureHealth
from uavdet.media.source_spec import SourceSpec
from uavdet_server.feeds.events import (
    LoadPixels,
    SourceEvent,
    SourceResult,
    SourceStatus,
    State,
    StateChange,
    Subscriber,
)
from uavdet_server.feeds.recording import Recording
from uavdet_server.feeds.replies import FrameCounts, FrameInfo, FrameLane, Reply
from uavdet_server.feeds.totals import TrackTotals
from uavdet_server.metrics import Metrics
from uavdet_server.models import Models
from uavdet_server.scheduling.memory import MIB
from uavdet_server.scheduling.scheduler import Scheduler
from uavdet_server.settings import Settings

if TYPE_CHECKING:
    from uavdet.media.decoder import Frame

log = logging.getLogger(__name__)

_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


class Source:
    """Frames go from the capture's thread straight to the scheduler, whose threads publish the results."""

    def __init__(
        self,
        spec: SourceSpec,
        models: Models,
        scheduler: Scheduler,
        metrics: Metrics,
        settings: Settings,
        max_pixels: int,
    ) -> None:
        from uavdet.media.capture import Capture  # which loads FFmpeg

        self.name = spec.name
        self.newest: SourceResult | None = None  # while it is live
        self._kind = spec.kind
        own = settings.options_of(spec.name)
        self._model = models.get(own.model)
        self._options = self._model.options({name: getattr(own, name) for name in own.model_fields_set})
        self._rotate = own.rotate
        self._stall_timeout = settings.stall_timeout
        track = (settings.track or bool(settings.record)) if own.track is None else own.track
        self._recording = None
        if settings.record:
            crop_budget = settings.max_crops_mb * MIB if track else None
            self._recording = Recording(settings.record, spec.name, self._model.name, crop_budget, metrics)
        self._tracks = TrackTotals(self._recording.offer_crop if self._recording else None) if track else None
        step = FrameStep(self._options, live=True, track=track, observers=[self._tracks] if self._tracks else [])
        self._lane = FrameLane(scheduler, self._model.detector, step, drop=True)
        self._lock = threading.Lock()
        self._subscribers: list[Subscriber] = []
        self._current = StateChange(spec.name, "connecting", None)
        self._in_flight = 0
        self._after_results: Callable[[], None] | None = None
        self._last_picture: float | None = None
        self._reconnects = 0
        self._stopping = False
        self._counts = FrameCounts(metrics.source_answered.labels(spec.name), metrics.source_dropped.labels(spec.name))
        self._reconnects_metric = metrics.source_reconnects.labels(spec.name)
        for state in get_args(State):
            metrics.source_state.labels(spec.name, state).set_function(partial(self._is_in, state))
        self._health = PictureHealth()
        self._condition: Condition = "ok"
        self._damaged = 0
        self._undecodable = 0
        self._damaged_metric = metrics.source_damaged.labels(spec.name)
        self._undecodable_metric = metrics.source_undecodable.labels(spec.name)
        for condition in get_args(Condition):
            metrics.source_condition.labels(spec.name, condition).set_function(partial(self._has, condition))
        timeouts = settings.stall_timeout, settings.first_frame_timeout
        self._capture = Capture(spec, *timeouts, max_pixels, self._on_frame, self._on_lost, self._on_end)

    def start(self) -> None:
        self._capture.thread.start()

    async def stop(self) -> None:
        self._stopping = True
        self._capture.stop()
        while self._in_flight:
            await asyncio.sleep(0.02)
        with self._lock:
            self._publish(None)

    def close(self, timeout: float) -> bool:
        """Whether the reading thread ended in time."""
        self._capture.stop()
        if self._recording:
            self._recording.close()
        if self._capture.thread.is_alive():
            self._capture.thread.join(timeout)
        return not self._capture.thread.is_alive()

    def subscribe(self, subscriber: Subscriber) -> None:
        with self._lock:
            subscriber(self._current)
            self._subscribers.append(subscriber)

    def unsubscribe(self, subscriber: Subscriber) -> None:
        with self._lock:
            self._subscribers.remove(subscriber)

    def status(self) -> SourceStatus:
        with self._lock:
            return SourceStatus(
                name=self.name,
                kind=self._kind,
                model=self._model.name,
                state=self._current.state,
                reason=self._current.reason,
                condition=self._condition,
                warning=self._current.warning,
                conf=self._options.conf,
                answered=self._counts.answered,
                dropped=self._counts.dropped,
                damaged=self._damaged,
                undecodable=self._undecodable,
                reconnects=self._reconnects,
                last_picture_s=self._last_picture and round(time.monotonic() - self._last_picture, 2),
                recording_error=self._recording.error if self._recording else None,
                totals=self._tracks.totals if self._tracks else None,
            )

    def check_for_stall(self) -> None:
        """By the clock, so that the state is right even while FFmpeg is stuck in a read."""
        with self._lock:
            if self._is_in("live") and time.monotonic() - (self._last_picture or 0) > self._stall_timeout:
                self._change("stalled", f"no picture for {self._stall_timeout:g} s")

    def _on_frame(self, picture: "Frame") -> None:
        condition = self._health.judge(picture, time.monotonic())
        with self._lock:
            if self._stopping:
                return
            self._condition = condition
            self._count_loss(picture)
            self._last_picture = time.monotonic()
            self._in_flight += 1
            self._after_results = None
            self._change("live", None)
        frame = FrameInfo(picture.index, picture.arrived, picture.time_s, picture.damaged)
        upright = _rotated(picture, self._rotate)
        self._lane.submit(frame, upright).add_done_callback(partial(self._on_done, frame, upright))

    def _count_loss(self, picture: "Frame") -> None:
        self._damaged += picture.damaged
        self._damaged_metric.inc(picture.damaged)
        self._undecodable += picture.lost_before
        self._undecodable_metric.inc(picture.lost_before)

    def _on_done(self, frame: FrameInfo, picture: LoadPixels, future: Future[Detections]) -> None:
        with self._lock:
            if not future.cancelled():
                self._deliver(Reply.of(frame, future), picture)
            self._in_flight -= 1
            if not self._in_flight and self._after_results:
                self._after_results()
                self._after_results = None

    def _deliver(self, reply: Reply, picture: LoadPixels) -> None:
        self._counts.count(reply)
        received_at = datetime.fromtimestamp(time.time() - (time.monotonic() - reply.frame.arrived), timezone.utc)
        result = SourceResult(self.name, reply, self._model.name, picture, received_at, self._counts.dropped)
        if self._recording:
            self._recording.append(result)
        if isinstance(reply.outcome, Detections):
            warnings = WARNINGS.get(self._condition), self._model.detector.scale_warning(reply.outcome)
            self._warn("; ".join(filter(None, warnings)) or None)
        if self._is_in("live"):  # after a stall was announced, a result would look like the link's return
            self.newest = result
            self._publish(result)

    def _warn(self, warning: str | None) -> None:
        if warning != self._current.warning:
            self._current = replace(self._current, warning=warning)
            self._publish(self._current)
            if warning:
                log.warning("Source %s: %s", self.name, warning)

    def _on_lost(self, reason: str) -> None:
        with self._lock:
            self._reconnects += 1
            self._reconnects_metric.inc()
            state: State = "connecting" if self._is_in("connecting") else "stalled"
            self._once_answered(partial(self._change, state, reason))

    def _on_end(self, fault: str | None) -> None:
        def end() -> None:
            self._counts.drop_unanswered(self._capture.frames)
            self._change("ended", fault)

        with self._lock:
            self._once_answered(end)

    def _once_answered(self, change: Callable[[], None]) -> None:
        """Subscribers get the last frames before they are told that no more will come."""
        if self._in_flight:
            self._after_results = change
        else:
            change()

    def _change(self, state: State, reason: str | None) -> None:
        change = replace(self._current, state=state, reason=reason)
        if change != self._current and not self._stopping:
            self._current = change
            self.newest = None
            log.info("Source %s: %s%s", self.name, state, f" ({reason})" if reason else "")
            self._publish(change)

    def _publish(self, event: SourceEvent) -> None:
        for subscriber in self._subscribers:
            subscriber(event)

    def _is_in(self, state: State) -> bool:
        return self._current.state == state

    def _has(self, condition: Condition) -> bool:
        return self._condition == condition


def _rotated(frame: "Frame", degrees: int) -> LoadPixels:
    if not degrees:
        return lambda: frame.pixels
    return cache(lambda: np.asarray(cv2.rotate(frame.pixels, _TURNS[degrees]), np.uint8))
