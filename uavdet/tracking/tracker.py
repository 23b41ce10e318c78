"""Gives each object of a video an id, and a class that is settled over its life."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from uavdet.detections import NO_TRACK, Detections
from uavdet.geometry import Size
from uavdet.media.images import Pixels
from uavdet.tracking.assignment import Floats, Rows, assign, nearby
from uavdet.tracking.camera import CameraMotion, small_grey
from uavdet.tracking.tracks import BOX_NOISE, Tracks

LOW_CONF = 0.15  # boxes between this and the user's threshold carry a track, but start none
FLOW_SIDE = 256
FLOW_POINTS = 64
FRAME_S = 1 / 30
MAX_GAP_S = 5.0  # between two frames that are compared

# How long a track waits for its object.
MEMORY_S = 2.0
TENTATIVE_MEMORY_S = 0.1
LEAVING_MEMORY_S = 0.3
LEAVING_SPEED = 0.5  # sizes of the object a second

# A track's evidence is the sum of its scores, less a doubt for each frame.
CONFIRM_AT = 1.5
DOUBT = 1.2  # times the threshold
MAX_DOUBT = 0.3
MAX_WEIGHT = 3.0  # a frame counts for the dropped ones before it too

# The terms of a pair's cost, which is twice a negative log-likelihood.
MAX_COST = 25.0
MAX_REACH = 2.0  # in sizes of the object
SIDE_NOISE = 0.25  # of the logarithm of a side
CLASS_COST = 3.0
LOW_COST = 6.0
TENTATIVE_COST = 8.0

# A box that overlaps a better one this much starts no track.
TWIN_IOU = 0.7
PIECE_INSIDE = 0.6  # of the smaller box


class Tracker:
    def __init__(self, conf: float) -> None:
        self._conf = conf
        self._camera = CameraMotion(FLOW_POINTS)
        self._tracks: Tracks | None = None
        self._size: Size | None = None
        self._last_id = 0

    def update(self, found: Detections, picture: Pixels | bytes, seconds: float) -> Detections:
        """`found`, with ids and settled classes, less the boxes below the threshold.

        `found` holds the scores above LOW_CONF. `seconds` have passed since the last frame.
        """
        size = Size(found.width, found.height)
        boxes = found.boxes.astype(np.float64)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        sides = (boxes[:, 2:] - boxes[:, :2]).clip(1)
        strong = found.scores > np.float32(self._conf)
        motion = self._camera.update(small_grey(picture, FLOW_SIDE), size, found.boxes[strong])
        if self._tracks is None or size != self._size or seconds > MAX_GAP_S:
            self._tracks = Tracks.start(centres[:0], sides[:0], len(found.class_names))
            self._size = size
        tracks = self._tracks
        tracks.predict(seconds, np.eye(3) if motion is None else motion)

        twin, piece = _repeats(found, centres, sides)
        rows, matched = _match(tracks, found, centres, sides, strong & ~piece, ~twin)
        tracks.correct(rows, centres[matched], sides[matched])
        new = strong & ~twin & ~piece
        new[matched] = False
        if new.any():
            rows = np.append(rows, len(tracks) + np.arange(new.sum()))
            matched = np.append(matched, np.flatnonzero(new))
            tracks.extend(Tracks.start(centres[new], sides[new], len(found.class_names)))
        self._add_evidence(tracks, rows, found.scores[matched], found.class_ids[matched], seconds)

        track_ids = np.full(len(found), NO_TRACK, np.int64)
        track_ids[matched] = tracks.ids[rows]
        class_ids = found.class_ids.copy()
        class_ids[matched] = tracks.votes[rows].argmax(1)
        tracks.keep(tracks.unseen_s <= _memory_s(tracks, size))
        return replace(found, class_ids=class_ids, track_ids=track_ids)[strong]

    def _add_evidence(
        self, tracks: Tracks, rows: Rows, scores: Floats, class_ids: NDArray[np.int64], seconds: float
    ) -> None:
        seen_before = tracks.votes[rows].any(1)
        tracks.votes[rows, class_ids] += scores
        support = np.full(len(tracks), -min(DOUBT * self._conf, MAX_DOUBT))
        support[rows] += scores
        weight = min(max(seconds / FRAME_S, 1), MAX_WEIGHT)
        tracks.evidence = (tracks.evidence + weight * support).clip(0)
        confirmed = rows[seen_before & (tracks.evidence[rows] >= CONFIRM_AT) & (tracks.ids[rows] == NO_TRACK)]
        tracks.ids[np.sort(confirmed)] = self._last_id + 1 + np.arange(len(confirmed))
        self._last_id += len(confirmed)


def _memory_s(tracks: Tracks, size: Size) -> Floats:
    """A track that drives out of the picture ends soon, or it would take the next object that comes in."""
    at_edge = (tracks.centres < tracks.sides) | (tracks.centres > size - tracks.sides)
    outward_speeds = tracks.velocities * np.sign(tracks.centres - np.divide(size, 2))
    leaving = (at_edge & (outward_speeds > LEAVING_SPEED * np.sqrt(tracks.areas)[:, None])).any(1)
    return np.where(tracks.ids == NO_TRACK, TENTATIVE_MEMORY_S, np.where(leaving, LEAVING_MEMORY_S, MEMORY_S))


def _repeats(found: Detections, centres: Floats, sides: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The boxes that are a better box under another label, and those that may be a piece of one of their class."""
    a, b = nearby(centres, sides.max(1) / 2, centres)
    better, worse = np.minimum(a, b)[a != b], np.maximum(a, b)[a != b]
    first, second = found.boxes[better], found.boxes[worse]
    shared = (np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])).clip(0).prod(1)
    areas = sides[:, 0] * sides[:, 1]
    twin, piece = np.zeros((2, len(found)), np.bool_)
    twin[worse[shared > TWIN_IOU * (areas[better] + areas[worse] - shared)]] = True
    same_class = found.class_ids[better] == found.class_ids[worse]
    piece[worse[same_class & (shared > PIECE_INSIDE * np.minimum(areas[better], areas[worse]))]] = True
    return twin, piece


def _match(
    tracks: Tracks,
    found: Detections,
    centres: Floats,
    sides: Floats,
    trusted: NDArray[np.bool_],
    usable: NDArray[np.bool_],
) -> tuple[Rows, Rows]:
    """Rows of `tracks`, and the row of `found` that continues each."""
    variances, areas = tracks.variances, tracks.areas
    reach = np.sqrt(np.minimum(MAX_COST * variances, MAX_REACH**2 * areas))
    rows, columns = nearby(tracks.centres, reach, centres)
    distance = np.square(centres[columns] - tracks.centres[rows]).sum(1) / variances[rows]
    vagueness = 2 * np.log(variances / areas / BOX_NOISE**2)[rows]
    shape = np.square(np.log(sides[columns] / tracks.sides[rows]) / SIDE_NOISE).sum(1)
    class_share = tracks.votes[rows, found.class_ids[columns]] / tracks.votes.sum(1)[rows]
    costs = distance + vagueness + shape + CLASS_COST * (1 - class_share)
    costs += LOW_COST * ~trusted[columns] + TENTATIVE_COST * (tracks.ids[rows] == NO_TRACK)
    possible = (costs < MAX_COST) & usable[columns]
    return assign(rows[possible], columns[possible], MAX_COST - costs[possible])
