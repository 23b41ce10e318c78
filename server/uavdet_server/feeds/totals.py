"""How many objects of each class a source has tracked, and the best sighting of each."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from uavdet.detections import NO_TRACK, Detections
from uavdet.frames import Picture

_TRACKS_KEPT = 50_000  # the latest seen; far more than a tracker holds at once

OnBest = Callable[[Detections, int, Picture], None]  # a result, the track's row in it, and its picture


@dataclass
class _Track:
    label: str
    best: tuple[bool, float] = (False, -1)  # a whole picture beats a damaged one, then the higher score wins


class TrackTotals:
    """An observer of the frame step. A track counts once, under its latest class."""

    def __init__(self, on_best: OnBest | None = None) -> None:
        self._on_best = on_best
        self._tracks: OrderedDict[int, _Track] = OrderedDict()
        self._counts = Counter[str]()
        self.totals: dict[str, int] = {}  # replaced whole, so that any thread may read it

    def __call__(self, found: Detections, picture: Picture) -> None:
        if found.track_ids is None:
            return
        rows = zip(found.track_ids.tolist(), found.labels, found.scores.tolist(), strict=True)
        for row, (track_id, label, score) in enumerate(rows):
            if track_id == NO_TRACK:
                continue
            track = self._count(track_id, label)
            if (not found.damaged, score) > track.best:
                track.best = not found.damaged, score
                if self._on_best:
                    self._on_best(found, row, picture)
        while len(self._tracks) > _TRACKS_KEPT:
            self._tracks.popitem(last=False)
        self.totals = dict(+self._counts)

    def _count(self, track_id: int, label: str) -> _Track:
        if track := self._tracks.get(track_id):
            self._counts[track.label] -= 1
            self._tracks.move_to_end(track_id)
            track.label = label
        else:
            track = self._tracks[track_id] = _Track(label)
        self._counts[label] += 1
        return track
