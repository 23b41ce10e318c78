"""Judges each decoded picture: whole, damaged, or made from a reference that never came.

Damage spreads to the pictures that are predicted from it. It ends at a keyframe, or after a whole cycle of
intra-refresh between two recovery points, which FFmpeg flags as keyframes. A cycle that only headers mark, as x265's,
gives a picture but promises no exact one.
"""

from collections import deque
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import av
import cv2
import numpy as np
from av.video.frame import PictureType
from numpy.typing import NDArray

from uavdet.media.demux import CodedFrame

_SHORTEST_CYCLE = 4  # frames; headers that come more often mark no cycle of refresh
# FFmpeg puts mid-grey in the place of a missing reference.
_GREY_SHARE = 0.25
_GREY_AREA = 0.2


class Quality(Enum):
    WHOLE = auto()
    DAMAGED = auto()
    UNREFERENCED = auto()


@dataclass(frozen=True)
class Position:
    """A frame's place in decoding order."""

    serial: int
    is_keyframe: bool
    previous_keyframe: int  # the serial of the last keyframe but one: a whole cycle of refresh has passed since
    cycles: int  # of refresh, begun and ended since decoding started


class Recovery:
    """Follows one run of decoding, from the frame at which it started."""

    def __init__(self, first: CodedFrame) -> None:
        self._may_be_grey = first.track.context.name == "hevc"  # its decoder conceals nothing
        self._started_at_keyframe = first.packet.is_keyframe
        self._started_unmarked = not first.is_marked
        self._pictures = 0
        self._grey_pictures = 0
        self._keyframes = deque([0, 0], maxlen=2)
        self._cycle_start: int | None = None
        self._cycles = 0
        self._damage: deque[int] = deque(maxlen=64)
        self._whole_from = 0
        self._usual_grey = 0.0
        self._previous: av.VideoFrame | None = None
        self.has_reference = False

    def note_frame(self, serial: int, coded: CodedFrame) -> Position:
        """Call in decoding order."""
        is_keyframe = coded.packet.is_keyframe
        if is_keyframe:
            self._keyframes.append(serial)
        if self._cycle_start is None:
            self._cycle_start = serial
        elif not self.has_reference and serial - self._cycle_start >= _SHORTEST_CYCLE and coded.is_marked:
            self._cycle_start = serial
            self._cycles += 1
        if coded.damaged:
            self.note_damage(serial)
        return Position(serial, is_keyframe, self._keyframes[0], self._cycles)

    def note_damage(self, serial: int) -> None:
        self._damage.append(serial)

    def is_damaged(self, serial: int) -> bool:
        return any(self._whole_from <= damaged <= serial for damaged in self._damage)

    def judge(self, picture: av.VideoFrame, position: Position) -> Quality:
        """Call in display order."""
        is_intra = position.is_keyframe and picture.pict_type == PictureType.I
        self._whole_from = max(self._whole_from, position.serial if is_intra else position.previous_keyframe)
        self.has_reference = self.has_reference or is_intra or self._is_refreshed(picture, position)
        if not self.has_reference:
            return Quality.UNREFERENCED
        if picture.is_corrupt:
            self.note_damage(position.serial)

        is_damaged = self.is_damaged(position.serial)
        if self._may_be_grey and self._replace_grey(picture, is_damaged):
            return Quality.UNREFERENCED
        self._previous = picture
        return Quality.DAMAGED if is_damaged else Quality.WHOLE

    def note_flush(self) -> None:
        """The decoder has forgotten its references, and goes on from grey."""
        if self._previous:
            self._usual_grey = _grey_share(self._previous)
        self._may_be_grey = True

    def _replace_grey(self, picture: av.VideoFrame, is_damaged: bool) -> bool:
        """True for a picture that was predicted from a lost frame."""
        grey = _grey_share(picture)
        if not is_damaged or not self._previous:
            self._usual_grey = grey
        elif grey > self._usual_grey + _GREY_SHARE:
            _overwrite(picture, self._previous)
            return True
        return False

    def _is_refreshed(self, picture: av.VideoFrame, position: Position) -> bool:
        if self._started_at_keyframe:  # FFmpeg follows recovery points, and flags the pictures before their end
            return not picture.is_corrupt or position.cycles > 0
        if self._started_unmarked:  # the grey must have gone, and a third as long again have passed for its last part
            self._pictures += 1
            if _grey_area(picture) > _GREY_AREA:
                self._grey_pictures = self._pictures
            return self._pictures > max(_SHORTEST_CYCLE, self._grey_pictures * 4 / 3)
        return position.cycles > 0 and _grey_share(picture) < _GREY_SHARE


def _luma_samples(picture: av.VideoFrame) -> NDArray[np.uint8]:
    plane: Any = picture.planes[0]
    bits = picture.format.components[0].bits
    luma: Any = np.frombuffer(plane, np.uint8 if bits <= 8 else np.uint16).reshape(plane.height, -1)
    return np.asarray(luma[::8, : plane.width : 8] >> max(0, bits - 8), np.uint8)


def _grey_share(picture: av.VideoFrame) -> float:
    levels = _luma_samples(picture)
    return float(np.mean((levels >= 127) & (levels <= 129)))


def _grey_area(picture: av.VideoFrame) -> float:
    """By local means, which stay grey while motion adds detail to a missing reference."""
    means = cv2.blur(_luma_samples(picture), (4, 4))
    return float(np.mean((means >= 124) & (means <= 132)))


def _overwrite(picture: av.VideoFrame, source: av.VideoFrame) -> None:
    """The decoder predicts from this same memory, so the next pictures build on `source` in place of grey."""
    if (picture.width, picture.height, picture.format.name) == (source.width, source.height, source.format.name):
        for plane, source_plane in zip(picture.planes, source.planes, strict=True):
            if plane.buffer_size == source_plane.buffer_size:
                plane.update(bytes(source_plane))
