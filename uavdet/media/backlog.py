"""Keeps live video current when it comes faster than it can be decoded."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from uavdet.media.decoder import Decoder, Frame
from uavdet.media.demux import CodedFrame

MAX_LAG_S = 0.25  # past this, the decoder is sent on to the newest place where it can start
_MAX_AGE_S = 5  # past this, frames are dropped even if there is no such place
_MAX_BYTES = 16 * 2**20
_OVERHEAD_BYTES = 1024  # of a queued frame, so that tiny ones are bounded too


class Arrival(NamedTuple):
    coded: CodedFrame
    time: float  # when it was queued, on the monotonic clock
    is_entry: bool


class Backlog:
    """Reads on a thread of its own that never waits for the decoder, so nothing queues unseen in a socket or driver.

    Leaving the block waits for the read under way.
    """

    def __init__(self, frames: Iterable[CodedFrame], decoder: Decoder) -> None:
        self._decoder = decoder
        self._queue: deque[Arrival] = deque()
        self._bytes = 0
        self._entries = 0
        self._skipped = 0
        self._skipped_at: float | None = None  # until the next picture
        self._next_skip = 0.0
        self._changed = threading.Condition()
        self._over = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._read, args=[frames], name="demux", daemon=True)

    def __enter__(self) -> Backlog:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._thread.join()
        self._queue.clear()
        self._error = None  # its traceback would keep the container alive

    def __iter__(self) -> Iterator[list[Frame]]:
        """For each coded frame that is decoded, the pictures that it completed."""
        while taken := self._take():
            coded, skipped = taken
            if skipped:
                self._decoder.skip(skipped)
                self._skipped_at = time.monotonic()
            frames = list(self._decoder.decode(coded))
            if frames and self._skipped_at is not None:
                # With intra-refresh, a whole cycle was decoded for this picture. Let that bring in some more.
                self._next_skip = time.monotonic() + (time.monotonic() - self._skipped_at) / 2
                self._skipped_at = None
            yield frames
        yield list(self._decoder.decode(None))
        if self._error:
            raise self._error

    def _take(self) -> tuple[CodedFrame, int] | None:
        """The next frame to decode, and how many were left out before it."""
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._over)
            if not self._queue:
                return None
            arrival = self._pop()
            now = time.monotonic()
            if now - arrival.time > MAX_LAG_S and now >= self._next_skip and not self._decoder.is_recovering:
                while self._entries:
                    arrival = self._pop()
                    self._skipped += 1
            skipped, self._skipped = self._skipped, 0
            return arrival.coded, skipped

    def _pop(self) -> Arrival:
        arrival = self._queue.popleft()
        self._count(arrival, -1)
        return arrival

    def _count(self, arrival: Arrival, sign: int) -> None:
        self._bytes += sign * (arrival.coded.packet.size + _OVERHEAD_BYTES)
        self._entries += sign * arrival.is_entry

    def _read(self, frames: Iterable[CodedFrame]) -> None:
        try:
            for coded in frames:
                with self._changed:
                    if self._over:
                        return
                    self._add(Arrival(coded, time.monotonic(), coded.is_entry))
        except Exception as error:  # noqa: BLE001 - raised again on the decoding thread
            self._error = error
        finally:
            self._end()

    def _add(self, arrival: Arrival) -> None:
        while self._queue and (self._bytes > _MAX_BYTES or arrival.time - self._queue[0].time > _MAX_AGE_S):
            self._pop()
            self._skipped += 1
        self._queue.append(arrival)
        self._count(arrival, 1)
        self._changed.notify_all()

    def _end(self) -> None:
        with self._changed:
            self._over = True
            self._changed.notify_all()
