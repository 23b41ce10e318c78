"""The one step from a frame to its result, for video files, WebSocket streams and sources."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uavdet.detections import Detections
from uavdet.media.images import Pixels
from uavdet.names import class_mask
from uavdet.options import Options
from uavdet.tracking.tracker import FRAME_S, LOW_CONF, Tracker

Picture = Pixels | bytes  # upright RGB, or an encoded image
Observer = Callable[[Detections, Picture], None]

_MAX_TRACKED = 10_000  # boxes of a frame, with the weak ones


class _Stamp(NamedTuple):
    frame: int
    time_s: float | None
    clock_s: float


class FrameStep:
    """Holds what one sequence of frames has in common. The caller runs the network, with the step's `options`.

    The given `options` come from `Detector.resolve`. `live` frames are tiled only if `tile` was given. Each observer
    gets every result with its picture, in order.
    """

    def __init__(
        self, options: Options, *, live: bool = False, track: bool = False, observers: Iterable[Observer] = ()
    ) -> None:
        self._asked = options
        self._observers = list(observers)
        self._tracker = None
        self._last: _Stamp | None = None
        self.options = options
        if live and "tile" not in options.model_fields_set:
            self.options = self.options.updated(tile="off")
        if track:
            if options.conf is None:
                raise ValueError("tracking needs options from Detector.resolve")
            self._tracker = Tracker(options.conf)
            # A car that is taken for a van in some frames must not lose its track to a filter.
            self.options = self.options.updated(
                conf=min(options.conf, LOW_CONF), classes=None, max_detections=max(options.max_detections, _MAX_TRACKED)
            )

    def finish(
        self, found: Detections, picture: Picture, index: int, time_s: float | None = None, *, damaged: bool = False
    ) -> Detections:
        """A frame's result, from what the network found in it. Call in frame order, one at a time; gaps are fine."""
        result = replace(found, frame=index, time_s=time_s, damaged=damaged)
        if self._tracker:
            seconds = self._seconds_to(_Stamp(index, time_s, time.monotonic()))
            result = self._as_asked(self._tracker.update(result, picture, seconds))
        for observer in self._observers:
            observer(result, picture)
        return result

    def _seconds_to(self, now: _Stamp) -> float:
        last, self._last = self._last, now
        if last is None:
            return FRAME_S
        if now.time_s is not None and last.time_s is not None and now.time_s > last.time_s:
            return now.time_s - last.time_s
        # Images carry no time, and a source's starts again with its link. A client may send faster than it filmed.
        return max(now.clock_s - last.clock_s, (now.frame - last.frame) * FRAME_S)

    def _as_asked(self, found: Detections) -> Detections:
        if self._asked.classes is not None:
            found = found[np.array(class_mask(found.class_names, self._asked.classes))[found.class_ids]]
        if len(found) > self._asked.max_detections:
            found = replace(found[: self._asked.max_detections], truncated=True)
        return found
