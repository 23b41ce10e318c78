"""Sightings merged into one find for each object, placed and ranked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uavdet.survey.classes import size_fit
from uavdet.survey.ground import Place, camera_place, moved, offset_between
from uavdet.survey.layout import Pairs
from uavdet.survey.matching import compare
from uavdet.survey.photos import Candidate
from uavdet.survey.placed import PlacedPhoto


class Sighting(NamedTuple):
    photo: PlacedPhoto
    row: int  # among its candidates

    @property
    def candidate(self) -> Candidate:
        return self.photo.candidates[self.row]


class Position(NamedTuple):
    place: Place | None
    error_m: float | None
    reason: str | None = None  # why there is no place, or only the camera's


@dataclass(frozen=True)
class Find:
    label: str
    sightings: list[Sighting]  # best first, at most one from a photo
    covered: int  # photos that show the spot
    size_m: float | None
    position: Position

    @property
    def score(self) -> float:
        return self.sightings[0].candidate.score

    @property
    def priority(self) -> float:
        seen_share = (len(self.sightings) + 1) / (self.covered + 2)  # five of five says more than one of one
        return self.score * seen_share * size_fit(self.label, self.size_m)


def merge(photos: Sequence[PlacedPhoto], pairs: Pairs) -> list[Find]:
    """The finds, best first."""
    links: list[tuple[bool, float, Sighting, Sighting]] = []
    in_view: dict[Sighting, set[PlacedPhoto]] = defaultdict(set)
    for (i, j), homography in pairs.items():
        first, second = photos[i], photos[j]
        if (overlap := compare(first, second, homography)) is None:
            continue
        for row, column in np.argwhere(overlap.costs <= 1).tolist():
            cost = overlap.costs[row, column]
            links.append((homography is None, cost, Sighting(first, row), Sighting(second, column)))
        for photo, other, rows in ((first, second, overlap.first_in_view), (second, first, overlap.second_in_view)):
            for row in np.flatnonzero(rows).tolist():
                in_view[Sighting(photo, row)].add(other)
    links.sort(key=lambda link: link[:2])  # texture is surer than pose
    finds = [_find(group, in_view) for group in _groups(photos, [link[2:] for link in links])]
    return sorted(finds, key=lambda find: -find.priority)


def _groups(photos: Sequence[PlacedPhoto], links: list[tuple[Sighting, Sighting]]) -> list[list[Sighting]]:
    """Join linked sightings, surest link first. Two boxes in one photo are two objects, and are never joined."""
    sightings = (Sighting(photo, row) for photo in photos for row in range(len(photo.candidates)))
    group_of = {sighting: {sighting.photo: sighting} for sighting in sightings}
    for first, second in links:
        smaller, larger = sorted((group_of[first], group_of[second]), key=len)
        if larger.keys().isdisjoint(smaller):
            larger.update(smaller)
            group_of.update(dict.fromkeys(smaller.values(), larger))
    return [list(group.values()) for group in {id(group): group for group in group_of.values()}.values()]


def _find(sightings: list[Sighting], in_view: dict[Sighting, set[PlacedPhoto]]) -> Find:
    sightings.sort(key=lambda sighting: -sighting.candidate.score)
    votes: dict[str, float] = defaultdict(float)
    covering = set()
    for sighting in sightings:
        votes[sighting.candidate.label] += sighting.candidate.score
        covering |= {sighting.photo, *in_view.get(sighting, ())}
    whole = [sighting for sighting in sightings if not sighting.photo.is_cut[sighting.row]]
    sizes = [photo.lengths_m[row] for photo, row in whole if np.isfinite(photo.lengths_m[row])]
    size = float(np.median(sizes)) if sizes else None
    return Find(max(votes, key=votes.__getitem__), sightings, len(covering), size, _position(whole, sightings))


def _position(whole: list[Sighting], sightings: list[Sighting]) -> Position:
    for group in (whole, sightings):
        placed = [
            (moved(camera_place(photo.pose), photo.offsets[row]), float(photo.errors[row]))
            for photo, row in group
            if photo.pose and np.isfinite(photo.errors[row])
        ]
        if placed:
            return _mean_position(*zip(*placed, strict=True))
    for photo, _ in sightings:
        if photo.pose and photo.obstacle:
            reason = f"this is the camera's position, as {photo.obstacle}"
            return Position(camera_place(photo.pose), photo.ground.reach(photo.pose), reason)
    return Position(
        None, None, sightings[0].photo.obstacle or "it is too near the horizon for its distance to be known"
    )


def _mean_position(places: Sequence[Place], errors: Sequence[float]) -> Position:
    """Photos share their errors, so more of them do not shrink the radius. If they disagree, it grows."""
    if len(places) == 1:
        return Position(places[0], errors[0])
    offsets = np.array([offset_between(places[0], place) for place in places])
    weights = 1 / np.square(errors)
    mean = np.average(offsets, axis=0, weights=weights)
    spread = np.sqrt(np.average(np.square(offsets - mean).sum(axis=1), weights=weights))
    return Position(moved(places[0], mean), max(min(errors), 2 * float(spread)))
