"""Watches MPEG-TS bytes on their way to FFmpeg, for things that FFmpeg does not tell.

It does not follow video that moves to another PID or codec, so the bytes are split there into parts, to be opened one
after another. It misses the loss of whole frames, blames other losses on the frame before, and gives each frame
two frames after it came.
"""

import re
import time
import zlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

PACKET_BYTES = 188

_SYNC = 0x47
_STRIDES = (188, 192, 204)  # plain, Blu-ray and AVCHD, DVB with parity
_VIDEO_TYPES = (0x01, 0x02, 0x10, 0x1B, 0x24)  # MPEG-1, 2 and 4, H.264, HEVC
_PAT, _PMT = 0, 2  # table ids
_READ_BYTES = 2**16
_MAX_HELD_BYTES = 2**19
_LONGEST_RUN = 64  # packets
_COUNTERS = bytes(0x10 | number % 16 for number in range(16 + _LONGEST_RUN))  # as in packets of payload alone
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@dataclass
class _Receipt:
    """Of one frame."""

    pid: int
    start: int  # in the part's bytes
    arrived: float
    counter: int  # of its last packet
    damaged: bool = False


class TransportStream:
    """A file object for FFmpeg that gives one part, and then its end. `read` gives bytes, cut anywhere."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._input = b""
        self._at = 0
        self._stride = 0  # 0 while out of step
        self._ended = False
        self._read_at = 0.0
        self._pat = b""
        self._begin_part()

    def _begin_part(self) -> None:
        self._output = bytearray()
        self._given = 0
        self._changed = False
        self._holding = True  # until the tables have come, which must go first for FFmpeg to count every frame
        self._programs: dict[int, list[tuple[int, int]]] = {}  # the type and PID of each one's video
        self._current: dict[int, _Receipt] = {}  # by PID
        self._receipts: deque[_Receipt] = deque(maxlen=2**16)
        self._restarting = False

    def next_part(self) -> bool:
        """Go on to the part after a change, if the last one ended with one."""
        if not self._changed:
            return False
        self._begin_part()
        return True

    def receipt(self, pid: int, position: int) -> tuple[bool, float]:
        """For the frame at `position`: whether data was lost since the one before, and when it had all come."""
        damaged = False
        arrived = self._read_at
        while self._receipts and self._receipts[0].start <= position:
            receipt = self._receipts.popleft()
            if receipt.pid == pid:
                damaged |= receipt.damaged
                arrived = receipt.arrived
        return damaged, arrived

    def read(self, size: int) -> bytes:
        while (self._holding or not self._output) and not self._changed:
            if not self._scan() and not self._fill():
                break
        data = bytes(self._output[:size])
        del self._output[:size]
        self._given += len(data)
        return data

    def _fill(self) -> bool:
        data = b"" if self._ended else self._read(_READ_BYTES)
        if not data:
            if not self._ended and self._stride and self._at < len(self._input):  # cut off within a packet
                for receipt in self._current.values():
                    receipt.damaged = True
            self._ended = True
            return False
        self._read_at = time.monotonic()
        used = min(self._at, len(self._input))
        self._input = self._input[used:] + data
        self._at -= used
        return True

    def _scan(self) -> bool:
        """Take the whole packets that have come. False if there were none."""
        taken = False
        while self._at + PACKET_BYTES <= len(self._input):
            if not (self._stride and self._input[self._at] == _SYNC) and not self._find_step():
                break
            packet = self._input[self._at : self._at + PACKET_BYTES]
            self._take(packet)
            if self._changed:
                return True
            self._at += self._stride
            if self._stride == PACKET_BYTES and (receipt := self._current.get(_pid(packet[1:3]))):
                self._take_run(receipt)
            taken = True
        return taken

    def _take_run(self, receipt: _Receipt) -> None:
        """The packets that only continue a frame, at once: one by one, they cost a fifth of decoding."""
        run = _continuation(receipt.pid).match(self._input, self._at)
        if run and run[0][3::PACKET_BYTES] == _COUNTERS[receipt.counter + 1 :][: len(run[0]) // PACKET_BYTES]:
            receipt.counter = run[0][3 - PACKET_BYTES] & 0x0F
            receipt.arrived = self._read_at
            self._output += run[0]
            self._at = run.end()

    def _find_step(self) -> bool:
        data = self._input
        self._stride = 0
        while self._at + 2 * _STRIDES[-1] < len(data):
            for stride in _STRIDES:
                if data[self._at] == data[self._at + stride] == data[self._at + 2 * stride] == _SYNC:
                    self._stride = stride
                    return True
            following = data.find(_SYNC, self._at + 1)
            self._at = following if following >= 0 else len(data)
        return False

    def _take(self, packet: bytes) -> None:
        pid = _pid(packet[1:3])
        if packet[1] & 0x80:  # the receiver marked it as broken
            return
        payload = b""
        if packet[1] & 0x40:  # a table or a frame starts here
            payload = packet[5 + packet[4] :] if packet[3] & 0x20 else packet[4:]
        is_frame = payload.startswith(b"\0\0\1") and b"\xe0" <= payload[3:4] <= b"\xef"
        if payload and not is_frame and self._read_table(packet, payload[1 + payload[0] :]):
            return
        if packet[3] & 0x10 and (is_frame or pid in self._current):
            self._count(packet, pid, is_frame)
        self._output += packet
        self._holding &= len(self._output) < _MAX_HELD_BYTES

    def _count(self, packet: bytes, pid: int, is_frame: bool) -> None:
        counter = packet[3] & 0x0F
        if receipt := self._current.get(pid):
            if counter != (receipt.counter + 1) % 16:
                announced = packet[3] & 0x20 and packet[4] and packet[5] & 0x80
                joined = is_frame and self._restarting and counter <= 1  # as where two recordings were put end to end
                receipt.damaged |= not announced and not joined
            if not is_frame:
                receipt.counter = counter
                receipt.arrived = self._read_at
        self._restarting = False
        if is_frame:
            self._current[pid] = _Receipt(pid, self._given + len(self._output), self._read_at, counter)
            self._receipts.append(self._current[pid])

    def _read_table(self, packet: bytes, section: bytes) -> bool:
        """True if the packet has been dealt with."""
        section = section[: 3 + (int.from_bytes(section[1:3], "big") & 0x0FFF)]
        if len(section) < 12 or section[0] not in (_PAT, _PMT) or not _has_right_crc(section):
            return False
        if section[0] == _PAT:
            numbers = {int.from_bytes(section[at : at + 2], "big") for at in range(8, len(section) - 4, 4)}
            self._changed = bool(self._programs) and numbers.isdisjoint(self._programs)
            self._restarting = packet[3] & 0x0F <= 1
            self._pat = packet
            return self._changed
        video = _video_streams(section)
        self._changed = self._programs.setdefault(int.from_bytes(section[3:5], "big"), video) != video
        if self._changed or not (self._holding and self._pat and video):
            return self._changed
        self._put_first(self._pat + packet)
        return True

    def _put_first(self, tables: bytes) -> None:
        self._output[:0] = tables
        for receipt in self._receipts:
            receipt.start += len(tables)
        self._holding = False


@lru_cache(maxsize=16)
def _continuation(pid: int) -> re.Pattern[bytes]:
    header = re.escape(bytes([_SYNC]) + pid.to_bytes(2, "big"))
    return re.compile(rb"(?:%s[\x10-\x1f].{184}){1,%d}" % (header, _LONGEST_RUN), re.DOTALL)


def _pid(field: bytes) -> int:
    return int.from_bytes(field, "big") & 0x1FFF


def _has_right_crc(section: bytes) -> bool:
    """MPEG's CRC is zlib's with the bits in the other order."""
    return zlib.crc32(section.translate(_REVERSED_BITS)) == 0xFFFFFFFF


def _video_streams(pmt: bytes) -> list[tuple[int, int]]:
    streams = []
    at = 12 + (int.from_bytes(pmt[10:12], "big") & 0x0FFF)
    while at + 5 <= len(pmt) - 4:
        if pmt[at] in _VIDEO_TYPES:
            streams.append((pmt[at], _pid(pmt[at + 1 : at + 3])))
        at += 5 + (int.from_bytes(pmt[at + 3 : at + 5], "big") & 0x0FFF)
    return streams
