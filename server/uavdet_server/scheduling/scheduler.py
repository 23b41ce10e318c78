"""The one scheduler, for REST, streams and sources.

Its threads are alike: each takes whichever step is due. A lone image therefore goes from bytes to boxes on one thread,
with no hand-over, while under load one thread keeps the network busy and the others decode.
"""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from uavdet.errors import ImageError, InferenceError, LimitError, OptionError
from uavdet.options import Options
from uavdet_engines.cores import usable_cores
from uavdet_engines.errors import EngineError
from uavdet_server.errors import BusyError
from uavdet_server.scheduling.lanes import Lane, Load, Outcome, Ticket, Turns
from uavdet_server.scheduling.memory import Cost

if TYPE_CHECKING:
    from uavdet.detector import Detector
    from uavdet.pipeline.job import Job

log = logging.getLogger(__name__)

_MAX_DECODERS = 16


class Scheduler:
    def __init__(
        self, detector: Detector, *, memory: int, hang_timeout: float, observe: Callable[[str, float], None]
    ) -> None:
        decoders = min(max(usable_cores(), 2), _MAX_DECODERS)
        self.lookahead = max(2 * detector.batch, decoders // 2)
        self._detector = detector
        self._hang_timeout = hang_timeout
        self._observe = observe
        self._lock = threading.Lock()
        self._idle: list[threading.Condition] = []
        self._turns = Turns(self.lookahead, large_slots=max(2, decoders // 2), memory=memory)
        self._unanswered: set[Ticket] = set()
        self._finished: deque[tuple[Ticket, Exception | None]] = deque()
        self._busy_since: dict[int, float] = {}
        self._network_busy = False
        self._failure: str | None = None
        self._closed = False
        self._threads = [threading.Thread(target=self._work, name="detect", daemon=True) for _ in range(decoders + 2)]
        for thread in self._threads:
            thread.start()

    def submit(self, lane: Lane, load: Load, options: Options) -> asyncio.Future[Outcome]:
        """Call on the event loop. A frame that a newer one replaces is cancelled; the caller may cancel too."""
        ticket = Ticket(lane, load, options, asyncio.get_running_loop().create_future(), time.monotonic())
        with self._lock:
            if self._hangs():
                ticket.outcome.set_result(BusyError(self._hang_message))
                return ticket.outcome
            self._unanswered.add(ticket)
            self._turns.add(ticket)
            self._drop_stale(lane)
            self._wake_one()
        ticket.outcome.add_done_callback(lambda outcome: self._withdraw(ticket) if outcome.cancelled() else None)
        return ticket.outcome

    @property
    def fault(self) -> str | None:
        """Why detection does not work. A failure stands until a pass succeeds."""
        with self._lock:
            return self._hang_message if self._hangs() else self._failure

    @property
    def waiting(self) -> int:
        with self._lock:
            return self._turns.waiting

    @property
    def memory_used(self) -> int:
        return self._turns.memory_used

    def answer_if_hung(self) -> None:
        """Tell everyone who waits, so that no caller hangs with the network."""
        with self._lock:
            stuck = list(self._unanswered) if self._hangs() else []
        for ticket in stuck:
            _resolve(ticket.outcome, BusyError(self._hang_message))
            self._withdraw(ticket)

    def close(self, timeout: float) -> bool:
        """Whether every thread ended in time."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._wake_one()
        deadline = time.monotonic() + timeout
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread in self._threads)

    def _work(self) -> None:
        me, woken = threading.get_ident(), threading.Condition(self._lock)
        while True:
            with self._lock:
                self._busy_since.pop(me, None)
                while not self._closed and (step := self._take_step()) is None:
                    self._idle.append(woken)
                    woken.wait()
                if self._closed or step is None:
                    return
                self._busy_since[me] = time.monotonic()
                if self._network_due() or self._finished or self._turns.next_to_start():
                    self._wake_one()
            step()
            step = None  # an idle thread must not keep its last image

    def _wake_one(self) -> None:
        """The thread that worked last: its caches are warm, and the others then need no buffers of their own."""
        if self._idle:
            self._idle.pop().notify()

    def _network_due(self) -> bool:
        return not self._network_busy and self._turns.any_ready

    def _take_step(self) -> Callable[[], None] | None:
        if self._network_due():
            self._network_busy = True
            batch = self._turns.next_batch(self._detector.batch)
            return partial(self._advance, {ticket: ticket.job for ticket in batch if ticket.job is not None})
        if self._finished:
            return partial(self._finish, *self._finished.popleft())
        if ticket := self._turns.next_to_start():
            self._turns.start(ticket)
            return partial(self._prepare, ticket)
        return None

    def _prepare(self, ticket: Ticket) -> None:
        waited = time.monotonic() - ticket.submitted
        try:
            image = ticket.load()
            cost = ticket.cost or Cost.of(image)
            with self._lock:
                if not self._turns.reserve(ticket, cost):
                    self._drop_stale(ticket.lane)
                    return
            ticket.job = self._detector.prepare(image, ticket.options)
        except Exception as error:  # noqa: BLE001 - whatever it is, this image is answered and the thread lives on
            self._finish(ticket, self._explain(error, network=False))
            return
        self._observe("queue", waited)
        with self._lock:
            if ticket in self._unanswered:
                ticket.lane.ready.append(ticket)
            else:
                self._finished.append((ticket, None))

    def _advance(self, batch: dict[Ticket, Job]) -> None:
        before = [job.remaining for job in batch.values()]
        failure = None
        try:
            self._detector.advance(list(batch.values()))
            self._failure = None
        except Exception as error:  # noqa: BLE001 - as above
            failure = self._explain(error, network=True)
        with self._lock:
            self._network_busy = False
            for (ticket, job), remaining in zip(batch.items(), before, strict=True):
                if ticket in ticket.lane.ready and (failure or job.remaining < remaining):
                    self._turns.passed(ticket)
                    if failure or not job.remaining:
                        ticket.lane.ready.remove(ticket)
                        self._finished.append((ticket, failure))

    def _finish(self, ticket: Ticket, failure: Exception | None) -> None:
        outcome: Outcome | None = failure
        if failure is None and ticket.job is not None and ticket in self._unanswered:
            try:
                outcome = ticket.job.result().to_dict()
            except Exception as error:  # noqa: BLE001 - as above
                outcome = self._explain(error, network=True)
        with self._lock:
            self._answer(ticket, outcome)
        if isinstance(outcome, dict):
            for stage, ms in outcome["timing_ms"].items():
                self._observe(stage, ms / 1000)
            self._observe("total", time.monotonic() - ticket.submitted)

    def _answer(self, ticket: Ticket, outcome: Outcome | None) -> None:
        self._unanswered.discard(ticket)
        self._turns.release(ticket)
        ticket.job = None
        with suppress(RuntimeError):  # the loop has closed
            ticket.outcome.get_loop().call_soon_threadsafe(_resolve, ticket.outcome, outcome)

    def _drop_stale(self, lane: Lane) -> None:
        while lane.live and len(lane.waiting) > 1:
            self._answer(lane.waiting[0], None)

    def _withdraw(self, ticket: Ticket) -> None:
        with self._lock:
            self._unanswered.discard(ticket)
            if ticket in ticket.lane.waiting:
                self._turns.release(ticket)
            elif ticket in ticket.lane.ready:
                ticket.lane.ready.remove(ticket)
                self._finished.append((ticket, None))
                self._wake_one()

    def _explain(self, error: Exception, *, network: bool) -> Exception:
        """The error for the client, without the traceback, which would keep the image in memory."""
        if isinstance(error, BusyError | ImageError | LimitError | OptionError):
            return type(error)(str(error))
        expected = isinstance(error, InferenceError | EngineError)
        message = f"detection failed: {error if expected else repr(error)}"
        if message != self._failure:
            log.error(message, exc_info=None if expected else error)
        if network or expected:
            self._failure = message
        return BusyError(message)

    def _hangs(self) -> bool:
        return any(time.monotonic() - since > self._hang_timeout for since in self._busy_since.values())

    @property
    def _hang_message(self) -> str:
        return f"detection has hung for more than {self._hang_timeout:g} s"


def _resolve(future: asyncio.Future[Outcome], outcome: Outcome | None) -> None:
    if future.done():
        return
    if outcome is None:
        future.cancel()
    else:
        future.set_result(outcome)
