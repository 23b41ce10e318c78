"""Turns video packets into whole, upright pictures. Grey and concealed ones are never given out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import av
import numpy as np
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.container import InputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from uavdet.errors import ImageError, LimitError
from uavdet.media.images import MAX_PIXELS, as_pixels

_HARDWARE = ("cuda", "vaapi", "videotoolbox", "d3d11va")
_FALLBACK_RATE = 25  # FFmpeg's own guess, for streams that state none


@dataclass(eq=False)
class Frame:
    picture: av.VideoFrame
    index: int  # from 0; frames that could not be decoded keep their numbers
    time_s: float  # since the start of the stream
    _pixels: NDArray[np.uint8] | None = field(default=None, repr=False)

    @property
    def pixels(self) -> NDArray[np.uint8]:
        """Upright RGB, H x W x 3. Converted on first use, so that a dropped frame costs nothing more."""
        if self._pixels is None:
            thermal = self.picture.format.name.startswith("gray1")  # 10 to 16 bits, of which it uses a narrow band
            samples = self.picture.to_ndarray(format="gray16le" if thermal else "rgb24", threads=1)
            self._pixels = as_pixels(np.rot90(samples, round(self.picture.rotation / 90)))
        return self._pixels


@cache
def hardware_decoder() -> HWAccel | None:
    """The first hardware decoder that FFmpeg can open here. Codecs that it lacks are decoded in software."""
    if int(av.__version__.partition(".")[0]) < 18:  # its hardware frames lose rotation, colour range and damage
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
    arguments |= {"options": options, "hwaccel": hardware_decoder(), "metadata_errors": "replace"}
    container: InputContainer = av.open(source, "r", **arguments)
    return container


def video_stream(container: InputContainer) -> VideoStream:
    for stream in container.streams.video:
        if stream.codec_context is not None and not stream.disposition & av.stream.Disposition.attached_pic:
            return stream
    raise ImageError("it holds no video that can be decoded")


class Decoder:
    """Decodes one stream. At its start and after any damage, it skips to the next keyframe."""

    def __init__(self, stream: VideoStream, max_pixels: int = MAX_PIXELS) -> None:
        self._context = stream.codec_context
        self._context.options = {"max_pixels": str(max_pixels), "err_detect": "explode"}
        if self._context.name == "h264":
            self._context.thread_count = 1  # on more threads, some damage goes unreported
        self._max_pixels = max_pixels
        self._check_size(self._context.width, self._context.height)
        self._rate = float(stream.guessed_rate or _FALLBACK_RATE)
        self._tick_s = float(stream.time_base or 0)
        self._first_pts: int | None = None
        self._next_index = 0
        self._synchronised = False
        self.frames = 0  # met so far, whether decoded or not
        self.faults = 0  # times that damage was met

    def decode(self, packet: av.Packet[Any] | None) -> Iterator[Frame]:
        """The pictures that `packet` completes. `None` ends the stream, and gives those held back."""
        if packet is not None:
            self.frames += not packet.is_discard
            if packet.is_corrupt:
                yield from self.decode(None)
                self.faults += 1
                self.skip(0)
                return
            self._synchronised |= packet.is_keyframe
        if not self._synchronised:
            self._next_index = self.frames
            return
        try:
            pictures = self._context.decode(packet)
        except av.FFmpegError:
            if packet is not None:  # FFmpeg refuses an oversize frame before allocating it, but as if it were damaged
                self._check_size(*self._stated_size(packet))
            self.faults += 1
            self.skip(0)
            return
        for picture in pictures:
            if picture.is_corrupt:
                self.faults += 1
                self.skip(0)
                return
            yield self._number(picture)

    def skip(self, count: int) -> None:
        """Count `count` packets as left out, and wait for a keyframe."""
        self.frames += count
        self._next_index = self.frames
        self._synchronised = False
        self._context.flush_buffers()

    def _number(self, picture: av.VideoFrame) -> Frame:
        index, self._next_index = self._next_index, self._next_index + 1
        if picture.pts is None:
            return Frame(picture, index, index / self._rate)
        if self._first_pts is None:
            self._first_pts = picture.pts
        return Frame(picture, index, (picture.pts - self._first_pts) * self._tick_s)

    def _stated_size(self, packet: av.Packet[Any]) -> tuple[int, int]:
        parser: Any = av.CodecContext.create(self._context.name, "r")
        with suppress(ValueError, av.FFmpegError):  # not every codec has a parser
            parser.parse(bytes(packet))
            parser.parse(None)
        return parser.width, parser.height

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._max_pixels:
            limit = self._max_pixels / 1e6
            raise LimitError(f"video frames of {width} x {height} are past the limit of {limit:.3g} megapixels")
