"""Counts tracks in all, at lines and in zones, by class and by interval of time."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavdet.detections import NO_TRACK, Detections
from uavdet.errors import OptionError
from uavdet.geometry import Size, area
from uavdet.media.images import Pixels
from uavdet.tracking.camera import Matrix, Points, project
from uavdet.tracking.gates import Gate, Zone, outline_samples
from uavdet.tracking.ground import Ground
from uavdet.tracking.tracker import FRAME_S, MEMORY_S

MIN_INTERVAL_S = 0.1
PATH_STEP = 4  # pixels


@dataclass
class Track:
    label: str  # the latest, which is settled over the track's life
    first_s: float
    last_s: float
    path: list[tuple[float, float]] = field(default_factory=list)  # in pixels of the first frame


class Event(NamedTuple):
    gate: Gate | None  # None for a new track
    direction: str
    track_id: int
    time_s: float


class Row(NamedTuple):
    """A line of counts.csv."""

    kind: str
    name: str
    direction: str
    label: str
    start_s: float
    end_s: float
    number: int | None  # None where nothing could be seen
    in_view: float  # the share of the interval and of the gate


class TrackCounter:
    """Give it each tracked frame of one video, in order."""

    def __init__(self, gates: Sequence[Gate], every_s: float | None = None) -> None:
        if every_s is not None and not MIN_INTERVAL_S <= every_s < math.inf:
            raise OptionError(f"--every must be at least {MIN_INTERVAL_S} seconds, not {every_s}")
        if len({(gate.kind, gate.name) for gate in gates}) < len(gates):
            raise OptionError("two lines, or two zones, have the same name")
        self.gates = gates
        self.ground = Ground()
        self.tracks: dict[int, Track] = {}
        self.events: list[Event] = []
        self.to_frame: Matrix | None = None  # from the first frame to the latest; None while the view is lost
        self.lost: list[tuple[float, float]] = []  # from and to, in seconds
        self._every_s = every_s
        self._samples: dict[Gate, Points] = {}
        self._last_s: float | None = None
        self._frame_s = FRAME_S
        self._in_view_s: dict[Gate | None, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        self._shares: dict[Gate | None, float] = {}  # of each gate that the latest frame shows

    def update(self, found: Detections, picture: Pixels) -> None:
        if found.track_ids is None or found.time_s is None:
            raise ValueError("counting needs the tracked frames of a video")
        if self._last_s is None:
            self._samples = {gate: _samples_in_picture(gate, Size(found.width, found.height)) for gate in self.gates}
        was_lost = bool(self.lost) and self.to_frame is None
        self.to_frame = self.ground.update(found, picture)
        self._add_time(found.time_s, Size(found.width, found.height))
        confirmed = found.track_ids != NO_TRACK
        ids = found.track_ids[confirmed].tolist()
        self._add_sightings(ids, found[confirmed].labels, found.time_s)
        if self.to_frame is not None:
            self._add_places(ids, found.boxes[confirmed], self.to_frame, found.time_s)
            return
        since = self.lost.pop()[0] if was_lost else found.time_s
        self.lost.append((since, self.end_s))
        for gate in self.gates:
            gate.interrupt()

    @property
    def end_s(self) -> float:
        return 0 if self._last_s is None else self._last_s + self._frame_s

    def rows(self, labels: Collection[str], *, whole: bool = False) -> Iterator[Row]:
        """Counts of these classes for each interval, or for the `whole` video."""
        every_s = None if whole else self._every_s
        numbers = Counter(
            (event.gate, event.direction, self.tracks[event.track_id].label, _interval(event.time_s, every_s))
            for event in self.events
        )
        last = _interval(self._last_s or 0, every_s)
        for interval in range(last + 1):
            start_s = interval * (every_s or 0)
            end_s = min(start_s + (every_s or math.inf), self.end_s)
            for gate in (None, *self.gates):
                seen = self._in_view_s[gate]
                seen_s = sum(seen.values()) if whole else seen[interval]
                if interval == last:
                    seen_s += self._shares[gate] * self._frame_s
                in_view = min(seen_s / (end_s - start_s), 1)
                kind, name = (gate.kind, gate.name) if gate else ("total", "")
                for direction in gate.directions if gate else ("",):
                    for label in labels:
                        number = numbers[gate, direction, label, interval]
                        shown = number if number or in_view else None
                        yield Row(kind, name, direction, label, start_s, end_s, shown, in_view)

    def _add_time(self, time_s: float, size: Size) -> None:
        """A frame stands for the time until the next one, unless many are missing between them."""
        if self._last_s is not None:
            if time_s - self._last_s <= MEMORY_S:
                self._frame_s = time_s - self._last_s or self._frame_s
            for gate, share in self._shares.items():
                self._in_view_s[gate][_interval(self._last_s, self._every_s)] += share * self._frame_s
        self._last_s = time_s
        self._shares = {gate: self._share_in_view(gate, size) for gate in (None, *self.gates)}

    def _share_in_view(self, gate: Gate | None, size: Size) -> float:
        if gate is None:
            return 1
        if self.to_frame is None:
            return 0
        samples = self._samples[gate]
        ahead = samples @ self.to_frame[2, :2] + self.to_frame[2, 2] > 0  # of the camera
        return float((ahead & _in_picture(project(self.to_frame, samples), size)).mean())

    def _add_sightings(self, ids: list[int], labels: list[str], time_s: float) -> None:
        for track_id, label in zip(ids, labels, strict=True):
            if track_id not in self.tracks:
                self.tracks[track_id] = Track(label, time_s, time_s)
                self.events.append(Event(None, "", track_id, time_s))
            self.tracks[track_id].label = label
            self.tracks[track_id].last_s = time_s

    def _add_places(self, ids: list[int], boxes: NDArray[np.float32], to_frame: Matrix, time_s: float) -> None:
        centres = project(np.asarray(np.linalg.inv(to_frame), np.float64), (boxes[:, :2] + boxes[:, 2:]) / 2)
        for track_id, (x, y) in zip(ids, centres.tolist(), strict=True):
            path = self.tracks[track_id].path
            if not path or math.dist(path[-1], (x, y)) >= PATH_STEP:
                path.append((x, y))
        for gate in self.gates:
            for track_id, direction in gate.events(ids, centres, np.sqrt(area(boxes))):
                self.events.append(Event(gate, direction, track_id, time_s))


def _interval(time_s: float, every_s: float | None) -> int:
    return int(round(time_s / every_s, 6)) if every_s else 0


def _in_picture(points: Points, size: Size) -> NDArray[np.bool_]:
    return np.asarray(((points >= -1) & (points <= np.add(size, 1))).all(1))


def _samples_in_picture(gate: Gate, size: Size) -> Points:
    samples = outline_samples(gate)
    inside = _in_picture(samples, size)
    if isinstance(gate, Zone) and not inside.any() and gate.holds(size.width / 2, size.height / 2):
        return np.array([(size.width / 2, size.height / 2)])
    if not inside.any():
        raise OptionError(f"the {gate.kind} {gate.name} lies outside the first frame, which is {size} pixels")
    return samples[inside]
