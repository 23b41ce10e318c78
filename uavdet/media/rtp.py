"""RTP datagrams to coded frames, for H.264 (RFC 6184) and HEVC (RFC 7798).

FFmpeg's own reader needs an SDP file, ignores a sender that restarts with other settings, and does not tell of loss.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import av

from uavdet.errors import LimitError
from uavdet.media.demux import DEFAULT_RATE, CodedFrame, Track, hardware_decoder
from uavdet.media.images import MAX_BYTES

_HEADER = struct.Struct(">BBHII")
_RTCP_TYPES = range(72, 77)
_TICK_S = 1 / 90_000
_START_CODE = b"\0\0\0\1"
_REORDER_S = 0.03  # how long a missing packet is waited for
_REORDER_PACKETS = 100
_MAX_LATE = 16  # more in a row mean that the sender has begun to count anew
_TAKEOVER_S = 0.2  # of silence, after which another sender may take over


class RtpPacket(NamedTuple):
    sender: int  # the SSRC
    sequence: int
    timestamp: int
    marker: bool
    payload: bytes
    arrived: float
    after_loss: bool = False

    @classmethod
    def parse(cls, datagram: bytes, arrived: float) -> RtpPacket | None:
        if len(datagram) <= _HEADER.size:
            return None
        flags, kind, sequence, timestamp, sender = _HEADER.unpack_from(datagram)
        if flags >> 6 != 2 or kind & 0x7F in _RTCP_TYPES:
            return None
        start = _HEADER.size + 4 * (flags & 0x0F)
        if flags & 0x10:  # an extension
            start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4], "big")
        end = max(0, len(datagram) - datagram[-1]) if flags & 0x20 else len(datagram)
        return cls(sender, sequence, timestamp, bool(kind & 0x80), datagram[start:end], arrived)


def is_rtp(datagrams: Sequence[bytes]) -> bool:
    """Whether two of them follow each other as one sender's RTP, which other bytes do not do by chance."""
    numbers = {(packet.sender, packet.sequence) for data in datagrams if (packet := RtpPacket.parse(data, 0))}
    return any((sender, (sequence + 1) % 2**16) in numbers for sender, sequence in numbers)


@dataclass(frozen=True)
class _Codec:
    name: str
    header_bytes: int
    aggregate: int  # unit types
    fragment: int
    first_header: re.Pattern[bytes]  # the start of the parameter set that comes first
    keyframe: re.Pattern[bytes]  # or a recovery point

    def type_of(self, unit: bytes) -> int:
        return unit[0] & 0x1F if self.name == "h264" else unit[0] >> 1 & 0x3F

    def whole_units(self, payload: bytes) -> Iterator[bytes]:
        if self.type_of(payload) != self.aggregate:
            yield payload
            return
        at = self.header_bytes
        while size := int.from_bytes(payload[at : at + 2], "big"):
            yield payload[at + 2 : at + 2 + size]
            at += 2 + size

    def starts_in(self, payload: bytes) -> bool:
        return any(map(self.first_header.match, self.whole_units(payload)))

    def fragment_header(self, payload: bytes) -> bytes:
        """The header of the unit that `payload` is a fragment of."""
        if self.name == "h264":
            return bytes([payload[0] & 0xE0 | payload[1] & 0x1F])
        return bytes([payload[0] & 0x81 | (payload[2] & 0x3F) << 1, payload[1]])


_CODECS = (
    _Codec("h264", 1, 24, 28, re.compile(rb"[\x27\x47\x67]"), re.compile(rb"[\x25\x45\x65]|\x06\x06")),
    _Codec("hevc", 2, 48, 49, re.compile(rb"\x40\x01"), re.compile(rb"[\x20\x22\x24\x26\x28\x2a]\x01")),
)


def in_order(packets: Iterable[RtpPacket]) -> Iterator[RtpPacket]:
    """Puts each sender's packets back in order, drops repeats, and marks those that follow a gap."""
    senders: dict[int, _Reorderer] = {}
    for packet in packets:
        if packet.sender not in senders:
            senders = dict(list(senders.items())[-7:]) | {packet.sender: _Reorderer(packet.sequence)}
        yield from senders[packet.sender].add(packet)


