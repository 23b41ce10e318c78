"""The one scheduler, for REST, streams and sources.

Its threads are alike: each takes whichever step is due. A lone image therefore goes from bytes to boxes on one thread,
with no hand-over, while under load some threads keep the network busy and the others decode.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial

from uavdet.detections import Detections
from uavdet.detector import Detector
from uavdet.errors import ImageError, InferenceError, LimitError, OptionError
from uavdet.options import Options
from uavdet_engines.cores import usable_cores
from uavdet_engines.errors import EngineError
from uavdet_server.errors import BusyError
from uavdet_server.scheduling.lanes import FairQueue, Finish, Lane, Load, Ticket, TicketState
from uavdet_server.scheduling.memory import Cost

log = logging.getLogger(__name__)

_MAX_DECODERS = 16


class Scheduler:
    """Any thread may call it. Futures are resolved outside its lock, as their callbacks may call it again."""

    def __init__(
        self, *, batch: int, memory: int, hang_timeout: float, observe: Callable[[str, float], None], workers: int = 1
    ) -> None:
        """`batch` and `workers` are the detectors'."""
        decoders = min(max(usable_cores(), 2), _MAX_DECODERS)
        self.lookahead = max(2 * batch, decoders // 2)
        self._hang_timeout = hang_timeout
        self._hang_message = f"detection has hung for more than {hang_timeout:g} s"
        self._observe = observe
        self._lock = threading.Lock()
        self._idle: list[threading.Condition] = []
        self._queue = FairQueue(self.lookahead, large_slots=max(2, decoders // 2), memory=memory)
        self._tickets: dict[Future[Detections], Ticket] = {}  # all but those that are DONE
        self._busy_since: dict[int, float] = {}
        self._workers = workers
        self._batches_running = 0
        self._failures: dict[Detector, str] = {}
        self._closed = False
        self._threads = [
            threading.Thread(target=self._work, name="detect", daemon=True) for _ in range(decoders + workers + 1)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, lane: Lane, load: Load, options: Options, finish: Finish | None = None) -> Future[Detections]:
        """`finish` gets the result on a thread of the scheduler, and what it returns resolves the future.

        A frame that a newer one replaces is cancelled. The caller may cancel too, at any stage.
        """
        ticket = Ticket(lane, load, options, finish, time.monotonic())
        ticket.future.add_done_callback(self._withdraw)
        with self._lock:
            self._tickets[ticket.future] = ticket
            self._queue.add(ticket)
            replaced = self._release_replaced(lane)
            self._wake_one()
            hangs = self._hangs()
        if replaced:
            replaced.future.cancel()
        if hangs:
            self.answer_if_hung()
        return ticket.future

    @property
    def fault(self) -> str | None:
        """Why detection does not work. A model's failure stands until one of its passes succeeds."""
        with self._lock:
            return self._hang_message if self._hangs() else next(iter(self._failures.values()), None)

    @property
    def failed(self) -> list[Detector]:
        with self._lock:
            return list(self._failures)

    @property
    def waiting(self) -> int:
        with self._lock:
            return self._queue.waiting

    @property
    def memory_used(self) -> int:
        with self._lock:
            return self._queue.memory_used

    def answer_if_hung(self) -> None:
        """Tell everyone who waits, so that no caller hangs with the network."""
        with self._lock:
            stuck = list(self._tickets) if self._hangs() else []
        for future in stuck:
            _resolve(future, BusyError(self._hang_message))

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
        me = threading.get_ident()
        woken = threading.Condition(self._lock)
        while True:
            with self._lock:
                self._busy_since.pop(me, None)
                while not self._closed and (step := self._take_step()) is None:
                    self._idle.append(woken)
                    woken.wait()
                if self._closed or step is None:
                    return
                self._busy_since[me] = time.monotonic()
                if self._network_due() or self._queue.next_to_finish() or self._queue.next_to_decode():
                    self._wake_one()
            step()
            step = None  # an idle thread must not keep its last image

    def _wake_one(self) -> None:
        """The thread that worked last: its caches are warm, and the others then need no buffers of their own."""
        if self._idle:
            self._idle.pop().notify()

    def _network_due(self) -> bool:
        return self._batches_running < self._workers and self._queue.any_ready

    def _take_step(self) -> Callable[[], None] | None:
        if self._network_due():
            self._batches_running += 1
            return partial(self._run_batch, self._queue.start_batch())
        if ticket := self._queue.next_to_finish():
            self._queue.start_finishing(ticket)
            return partial(self._finish, ticket)
        if ticket := self._queue.next_to_decode():
            self._queue.start_decoding(ticket)
            return partial(self._decode, ticket)
        return None

    def _decode(self, ticket: Ticket) -> None:
        waited = time.monotonic() - ticket.submitted
        failure = None
        try:
            image = ticket.load()
            if not self._reserve(ticket, ticket.cost or Cost.of(image)):
                return
            ticket.job = ticket.lane.detector.prepare(image, ticket.options)
            self._observe("queue", waited)
        except Exception as error:  # noqa: BLE001 - whatever it is, this image is answered and the thread lives on
            failure = self._explain(error, ticket.lane.detector, network=False)
        with self._lock:
            self._continue(ticket, failure)

    def _reserve(self, ticket: Ticket, cost: Cost) -> bool:
        with self._lock:
            if self._queue.reserve(ticket, cost):
                return True
            replaced = self._release_replaced(ticket.lane)
        if replaced:
            replaced.future.cancel()
        return False

    def _run_batch(self, batch: list[Ticket]) -> None:
        detector = batch[0].lane.detector
        jobs = [ticket.job for ticket in batch if ticket.job]
        before = [job.remaining for job in jobs]
        # A still's tiles may fill every worker's cores only while nothing else is in hand.
        most = 1 if detector.workers > 1 and len(self._tickets) > 1 else None
        failure = None
        try:
            detector.advance(jobs, most)
        except Exception as error:  # noqa: BLE001 - as above
            failure = self._explain(error, detector, network=True)
        with self._lock:
            self._batches_running -= 1
            if failure is None:
                self._failures.pop(detector, None)
            for ticket, job, remaining in zip(batch, jobs, before, strict=True):
                passed = failure is not None or job.remaining < remaining  # a batch holds one canvas size
                if passed:
                    self._queue.count_pass(ticket)
                self._continue(ticket, failure, first=not passed)

    def _continue(self, ticket: Ticket, failure: Exception | None, *, first: bool = False) -> None:
        """Send a ticket on to its next pass, or to its end."""
        ticket.failure = failure
        if ticket.job and ticket.job.remaining and failure is None and not ticket.future.done():
            self._queue.make_ready(ticket, first=first)
        else:
            self._queue.make_detected(ticket)

    def _finish(self, ticket: Ticket) -> None:
        if ticket.failure:
            _resolve(ticket.future, ticket.failure)
        elif ticket.job and not ticket.future.done():
            try:
                found = ticket.job.result()
                _resolve(ticket.future, ticket.finish(found) if ticket.finish else found)
            except Exception as error:  # noqa: BLE001 - as above
                _resolve(ticket.future, self._explain(error, ticket.lane.detector, network=True))
            else:
                for stage, ms in found.timing_ms.items():
                    self._observe(stage, ms / 1000)
                self._observe("total", time.monotonic() - ticket.submitted)
        with self._lock:
            self._release(ticket)

    def _release(self, ticket: Ticket) -> Ticket:
        self._queue.release(ticket)
        return self._tickets.pop(ticket.future)

    def _release_replaced(self, lane: Lane) -> Ticket | None:
        return self._release(lane.waiting[0]) if lane.live and len(lane.waiting) > 1 else None

    def _withdraw(self, future: Future[Detections]) -> None:
        """Forget an answered or cancelled ticket. One that a thread holds ends when that thread's step does."""
        with self._lock:
            ticket = self._tickets.get(future)
            if ticket and ticket.state in (TicketState.WAITING, TicketState.READY):
                self._release(ticket)
                self._wake_one()

    def _explain(self, error: Exception, detector: Detector, *, network: bool) -> Exception:
        """The error for the client, without the traceback, which would keep the image in memory."""
        if isinstance(error, BusyError | ImageError | LimitError | OptionError):
            return type(error)(str(error))
        expected = isinstance(error, InferenceError | EngineError)
        message = f"detection failed: {error if expected else repr(error)}"
        if message != self._failures.get(detector):
            log.error(message, exc_info=None if expected else error)
        if network or expected:
            with self._lock:
                self._failures[detector] = message
        return BusyError(message)

    def _hangs(self) -> bool:
        return any(time.monotonic() - since > self._hang_timeout for since in self._busy_since.values())


def _resolve(future: Future[Detections], outcome: Detections | Exception) -> None:
    with suppress(InvalidStateError):  # it was cancelled, or answered during a hang
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
