"""Tells when a source's pictures come, but cannot be trusted to show what is there."""

import math
from typing import TYPE_CHECKING, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from uavdet.media.decoder import Frame

Condition = Literal["ok", "damaged", "blank", "frozen"]

WARNINGS: dict[Condition, str] = {
    "damaged": "video data is being lost, so objects may be missed",
    "blank": "the picture is black or of one colour",
    "frozen": "the picture is frozen, or nothing at all moves in it",
}

_SAMPLE_S = 0.5
_DAMAGED_S = 3  # for which one loss is shown
_BLANK_S = 1
_FROZEN_S = 4  # longer than a thermal camera's pause to calibrate
_CELL = 8  # pixels; means over cells take out the noise of the sensor and the encoder
_BLANK_LEVELS = 8
_FROZEN_LEVELS = 4


class PictureHealth:
    """Times are in seconds, on any one clock."""

    def __init__(self) -> None:
        self._sampled_at = -math.inf
        self._lost_at = -math.inf
        self._blank_since = math.inf
        self._still: NDArray[np.uint8] | None = None
        self._still_since = math.inf

    def judge(self, frame: "Frame", now: float) -> Condition:
        if frame.damaged:
            self._lost_at = now
        if now - self._sampled_at >= _SAMPLE_S:
            self._sample(frame, now)
        if self._sampled_at - self._blank_since >= _BLANK_S:
            return "blank"
        if self._sampled_at - self._still_since >= _FROZEN_S:
            return "frozen"
        return "damaged" if now - self._lost_at < _DAMAGED_S else "ok"

    def _sample(self, frame: "Frame", now: float) -> None:
        self._sampled_at = now
        height, width = frame.pixels.shape[:2]
        size = max(1, width // _CELL), max(1, height // _CELL)
        cells = np.asarray(cv2.resize(frame.pixels, size, interpolation=cv2.INTER_AREA), np.uint8)
        is_blank = max(np.ptp(cells[..., channel]) for channel in range(3)) <= _BLANK_LEVELS
        self._blank_since = min(self._blank_since, now) if is_blank else math.inf
        still = self._still
        if still is None or still.shape != cells.shape or cv2.absdiff(still, cells).max() > _FROZEN_LEVELS:
            self._still = cells
            self._still_since = now
