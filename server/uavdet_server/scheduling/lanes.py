"""The scheduler's rules, with no threads in them."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum, auto

from uavdet.detections import Detections
from uavdet.detector import Detector
from uavdet.errors import LimitError
from uavdet.media.images import Pixels
from uavdet.options import Options
from uavdet.pipeline.job import Job
from uavdet_server.scheduling.memory import MIB, Cost

Load = Callable[[], bytes | Pixels]
Finish = Callable[[Detections], Detections]


class TicketState(Enum):
    WAITING = auto()  # for its turn, or for memory
    DECODING = auto()
    READY = auto()  # for a network pass
    RUNNING = auto()
    DETECTED = auto()  # or failed. In an ordered lane, it waits here for the tickets before it
    FINISHING = auto()  # its boxes are being merged and delivered
    DONE = auto()


@dataclass(eq=False)
class Lane:
    """One stream, one source, or all of one model's REST requests. Lanes get equal numbers of network passes."""

    detector: Detector
    live: bool = False  # one frame is worked on, and only the newest waits
    ordered: bool = False  # tickets finish one at a time, as they were submitted
    tickets: list[Ticket] = field(default_factory=list)  # all but those that are DONE
    waiting: deque[Ticket] = field(default_factory=deque)
    ready: list[Ticket] = field(default_factory=list)
    last_start: int = 0
    last_pass: int = 0

    @property
    def may_start(self) -> bool:
        return not self.live or len(self.tickets) == len(self.waiting)


@dataclass(eq=False)
class Ticket:
    """One image on its way through the scheduler."""

    lane: Lane
    load: Load  # called only when the image's turn has come
    options: Options
    finish: Finish | None
    submitted: float
    future: Future[Detections] = field(default_factory=Future)
    state: TicketState = TicketState.WAITING  # only FairQueue changes it
    cost: Cost | None = None
    job: Job | None = None
    failure: Exception | None = None


class FairQueue:
    """Decides which image is decoded next, and which make up the next batch.

    Only `lookahead` images are decoded ahead of the network, so that live frames are chosen late and are fresh.
    Large images have `large_slots` of their own, and leave an eighth of the memory, so they never block the others.
    """

    def __init__(self, lookahead: int, large_slots: int, memory: int) -> None:
        self._lookahead = lookahead
        self._large_slots = large_slots
        self._memory = memory
        self._clock = itertools.count(1)
        self._lanes: set[Lane] = set()  # those with work
        self._ahead: set[Ticket] = set()
        self._large: set[Ticket] = set()
        self._reserved: dict[Ticket, int] = {}
        self._detected: list[Ticket] = []

    @property
    def waiting(self) -> int:
        return sum(len(lane.waiting) for lane in self._lanes)

    @property
    def memory_used(self) -> int:
        return sum(self._reserved.values())

    @property
    def any_ready(self) -> bool:
        return any(lane.ready for lane in self._lanes)

    def add(self, ticket: Ticket) -> None:
        self._lanes.add(ticket.lane)
        ticket.lane.tickets.append(ticket)
        ticket.lane.waiting.append(ticket)

    def next_to_decode(self) -> Ticket | None:
        if len(self._ahead) >= self._lookahead:
            return None
        lanes = sorted((lane for lane in self._lanes if lane.may_start), key=lambda lane: lane.last_start)
        return next((ticket for lane in lanes for ticket in lane.waiting if self._fits(ticket.cost)), None)

    def start_decoding(self, ticket: Ticket) -> None:
        ticket.state = TicketState.DECODING
        ticket.lane.waiting.remove(ticket)
        self._ahead.add(ticket)

    def reserve(self, ticket: Ticket, cost: Cost) -> bool:
        """Take the memory to decode a ticket, or else put it back to wait for it."""
        if cost.memory > self._room(cost):
            raise LimitError(f"the image needs {cost.memory // MIB} MiB to decode, past the limit of --max-decode-mb")
        ticket.cost = cost
        if not self._fits(cost):
            ticket.state = TicketState.WAITING
            ticket.lane.waiting.appendleft(ticket)
            self._ahead.discard(ticket)
            return False
        ticket.lane.last_start = next(self._clock)
        self._reserved[ticket] = cost.memory
        if cost.large:
            self._ahead.discard(ticket)
            self._large.add(ticket)
        return True

    def make_ready(self, ticket: Ticket, *, first: bool = False) -> None:
        ticket.state = TicketState.READY
        ticket.lane.ready.insert(0 if first else len(ticket.lane.ready), ticket)

    def start_batch(self) -> list[Ticket]:
        """One ticket from each lane, the longest unserved first, then a second from each, and so on.

        The first lane decides the model. Lanes of other models are then first in line for the next batch.
        """
        lanes = sorted((lane for lane in self._lanes if lane.ready), key=lambda lane: lane.last_pass)
        detector = lanes[0].detector
        rounds = itertools.zip_longest(*(lane.ready for lane in lanes if lane.detector is detector))
        most = detector.batch if detector.workers == 1 else 1
        batch = list(itertools.islice((ticket for one in rounds for ticket in one if ticket), most))
        for ticket in batch:
            ticket.state = TicketState.RUNNING
            ticket.lane.ready.remove(ticket)
        return batch

    def count_pass(self, ticket: Ticket) -> None:
        """After a network pass, a ticket's lane goes to the back."""
        self._ahead.discard(ticket)
        ticket.lane.last_pass = next(self._clock)

    def make_detected(self, ticket: Ticket) -> None:
        ticket.state = TicketState.DETECTED
        self._detected.append(ticket)
        self._ahead.discard(ticket)
        may_decode_again = ticket.finish and not ticket.lane.ordered  # earlier tickets of a stream may need its memory
        if not may_decode_again:
            self._free(ticket)

    def next_to_finish(self) -> Ticket | None:
        due = (ticket for ticket in self._detected if not ticket.lane.ordered or ticket is ticket.lane.tickets[0])
        return next(due, None)

    def start_finishing(self, ticket: Ticket) -> None:
        ticket.state = TicketState.FINISHING
        self._detected.remove(ticket)

    def release(self, ticket: Ticket) -> None:
        """End a ticket that is WAITING, READY or FINISHING."""
        lane = ticket.lane
        if ticket.state is TicketState.WAITING:
            lane.waiting.remove(ticket)
        elif ticket.state is TicketState.READY:
            lane.ready.remove(ticket)
        ticket.state = TicketState.DONE
        self._free(ticket)
        lane.tickets.remove(ticket)
        if not lane.tickets:
            self._lanes.remove(lane)

    def _free(self, ticket: Ticket) -> None:
        self._ahead.discard(ticket)
        self._large.discard(ticket)
        self._reserved.pop(ticket, None)

    def _room(self, cost: Cost) -> int:
        return self._memory * 7 // 8 if cost.large else self._memory

    def _fits(self, cost: Cost | None) -> bool:
        if cost is None:  # its header is yet to be read
            return True
        if cost.large and len(self._large) >= self._large_slots:
            return False
        return self.memory_used + cost.memory <= self._room(cost)
