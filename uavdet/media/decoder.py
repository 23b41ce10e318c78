"""Turns coded frames into numbered, upright pictures."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import av
import numpy as np

from uavdet.errors import LimitError
from uavdet.media.demux import CodedFrame, Track
from uavdet.media.images import MAX_PIXELS, Pixels, as_pixels
from uavdet.media.recovery import Position, Quality, Recovery

_CONCEALING = ("h264", "mpeg1video", "mpeg2video", "mpeg4")  # these flag damage; the others tell it only by failing
_PICTURE_A_PACKET = ("h264", "hevc")  # other codecs have packets that show nothing
_MAX_PENDING = 64
_MAX_WITHHELD = 2
_MAX_REORDER = 16
_SHORTEST_STEP_S = 1e-6
_LONGEST_GAP_S = 600  # a longer step of the timestamps is a jump of the clock


@dataclass(eq=False)
class Frame:
    picture: av.VideoFrame
    index: int  # from 0; frames that could not be decoded keep their numbers
    time_s: float  # since the first picture
    damaged: bool = False  # lost data was concealed in it, or in a picture that it is predicted from
    arrived: float = 0  # of live video: when its last byte was read, on the monotonic clock
    lost_before: int = 0  # frames since the last picture that came and could not be decoded
    _pixels: Pixels | None = field(default=None, repr=False)

    @property
    def pixels(self) -> Pixels:
        """Upright RGB, H x W x 3. Converted on first use, so that a dropped frame costs nothing more."""
        if self._pixels is None:
            thermal = self.picture.format.name.startswith("gray1")  # 10 to 16 bits, of which it uses a narrow band
            samples = self.picture.to_ndarray(format="gray16le" if thermal else "rgb24", threads=1)
            self._pixels = as_pixels(np.rot90(samples, round(self.picture.rotation / 90)))
        return self._pixels


class _Pending(NamedTuple):
    """What is known of a frame that is inside FFmpeg."""

    number: int  # in decoding order
    stamp_s: float | None
    arrived: float
    position: Position


class _Clock:
    """Time since the first picture. Where the timestamps jump or are missing, it goes on at the frame rate."""

    def __init__(self) -> None:
        self._index: int | None = None
        self._time_s = 0.0
        self._origin_s: float | None = None
        self._interval_s: float | None = None  # as measured: a live stream's stated rate is a guess

    def time_of(self, index: int, stamp_s: float | None, rate: float) -> float:
        steps = 0 if self._index is None else index - self._index
        time_s = self._time_s + steps * (self._interval_s or 1 / rate)
        if stamp_s is not None:
            step_s = 0 if self._origin_s is None else stamp_s - self._origin_s - self._time_s
            if _SHORTEST_STEP_S < step_s < _LONGEST_GAP_S:
                self._interval_s = step_s / steps
                time_s = self._time_s + step_s
            self._origin_s = stamp_s - time_s
        self._index = index
        self._time_s = time_s
        return round(time_s, 6)


class Decoder:
    """Decodes one video, whose track may change. It gives no picture that had no reference."""

    def __init__(self, max_pixels: int = MAX_PIXELS) -> None:
        self._max_pixels = max_pixels
        self._track: Track | None = None
        self._recovery: Recovery | None = None  # None while waiting for a place to start
        self._pending: dict[int, _Pending] = {}
        self._clock = _Clock()
        self._has_fields = False
        self._serial = 0
        self._next_index = 0
        self._lost_told = 0
        self._withheld = 0  # frames in a row that gave no picture
        self.frames = 0  # met so far, whether decoded or not
        self.lost = 0  # of those, the ones that gave no picture, less those that were skipped
        self.damaged = 0  # and the ones that gave a damaged picture

    @property
    def is_recovering(self) -> bool:
        """Whether it has started to decode, and has no picture to show for it yet."""
        return self._recovery is not None and not self._recovery.has_reference

    def decode(self, coded: CodedFrame | None) -> Iterator[Frame]:
        """The pictures that `coded` completes. `None` ends the stream, and gives those held back."""
        if coded is None or coded.track is not self._track:
            yield from self._drain()
        if coded is None:
            return
        if coded.track is not self._track:
            self._open(coded.track)
        track, packet = coded.track, coded.packet
        number = self.frames
        self.frames += not packet.is_discard
        if self._recovery is None and not coded.is_entry:
            self._lose_up_to(self.frames)
            return
        self._recovery = self._recovery or Recovery(coded)
        self._serial += 1
        stamp_s = None if packet.pts is None else packet.pts * track.tick_s
        position = self._recovery.note_frame(self._serial, coded)
        self._pending[self._serial] = _Pending(number, stamp_s, coded.arrived, position)
        self._pending.pop(self._serial - _MAX_PENDING, None)
        packet.pts = self._serial  # FFmpeg hands this on to the picture, whenever that comes out
        yield from self._send(packet, track, self._recovery)

    def skip(self, count: int) -> None:
        """Count `count` frames as left out, and wait for a place to start."""
        self.frames += count
        self._next_index = self.frames
        self._recovery = None
        self._pending.clear()
        if self._track:
            self._track.context.flush_buffers()

    def _open(self, track: Track) -> None:
        context = track.context
        context.options = {"max_pixels": str(self._max_pixels), "flags": "+output_corrupt"}
        if context.name not in _CONCEALING:
            context.options["err_detect"] = "explode"
        if context.name == "h264":
            context.thread_count = 1  # on more threads, some damage goes unreported
        self._check_size(context.width, context.height)
        self._track = track

    def _drain(self) -> Iterator[Frame]:
        if self._track and self._recovery:
            yield from self._send(None, self._track, self._recovery)
            if self._track.context.name in _PICTURE_A_PACKET and not self._has_fields:
                self._lose_up_to(self.frames)
            self.skip(0)

    def _send(self, packet: av.Packet[Any] | None, track: Track, recovery: Recovery) -> Iterator[Frame]:
        try:
            pictures = track.context.decode(packet)
        except av.FFmpegError:
            if packet is not None:  # FFmpeg refuses an oversize frame before allocating it, but as if it were damaged
                self._check_size(*_stated_size(packet, track))
            recovery.note_damage(self._serial)
            if track.context.name not in _PICTURE_A_PACKET:
                self._lose_up_to(self._next_index + 1)
            return
        self._withheld = 0 if pictures else self._withheld + 1
        if self._withheld == _MAX_WITHHELD and self._missed_keyframe(track, recovery):
            track.context.flush_buffers()
            recovery.note_flush()
        for picture in pictures:
            pending = self._pending.get(picture.pts or self._serial) or self._pending[self._serial]
            self._has_fields = picture.interlaced_frame  # each of which may have a packet of its own
            self._lose_up_to(self._least_index(pending, track, recovery))
            quality = recovery.judge(picture, pending.position)
            if quality is Quality.UNREFERENCED:
                self._lose_up_to(self._next_index + 1)
                continue
            index = self._next_index
            self._next_index += 1
            self.damaged += quality is Quality.DAMAGED
            time_s = self._clock.time_of(index, pending.stamp_s, track.rate)
            lost_before = self.lost - self._lost_told
            self._lost_told = self.lost
            yield Frame(picture, index, time_s, quality is Quality.DAMAGED, pending.arrived, lost_before)

    def _missed_keyframe(self, track: Track, recovery: Recovery) -> bool:
        """H.264's decoder then takes the next pictures for old ones, and withholds them for up to a whole GOP."""
        has_no_delay = track.context.name == "h264" and not track.context.has_b_frames and not self._has_fields
        return has_no_delay and recovery.has_reference and recovery.is_damaged(self._serial)

    def _least_index(self, pending: _Pending, track: Track, recovery: Recovery) -> int:
        """How many frames must come before this one, to account for those that FFmpeg dropped without a word."""
        is_keyframe = pending.position.is_keyframe
        if is_keyframe and not recovery.has_reference:  # an open GOP has frames that come later and are shown earlier
            stamps = [other.stamp_s for other in self._pending.values() if other.number > pending.number]
            return pending.number + sum(stamp < (pending.stamp_s or 0) for stamp in stamps if stamp is not None)
        if track.context.name not in _PICTURE_A_PACKET or self._has_fields:
            return 0
        return pending.number - (_MAX_REORDER if track.context.has_b_frames and not is_keyframe else 0)

    def _lose_up_to(self, index: int) -> None:
        self.lost += max(0, index - self._next_index)
        self._next_index = max(self._next_index, index)

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._max_pixels:
            limit = self._max_pixels / 1e6
            raise LimitError(f"video frames of {width} x {height} are past the limit of {limit:.3g} megapixels")


def _stated_size(packet: av.Packet[Any], track: Track) -> tuple[int, int]:
    parser: Any = av.CodecContext.create(track.context.name, "r")
    with suppress(ValueError, av.FFmpegError):  # not every codec has a parser
        parser.parse(bytes(packet))
        parser.parse(None)
    return parser.width, parser.height