@dataclass
class _Reorderer:
    expected: int
    late: list[RtpPacket] = field(default_factory=list)  # the last ones, if they came too late or twice
    held: dict[int, RtpPacket] = field(default_factory=dict)

    def add(self, packet: RtpPacket) -> Iterator[RtpPacket]:
        if 0 < (self.expected - packet.sequence) % 2**16 <= _REORDER_PACKETS:
            self.late.append(packet)
            if len(self.late) <= _MAX_LATE:
                return
            self.held = {late.sequence: late for late in self.late}
            self.expected = self.late[0].sequence
            self.held[self.expected] = self.late[0]._replace(after_loss=True)
        else:
            self.held[packet.sequence] = packet
        self.late.clear()
        while self.held:
            sequence = self.expected
            if sequence not in self.held:
                waited_s = packet.arrived - next(iter(self.held.values())).arrived
                if waited_s < _REORDER_S and len(self.held) < _REORDER_PACKETS:
                    return
                sequence = min(self.held, key=lambda number: (number - self.expected) % 2**16)
            following = self.held.pop(sequence)
            yield following if sequence == self.expected else following._replace(after_loss=True)
            self.expected = (sequence + 1) % 2**16


def demux_rtp(packets: Iterable[RtpPacket]) -> Iterator[CodedFrame]:
    """The frames of one sender at a time, from its first parameter set on, which tells the codec."""
    assembler = None
    for packet in packets:
        if len(packet.payload) < 2:
            continue
        codec = next((codec for codec in _CODECS if codec.starts_in(packet.payload)), None)
        if codec and (assembler is None or assembler.gives_way_to(packet, codec)):
            assembler = _Assembler(codec, packet)
        if assembler and packet.sender == assembler.sender:
            yield from assembler.add(packet)


class _Assembler:
    def __init__(self, codec: _Codec, first: RtpPacket) -> None:
        self.sender = first.sender
        self._codec = codec
        context: Any = av.CodecContext.create(codec.name, "r", hardware_decoder())
        self._track = Track(context, DEFAULT_RATE, _TICK_S)
        self._last = first._replace(marker=False)
        self._data = bytearray()
        self._in_fragment = False
        self._is_keyframe = False
        self._damaged = False
        self._trusts_marker = True

    def gives_way_to(self, packet: RtpPacket, codec: _Codec) -> bool:
        if packet.sender == self.sender:
            return codec is not self._codec
        return packet.arrived - self._last.arrived > _TAKEOVER_S

    def add(self, packet: RtpPacket) -> Iterator[CodedFrame]:
        if packet.timestamp != self._last.timestamp:
            self._damaged |= packet.after_loss  # the end of that frame may be what was lost
            yield from self._finish()
        elif self._last.marker:  # some senders mark each slice
            self._trusts_marker = False
        if packet.after_loss:
            self._damaged = True
            self._in_fragment = False
        self._last = packet
        self._add_payload(packet.payload)
        if len(self._data) > MAX_BYTES:
            raise LimitError(f"{MAX_BYTES // 2**20} MiB came with no end of a frame")
        if packet.marker and self._trusts_marker:
            yield from self._finish()

    def _add_payload(self, payload: bytes) -> None:
        codec = self._codec
        if codec.type_of(payload) != codec.fragment:
            for unit in codec.whole_units(payload):
                self._start_unit(unit)
        elif len(payload) > codec.header_bytes:
            piece = payload[codec.header_bytes + 1 :]
            if payload[codec.header_bytes] & 0x80:  # the first fragment
                self._start_unit(codec.fragment_header(payload) + piece)
                self._in_fragment = True
            elif self._in_fragment:
                self._data += piece

    def _start_unit(self, unit: bytes) -> None:
        self._is_keyframe |= bool(self._codec.keyframe.match(unit))
        self._data += _START_CODE + unit

    def _finish(self) -> Iterator[CodedFrame]:
        if self._data:
            packet: av.Packet[Any] = av.Packet(len(self._data))  # FFmpeg's own buffer has the padding that it needs
            packet.update(bytes(self._data))
            packet.pts = self._last.timestamp
            packet.is_keyframe = self._is_keyframe
            yield CodedFrame(self._track, packet, self._damaged, self._last.arrived)
            self._data.clear()
            self._in_fragment = self._is_keyframe = self._damaged = False
