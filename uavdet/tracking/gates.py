"""Counting lines and zones, in pixels of the first frame."""

from __future__ import annotations

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.errors import OptionError
from uavdet.tracking.camera import Points

MARGIN = 0.25  # of an object's size: how far past a line it must get, so that a parked one's jitter is no crossing
MAX_COORDINATE = 1e6


@dataclass(eq=False)
class Line:
    name: str
    points: Points  # 2 x 2
    _last: dict[int, tuple[float, float]] = field(default_factory=dict)  # each track's last place: along, across

    kind = "line"

    @classmethod
    def parse(cls, text: str) -> Line:
        name, points = _parse(text, "--line NAME=X1,Y1,X2,Y2")
        if len(points) != 2 or np.linalg.norm(points[1] - points[0]) < 2:
            raise OptionError(f"the line {name} needs two different points, in pixels: NAME=X1,Y1,X2,Y2")
        return cls(name, points)

    @property
    def directions(self) -> tuple[str, ...]:
        """As the first frame shows them: against the line's normal, and with it."""
        run, rise = self.points[1] - self.points[0]
        if abs(run) >= abs(rise):
            return ("up", "down") if run > 0 else ("down", "up")
        return ("right", "left") if rise > 0 else ("left", "right")

    def events(self, ids: list[int], centres: Points, sizes: Points) -> list[tuple[int, str]]:
        """The tracks that have just crossed, each with its direction."""
        run, rise = self.points[1] - self.points[0]
        length = float(np.hypot(run, rise))
        places = (centres - self.points[0]) @ np.array([[run, -rise], [rise, run]]) / length
        crossed = []
        for track_id, (along, across), size in zip(ids, places.tolist(), sizes.tolist(), strict=True):
            last_along, last_across = self._last.setdefault(track_id, (along, across))
            if abs(across) < MARGIN * size:
                continue
            self._last[track_id] = along, across
            if across * last_across < 0:
                met_at = last_along + (along - last_along) * last_across / (last_across - across)
                if 0 <= met_at <= length:
                    crossed.append((track_id, self.directions[across > 0]))
        return crossed

    def interrupt(self) -> None:
        """A path that was not seen may have gone round the line."""
        self._last.clear()


@dataclass(eq=False)
class Zone:
    name: str
    points: Points  # N x 2
    _counted: set[int] = field(default_factory=set)

    kind = "zone"
    directions = ("",)

    @classmethod
    def parse(cls, text: str) -> Zone:
        name, points = _parse(text, "--zone NAME=X1,Y1,X2,Y2,X3,Y3,...")
        if len(points) < 3 or cv2.contourArea(points.astype(np.float32)) < 4:
            raise OptionError(f"the zone {name} needs three or more corners, in pixels and in order round its edge")
        return cls(name, points)

    def holds(self, x: float, y: float) -> bool:
        return cv2.pointPolygonTest(self.points.astype(np.float32), (x, y), False) >= 0

    def events(self, ids: list[int], centres: Points, sizes: Points) -> list[tuple[int, str]]:
        """The tracks that are inside for the first time."""
        entered = [
            track_id
            for track_id, centre in zip(ids, centres.tolist(), strict=True)
            if track_id not in self._counted and self.holds(*centre)
        ]
        self._counted.update(entered)
        return [(track_id, "") for track_id in entered]

    def interrupt(self) -> None:
        """A zone keeps no paths."""


Gate = Line | Zone


def outline_samples(gate: Gate) -> NDArray[np.float64]:
    """Points spread along a gate's edges, to tell how much of it is in view."""
    return np.linspace(gate.points, np.roll(gate.points, 1, 0), 32, dtype=np.float64).reshape(-1, 2)


def _parse(text: str, form: str) -> tuple[str, Points]:
    name, _, numbers = text.rpartition("=")
    try:
        points = np.array([float(number) for number in numbers.split(",")]).reshape(-1, 2)
    except ValueError:
        points = np.full((1, 2), np.nan)
    if not (name.strip() and name.isprintable() and (np.abs(points) < MAX_COORDINATE).all()):
        raise OptionError(f"give {form}, not {text!r:.80}")
    return name.strip(), points
