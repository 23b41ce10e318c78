"""The one step from a frame to its result, for video files, WebSocket streams and sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from uavdet.detections import Detections
from uavdet.media.images import Pixels
from uavdet.options import Options

Picture = Pixels | bytes  # upright RGB, or an encoded image
Observer = Callable[[Detections, Picture], None]


class FrameStep:
    """Holds what one sequence of frames has in common. The caller runs the network, with `options`.

    `options` come from `Detector.resolve`. `live` frames are tiled only if `tile` was given. Each observer gets every
    result with its picture, in order.
    """

    def __init__(self, options: Options, *, live: bool = False, observers: Iterable[Observer] = ()) -> None:
        untiled = live and "tile" not in options.model_fields_set
        self.options = options.updated(tile="off") if untiled else options
        self._observers = list(observers)

    def finish(
        self, found: Detections, picture: Picture, index: int, time_s: float | None = None, *, damaged: bool = False
    ) -> Detections:
        """A frame's result, from what the network found in it. Call in frame order, one at a time; gaps are fine."""
        result = replace(found, frame=index, time_s=time_s, damaged=damaged)
        for observer in self._observers:
            observer(result, picture)
        return result
