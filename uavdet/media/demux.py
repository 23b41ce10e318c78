"""Containers and byte streams to coded frames."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import av
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from uavdet.errors import ImageError
from uavdet.media.images import MAX_PIXELS
from uavdet.media.mpegts import TransportStream

DEFAULT_RATE = 25  # FFmpeg's own guess, for streams that state none
# Opening must not decode, as that would escape the limit on pixels, nor read ahead, as those frames would be late.
LIVE_OPTIONS = {"codec_whitelist": "none", "fflags": "-genpts", "fpsprobesize": "0", "probesize": "32"}

_PYAV = int(av.__version__.partition(".")[0])  # JetPack 6's Python gets 17
_HARDWARE = ("cuda", "vaapi", "videotoolbox", "d3d11va")
_SEQUENCE_HEADER = {
    "h264": re.compile(rb"\x00\x00\x01[\x27\x47\x67]"),
    "hevc": re.compile(rb"\x00\x00(?:\x01|\x00.)\x42\x01", re.DOTALL),  # after a start code or a length
}
_HEADER_BYTES = 256


@dataclass(frozen=True, eq=False)
class Track:
    context: VideoCodecContext
    rate: float  # frames a second
    tick_s: float  # the unit of its timestamps; 0 if they cannot be used
    others: tuple[str, ...] = ()  # the container's other video tracks, in words

    @classmethod
    def of(cls, stream: VideoStream) -> Track:
        others = tuple(
            f"track {other.index} ({other.codec_context.width} x {other.codec_context.height})"
            if other.codec_context
            else f"track {other.index}"
            for other in _video_tracks(stream.container)
            if other.index != stream.index
        )
        rate = float(stream.guessed_rate or DEFAULT_RATE)
        is_guessed = stream.container.format.name == "avi" and stream.codec_context.has_b_frames  # and out of order
        return cls(stream.codec_context, rate, 0 if is_guessed else float(stream.time_base or 0), others)


class CodedFrame(NamedTuple):
    track: Track
    packet: av.Packet[Any]
    damaged: bool = False  # some of its data, or of the frames just before it, was lost
    arrived: float = 0  # when its last byte was read, on the monotonic clock
    unmarked: bool = False  # its stream marks no place to start, so any frame will do

    @property
    def is_entry(self) -> bool:
        """Whether decoding can start here."""
        return self.unmarked or self.is_marked

    @property
    def is_marked(self) -> bool:
        """As a place to start. A stream with intra-refresh may mark these only by repeating its headers."""
        if self.packet.is_keyframe:
            return True
        header = _SEQUENCE_HEADER.get(self.track.context.name)
        return bool(header and header.search(memoryview(self.packet)[:_HEADER_BYTES]))


@cache
def hardware_decoder() -> HWAccel | None:
    """The first hardware decoder that FFmpeg can open here. Codecs that it lacks are decoded in software."""
    if _PYAV < 18:  # its hardware frames lose rotation, colour range and damage
        return None
    for device in _HARDWARE:
        if device in hwdevices_available():
            with suppress(av.FFmpegError):
                if av.CodecContext.create("h264", "r", HWAccel(device)).is_hwaccel:
                    return HWAccel(device)
    return None


def open_container(source: Any, options: dict[str, str], **arguments: Any) -> InputContainer:
    """`av.open` for reading, with the hardware decoder and the limit on pixels."""
    options = {"max_pixels": str(MAX_PIXELS), **options}
    arguments |= {"options": options, "hwaccel": hardware_decoder()}
    if _PYAV < 19:  # it would refuse the tags of cameras that do not write UTF-8
        arguments["metadata_errors"] = "replace"
    container: InputContainer = av.open(source, "r", **arguments)
    return container


def _video_tracks(container: Any) -> list[VideoStream]:
    return [stream for stream in container.streams.video if not stream.disposition & av.stream.Disposition.attached_pic]


def video_stream(container: InputContainer) -> VideoStream:
    """The track that is marked as the default, or else the largest."""

    def rank(stream: VideoStream) -> tuple[bool, int]:
        is_default = bool(stream.disposition & av.stream.Disposition.default)
        return is_default, stream.codec_context.width * stream.codec_context.height

    decodable = [stream for stream in _video_tracks(container) if stream.codec_context is not None]
    if not decodable:
        raise ImageError("it holds no video that can be decoded")
    return max(decodable, key=rank)


class _Reader:
    """A file object for FFmpeg. An exception cannot pass through it, so it ends the stream and is kept."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self.error: BaseException | None = None

    def read(self, size: int) -> bytes:
        try:
            return b"" if self.error else self._read(size)
        except BaseException as error:  # noqa: BLE001 - Ctrl-C too; `demux_bytes` raises it again
            self.error = error
            return b""


def demux_bytes(read: Callable[[int], bytes], kind: str, options: dict[str, str]) -> Iterator[CodedFrame]:
    """The video in a stream of bytes. `kind` is FFmpeg's name of its format, such as `mpegts` or `h264`."""
    options = options | {"protocol_whitelist": "none"}  # so that nothing in the bytes can name a file or URL to open
    parts = TransportStream(read) if kind == "mpegts" else None
    reader = _Reader(parts.read if parts else read)
    while True:
        failure = None
        try:
            with open_container(reader, options, format=kind) as container:
                stream = video_stream(container)
                track = Track.of(stream)
                for packet in container.demux(stream):
                    # After a failure FFmpeg gives out what it held: maybe in part, and old unless the link just closed.
                    if packet.size and (not reader.error or _is_closure(reader.error)):
                        receipt = parts and parts.receipt(stream.id, packet.pos or 0)
                        damaged, arrived = receipt or (False, time.monotonic())
                        yield CodedFrame(track, packet, damaged or bool(reader.error), arrived)
        except (av.FFmpegError, ImageError) as error:
            failure = error
        if parts and not reader.error and parts.next_part():  # even if this one was too short to hold a picture
            continue
        if cause := reader.error or failure:
            raise cause
        return


def _is_closure(error: BaseException) -> bool:
    return isinstance(error, OSError) and not isinstance(error, TimeoutError)
