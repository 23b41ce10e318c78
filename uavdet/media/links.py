"""One connection to a source, as coded frames."""

from __future__ import annotations

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import Any

import av
from av.container import InputContainer

from uavdet.errors import ImageError
from uavdet.media.demux import LIVE_OPTIONS, CodedFrame, Track, demux_bytes, open_container, video_stream
from uavdet.media.mpegts import PACKET_BYTES
from uavdet.media.rtp import RtpPacket, demux_rtp, in_order, is_rtp
from uavdet.media.source_spec import SourceSpec
from uavdet.media.video import read_coded

_PROBING_OPTIONS = LIVE_OPTIONS | {"probesize": "5000000", "analyzeduration": "100000"}  # for tracks that come late
_RTSP_OPTIONS = {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}  # over UDP, FFmpeg tells of no loss
_RAW_OPTIONS = {"probesize": "32", "raw_packet_size": "65536"}  # each read gives one datagram, or what has come
_NONBLOCKING = {"fflags": "-genpts+4"}  # AVFMT_FLAG_NONBLOCK, which has no name among FFmpeg's options
_LONGEST_GOP = 300
_POLL_S = 0.002
_RECENT_DATAGRAMS = 8
_SNIFFED_CHUNKS = 16
_SNIFFED_BYTES = 8 * PACKET_BYTES
_TRANSPORT_STREAM = re.compile(rb"(?:G.{%d}){4}G" % (PACKET_BYTES - 1), re.DOTALL)
_PARAMETER_SETS = {"h264": re.compile(rb"\x00\x00\x01[\x27\x47\x67]"), "hevc": re.compile(rb"\x00\x00\x01\x40\x01")}


class _SenderChanged(Exception):
    """The datagrams on a port have changed to another kind of stream."""


class _Stopped(Exception):
    pass


class Link:
    """Iterate once. It ends when the source does or `stopping` is set, and raises when the source brings no video."""

    def __init__(
        self, spec: SourceSpec, stall_timeout: float, first_frame_timeout: float, stopping: threading.Event
    ) -> None:
        self._spec = spec
        self._stall_timeout = stall_timeout
        self._patience_s = first_frame_timeout
        self._stopping = stopping
        self._last_video: float | None = None
        self._hint = ""

    def __iter__(self) -> Iterator[CodedFrame]:
        readers = {"file": self._file, "v4l2": self._camera, "udp": self._port, "tcp": self._port, "rtmp": self._rtmp}
        try:
            for coded in readers.get(self._spec.kind, self._url)():
                self._last_video = time.monotonic()
                self._patience_s = self._stall_timeout
                self._hint = ""
                yield coded
        except _Stopped:
            return

    def _check(self) -> None:
        """Call whenever data has come: sound or a stream that nobody reads must not keep the link open."""
        if self._stopping.is_set():
            raise _Stopped
        self._last_video = self._last_video or time.monotonic()
        if time.monotonic() - self._last_video > self._patience_s:
            raise ImageError(f"data but no picture for {self._patience_s:g} s{self._hint}")

    def _file(self) -> Iterator[CodedFrame]:
        """Each frame at the time when a camera would have sent it."""
        due = None
        previous_s = None
        for coded in read_coded(self._spec.location):
            track, packet = coded.track, coded.packet
            stamp_s = None if packet.dts is None else packet.dts * track.tick_s
            if due is None:
                due = time.monotonic()
            elif not packet.is_discard:
                step_s = 0 if stamp_s is None or previous_s is None else stamp_s - previous_s
                due += step_s if 0 < step_s < 60 else 1 / track.rate  # a jump in the timestamps is no pause
            previous_s = stamp_s
            if self._stopping.wait(max(0, due - time.monotonic())):
                return
            yield coded._replace(arrived=time.monotonic())

    def _camera(self) -> Iterator[CodedFrame]:
        """Polled, as nothing can interrupt a read that blocks in the driver."""
        options = LIVE_OPTIONS | _NONBLOCKING | self._spec.options
        with open_container(self._spec.location, options, format="v4l2", timeout=self._stall_timeout) as container:
            stream = video_stream(container)
            track = Track.of(stream)
            last_frame = time.monotonic()
            while not self._stopping.is_set():
                try:
                    packet = next(container.demux(stream))
                except BlockingIOError:
                    packet = None
                if packet is not None and packet.size:
                    last_frame = time.monotonic()
                    yield CodedFrame(track, packet, packet.is_corrupt, last_frame)
                elif time.monotonic() - last_frame > self._stall_timeout:
                    raise TimeoutError
                else:
                    self._stopping.wait(_POLL_S)

    def _url(self) -> Iterator[CodedFrame]:
        """RTSP and HTTP."""
        options = _PROBING_OPTIONS | _RTSP_OPTIONS | self._spec.options
        with open_container(self._spec.location, options, timeout=self._stall_timeout) as container:
            if container.format.name != "mpegts":
                stream = video_stream(container)
                track = Track.of(stream)
                packets = (packet for packet in self._packets(container) if packet.stream_index == stream.index)
                frames = (CodedFrame(track, packet, packet.is_corrupt, time.monotonic()) for packet in packets)
                yield from _flag_unmarked(frames)
                return
        with closing(self._chunks()) as chunks:
            yield from demux_bytes(_reader(chunks), "mpegts", LIVE_OPTIONS)

    def _rtmp(self) -> Iterator[CodedFrame]:
        with closing(self._chunks()) as chunks:
            yield from _flag_unmarked(demux_bytes(_reader(chunks), "flv", _PROBING_OPTIONS))

    def _packets(self, container: InputContainer) -> Iterator[av.Packet[Any]]:
        """All but the last: when a link fails, FFmpeg gives out what it held, which is old or in part."""
        asked = time.monotonic()
        for packet in container.demux():
            if time.monotonic() - asked >= self._stall_timeout:
                raise TimeoutError
            self._check()
            if packet.size:
                yield packet
            asked = time.monotonic()

    def _chunks(self) -> Generator[bytes, None, None]:
        """The bytes that the URL's protocol brings."""
        spec = self._spec
        timeout = self._stall_timeout
        options = _RAW_OPTIONS | spec.options
        open_timeout = timeout
        if (
            spec.kind == "rtmp" and spec.listens
        ):  # a sender that comes at the last moment needs time to introduce itself
            options["timeout"] = str(max(1, round(timeout)))
            open_timeout = 1 + 2 * timeout
        with av.open(spec.location, "r", "data", options, timeout=(open_timeout, timeout)) as container:
            yield from map(bytes, self._packets(container))

    def _port(self) -> Iterator[CodedFrame]:
        """RTP, MPEG-TS, or bare H.264 or HEVC: whichever comes."""
        recent: deque[bytes] = deque(maxlen=_RECENT_DATAGRAMS)
        with closing(self._chunks()) as chunks:
            while True:
                with suppress(_SenderChanged):
                    yield from self._sniff(chunks, recent)
                    return

    def _sniff(self, chunks: Iterator[bytes], recent: deque[bytes]) -> Iterator[CodedFrame]:
        self._hint = ": it is not MPEG-TS, nor H.264 or HEVC with parameter sets, bare or in RTP"
        seen = list(recent)
        for chunk in chunks:
            seen = [*seen[-_SNIFFED_CHUNKS:], chunk]
            kind = "rtp" if self._spec.kind == "udp" and is_rtp(seen[-_RECENT_DATAGRAMS:]) else _kind_of(seen)
            if kind:
                break
        else:
            return
        watched = _until_changed(chunks, recent, kind) if self._spec.kind == "udp" else chunks
        if kind == "rtp":
            yield from self._rtp(chain(seen, watched))
        else:
            self._hint = f": it is {kind} that shows no video"
            yield from demux_bytes(_reader(chain(seen, watched)), kind, LIVE_OPTIONS)

    def _rtp(self, datagrams: Iterator[bytes]) -> Iterator[CodedFrame]:
        self._hint = ": it is RTP with no H.264 or HEVC parameter sets; let the sender repeat them"
        packets = in_order(filter(None, (RtpPacket.parse(datagram, time.monotonic()) for datagram in datagrams)))
        for first in packets:
            rest = chain([first], packets)
            if first.payload.startswith(b"G") and len(first.payload) % PACKET_BYTES == 0:
                yield from demux_bytes(_reader(packet.payload for packet in rest), "mpegts", LIVE_OPTIONS)
            else:
                yield from demux_rtp(rest)


