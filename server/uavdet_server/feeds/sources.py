"""The server's own sources: their state, their results, and who is told of them. All of it runs on the event loop."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Literal, get_args

from uavdet.media.source_spec import SourceSpec
from uavdet_server.feeds.mailbox import Mailbox
from uavdet_server.feeds.recorder import Recorder
from uavdet_server.feeds.replies import Reply, Tally
from uavdet_server.scheduling.lanes import Lane, Outcome
from uavdet_server.scheduling.memory import max_video_pixels

if TYPE_CHECKING:
    from uavdet.media.decoder import Frame
    from uavdet_server.service import Service

log = logging.getLogger(__name__)

State = Literal["connecting", "live", "stalled", "ended"]


@dataclass(frozen=True)
class Result:
    message: dict[str, Any]
    frame: Frame
    arrived: float


News = Result | dict[str, Any] | None  # a result, a change of state, or that the server is stopping


class Source:
    def __init__(self, spec: SourceSpec, service: Service) -> None:
        from uavdet.media.capture import Capture  # which loads FFmpeg

        self.name = spec.name
        self.state: State = "connecting"
        self.subscribers: set[Mailbox[News]] = set()
        self._kind = spec.kind
        self._service = service
        self._detail: str | None = None
        self._lane = Lane(live=True)
        self._last_outcome: asyncio.Future[Outcome] | None = None
        self._last_picture: float | None = None
        self._reconnects = 0
        self._loop: asyncio.AbstractEventLoop | None = None
        metrics, settings = service.metrics, service.settings
        self._tally = Tally(metrics.source_answered.labels(spec.name), metrics.source_dropped.labels(spec.name))
        self._reconnects_metric = metrics.source_reconnects.labels(spec.name)
        for state in get_args(State):
            metrics.source_state.labels(spec.name, state).set_function(self._is_in(state))
        self._recorder = None
        if settings.record:
            unrecorded = metrics.source_unrecorded.labels(spec.name)
            self._recorder = Recorder(settings.record / f"{spec.name}.jsonl", unrecorded.inc)
        callbacks = self._on_loop(self._offer), self._on_loop(self._lose), self._on_loop(self._end)
        timeouts = settings.stall_timeout, settings.first_frame_timeout
        self._capture = Capture(spec, *timeouts, max_video_pixels(service.video_memory), *callbacks)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._capture.thread.start()

    async def stop(self) -> None:
        self._capture.stop()
        self._loop = None
        if self._last_outcome:
            await asyncio.wait([self._last_outcome])
        for mailbox in self.subscribers:
            mailbox.put(None)

    def close(self, timeout: float) -> bool:
        """Whether the reading thread ended in time."""
        self._capture.stop()
        if self._recorder:
            self._recorder.close()
        if self._capture.thread.is_alive():
            self._capture.thread.join(timeout)
        return not self._capture.thread.is_alive()

    def status(self) -> dict[str, Any]:
        since = None if self._last_picture is None else round(time.monotonic() - self._last_picture, 2)
        return {
            "name": self.name,
            "kind": self._kind,
            "state": self.state,
            "reason": self._detail,
            "conf": self._service.live_options.conf,
            "answered": self._tally.answered,
            "dropped": self._tally.dropped,
            "reconnects": self._reconnects,
            "last_picture_s": since,
            "recording_error": self._recorder.error if self._recorder else None,
        }

    def state_message(self) -> dict[str, Any]:
        return {"source": self.name, "state": self.state, "reason": self._detail}

    def check_for_stall(self) -> None:
        """By the clock, so that the state is right even while FFmpeg is stuck in a read."""
        limit = self._service.settings.stall_timeout
        if self.state == "live" and self._last_picture and time.monotonic() - self._last_picture > limit:
            self._change("stalled", f"no picture for {limit:g} s")

    def _offer(self, frame: Frame, arrived: float) -> None:
        self._last_picture = time.monotonic()
        self._change("live", None)
        outcome = self._service.scheduler.submit(self._lane, lambda: frame.pixels, self._service.live_options)
        reply = Reply(frame.index, outcome, arrived, frame.time_s)
        outcome.add_done_callback(lambda _: None if outcome.cancelled() else self._publish(reply, frame))
        self._last_outcome = outcome

    def _publish(self, reply: Reply, frame: Frame) -> None:
        if self.state != "live":  # a result after the news of a stall would look like the link's return
            return
        received = datetime.fromtimestamp(time.time() - (time.monotonic() - reply.arrived), timezone.utc)
        message = {"source": self.name, "received_at": received.isoformat(timespec="milliseconds")}
        result = Result(message | self._tally.message(reply), frame, reply.arrived)
        if self._recorder:
            self._recorder.append(result.message)
        for mailbox in self.subscribers:
            mailbox.put(result, perishable=True)

    def _lose(self, reason: str) -> None:
        self._reconnects += 1
        self._reconnects_metric.inc()
        self._change("connecting" if self.state == "connecting" else "stalled", reason)

    def _end(self, fault: str | None) -> None:
        if self._last_outcome and not self._last_outcome.done():
            self._last_outcome.add_done_callback(lambda _: self._end(fault))
            return
        self._tally.settle(self._capture.frames)
        self._change("ended", fault)

    def _change(self, state: State, detail: str | None) -> None:
        if (state, detail) == (self.state, self._detail):
            return
        self.state, self._detail = state, detail
        log.info("Source %s: %s%s", self.name, state, f" ({detail})" if detail else "")
        for mailbox in self.subscribers:
            mailbox.put(self.state_message())

    def _is_in(self, state: State) -> Callable[[], float]:
        return lambda: self.state == state

    def _on_loop(self, callback: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: Any) -> None:
            if loop := self._loop:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(callback, *arguments)

        return call
