"""Keeps live video current when it comes faster than it can be decoded."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from av import Packet

MAX_LAG_S = 0.25
_MAX_BYTES = 16 * 2**20

# Opening must not decode, as that would escape the limit on pixels, nor read ahead, as those frames would be late.
LIVE_OPTIONS = {"codec_whitelist": "none", "fflags": "-genpts", "fpsprobesize": "0"}


class Arrival(NamedTuple):
    packet: Packet[Any] | None  # None ends the stream
    time: float  # on the monotonic clock
    skipped: int = 0  # packets left out just before this one


def stamped(packets: Iterable[Packet[Any] | None]) -> Iterator[Arrival]:
    return (Arrival(packet, time.monotonic()) for packet in packets)


class Backlog:
    """Reads packets on a thread of its own, so that they never queue unseen in a socket or driver.

    When the decoder is behind, it is sent on to the newest keyframe. Leaving the block waits for the read under way.
    """

    def __init__(self, packets: Iterable[Packet[Any] | None]) -> None:
        self._queue: deque[Arrival] = deque()
        self._bytes = 0
        self._keyframes = 0
        self._changed = threading.Condition()
        self._over = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._read, args=[packets], name="demux", daemon=True)

    def __enter__(self) -> Backlog:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._thread.join()
        self._queue.clear()
        self._error = None  # its traceback would keep the container alive

    def __iter__(self) -> Iterator[Arrival]:
        while arrival := self._take():
            yield arrival
        if self._error:
            raise self._error

    def _take(self) -> Arrival | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._over)
            if not self._queue:
                return None
            arrival, skipped = self._pop(), 0
            if time.monotonic() - arrival.time > MAX_LAG_S:
                while self._keyframes:
                    arrival, skipped = self._pop(), skipped + 1
            self._changed.notify_all()
            return arrival._replace(skipped=skipped)

    def _pop(self) -> Arrival:
        arrival = self._queue.popleft()
        self._count(arrival.packet, -1)
        return arrival

    def _count(self, packet: Packet[Any] | None, sign: int) -> None:
        if packet is not None:
            self._bytes += sign * (packet.size + 1024)  # with its bookkeeping, so that tiny packets are bounded too
            self._keyframes += sign * packet.is_keyframe

    def _read(self, packets: Iterable[Packet[Any] | None]) -> None:
        try:
            for arrival in stamped(packets):
                with self._changed:
                    self._changed.wait_for(lambda: self._bytes < _MAX_BYTES or self._over)
                    if self._over:
                        return
                    self._queue.append(arrival)
                    self._count(arrival.packet, 1)
                    self._changed.notify_all()
        except Exception as error:  # noqa: BLE001 - raised again on the decoding thread
            self._error = error
        finally:
            self._end()

    def _end(self) -> None:
        with self._changed:
            self._over = True
            self._changed.notify_all()
