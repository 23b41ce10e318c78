"""Whose turn it is: the scheduler's rules, with no threads in them."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from uavdet.errors import LimitError
from uavdet.media.images import Pixels
from uavdet.options import Options
from uavdet_server.scheduling.memory import MIB, Cost

if TYPE_CHECKING:
    from asyncio import Future

    from uavdet.pipeline.job import Job

Outcome = dict[str, Any] | Exception  # a result's JSON object, or why there is none
Load = Callable[[], bytes | Pixels]


@dataclass(eq=False)
class Lane:
    """One stream, one source, or all of REST. Lanes get equal numbers of network passes."""

    live: bool = False  # one frame is worked on, and only the newest waits
    waiting: deque[Ticket] = field(default_factory=deque)
    ready: list[Ticket] = field(default_factory=list)  # decoded, with passes left
    started: int = 0  # tickets past `waiting`
    last_start: int = 0
    last_pass: int = 0


@dataclass(eq=False)
class Ticket:
    """One image on its way through the scheduler."""

    lane: Lane
    load: Load  # called only when the image's turn has come
    options: Options
    outcome: Future[Outcome]
    submitted: float
    cost: Cost | None = None
    job: Job | None = None
    holds_memory: bool = False


class Turns:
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
        self.memory_used = 0

    @property
    def waiting(self) -> int:
        return sum(len(lane.waiting) for lane in self._lanes)

    def add(self, ticket: Ticket) -> None:
        self._lanes.add(ticket.lane)
        ticket.lane.waiting.append(ticket)

    def next_to_start(self) -> Ticket | None:
        if len(self._ahead) >= self._lookahead:
            return None
        lanes = [lane for lane in self._lanes if lane.waiting and not (lane.live and lane.started)]
        lanes.sort(key=lambda lane: lane.last_start)
        return next((ticket for lane in lanes for ticket in lane.waiting if self._fits(ticket.cost)), None)

    def start(self, ticket: Ticket) -> None:
        ticket.lane.waiting.remove(ticket)
        ticket.lane.started += 1
        self._ahead.add(ticket)

    def reserve(self, ticket: Ticket, cost: Cost) -> bool:
        """Take the memory to decode a started ticket, or else put it back to wait for it."""
        if cost.memory > self._room(cost):
            raise LimitError(f"the image needs {cost.memory // MIB} MiB to decode, past the limit of --max-decode-mb")
        ticket.cost = cost
        if not self._fits(cost):
            self._ahead.discard(ticket)
            ticket.lane.started -= 1
            ticket.lane.waiting.appendleft(ticket)
            return False
        ticket.holds_memory = True
        ticket.lane.last_start = next(self._clock)
        self.memory_used += cost.memory
        if cost.large:
            self._ahead.discard(ticket)
            self._large.add(ticket)
        return True

    @property
    def any_ready(self) -> bool:
        return any(lane.ready for lane in self._lanes)

    def next_batch(self, size: int) -> list[Ticket]:
        """One ticket from each lane, the longest unserved first, then a second from each, and so on."""
        lanes = sorted((lane for lane in self._lanes if lane.ready), key=lambda lane: lane.last_pass)
        rounds = itertools.zip_longest(*(lane.ready for lane in lanes))
        return list(itertools.islice((ticket for one in rounds for ticket in one if ticket), size))

    def passed(self, ticket: Ticket) -> None:
        """After a network pass, a ticket and its lane go to the back."""
        self._ahead.discard(ticket)
        ticket.lane.last_pass = next(self._clock)
        ticket.lane.ready.remove(ticket)
        ticket.lane.ready.append(ticket)

    def release(self, ticket: Ticket) -> None:
        """Forget a ticket that is waiting, or that is started and not ready."""
        lane = ticket.lane
        if ticket in lane.waiting:
            lane.waiting.remove(ticket)
        else:
            lane.started -= 1
        self._ahead.discard(ticket)
        self._large.discard(ticket)
        if ticket.holds_memory and ticket.cost:
            self.memory_used -= ticket.cost.memory
        if not lane.waiting and not lane.started:
            self._lanes.discard(lane)

    def _room(self, cost: Cost) -> int:
        return self._memory * 7 // 8 if cost.large else self._memory

    def _fits(self, cost: Cost | None) -> bool:
        if cost is None:  # its header is yet to be read
            return True
        if cost.large and len(self._large) >= self._large_slots:
            return False
        return self.memory_used + cost.memory <= self._room(cost)