def _flag_unmarked(frames: Iterator[CodedFrame]) -> Iterator[CodedFrame]:
    """A relay sends HEVC's headers apart and strips them from the stream, where they marked the cycles of refresh."""
    since_mark = _LONGEST_GOP
    for coded in frames:
        since_mark = 0 if coded.is_marked else since_mark + 1
        yield coded._replace(unmarked=coded.track.context.name == "hevc" and since_mark > _LONGEST_GOP)


def _kind_of(chunks: list[bytes]) -> str | None:
    """MPEG-TS and RTP hold parameter sets too, so bare video is known only once enough has come to rule them out."""
    data = b"".join(chunks)
    if RtpPacket.parse(chunks[-1], 0) and len(chunks) < _RECENT_DATAGRAMS:
        return None
    if _TRANSPORT_STREAM.search(data):
        return "mpegts"
    if len(data) < _SNIFFED_BYTES and len(chunks) < _SNIFFED_CHUNKS:
        return None
    return next((name for name, header in _PARAMETER_SETS.items() if header.search(data)), None)


def _until_changed(datagrams: Iterator[bytes], recent: deque[bytes], kind: str) -> Iterator[bytes]:
    """`recent` keeps the last ones of another kind, for the reader that takes over."""
    in_rtp = kind == "rtp"
    foreign = [_TRANSPORT_STREAM, *(header for name, header in _PARAMETER_SETS.items() if name != kind)]
    recent.clear()
    for datagram in datagrams:
        if (datagram[0] >> 6 == 2) == in_rtp:
            recent.clear()
        else:
            recent.append(datagram)
        if len(recent) == recent.maxlen and is_rtp(recent) != in_rtp:
            raise _SenderChanged
        if kind in _PARAMETER_SETS and any(pattern.search(datagram) for pattern in foreign):
            recent.append(datagram)
            raise _SenderChanged
        yield datagram


def _reader(chunks: Iterator[bytes]) -> Callable[[int], bytes]:
    pending = b""

    def read(size: int) -> bytes:
        nonlocal pending
        data = pending or next(chunks, b"")
        pending = data[size:]
        return data[:size]

    return read
