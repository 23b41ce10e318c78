"""Which of two overlapping photos' candidates may be one object."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.media.pose import Matrix
from uavdet.survey.alignment import transfer
from uavdet.survey.layout import baseline
from uavdet.survey.placed import PlacedPhoto

Mask = NDArray[np.bool_]

_PARALLAX = 0.015  # of the long side: objects stand above the ground on which photos are aligned
_SLACK_M = 1.0  # the same, for photos that are placed by their poses
_MOST_SHIFT_M = 8.0
_SHIFTS_TRIED = 300
_VOTERS = 40


class Overlap(NamedTuple):
    costs: Matrix  # first's x second's candidates: up to 1 where they may be one object
    first_in_view: Mask  # which of the first's candidates lie in the second photo
    second_in_view: Mask


def compare(first: PlacedPhoto, second: PlacedPhoto, homography: Matrix | None) -> Overlap | None:
    if homography is not None:
        return _by_texture(first, second, homography)
    between = baseline(first, second)
    return None if between is None else _by_pose(first, second, between)


def _by_texture(first: PlacedPhoto, second: PlacedPhoto, homography: Matrix) -> Overlap:
    forward = transfer(homography, first.centres)
    backward = transfer(np.linalg.inv(homography), second.centres)
    scales = np.linalg.norm(transfer(homography, first.centres + np.array([1.0, 0.0])) - forward, axis=1)
    lengths = np.maximum((first.lengths * scales)[:, None], second.lengths)
    distances = np.linalg.norm(forward[:, None] - second.centres, axis=2)
    costs = _costs(first, second, distances, lengths, _PARALLAX * second.side)
    return Overlap(costs, _in_frame(forward, second), _in_frame(backward, first))


def _by_pose(first: PlacedPhoto, second: PlacedPhoto, between: Matrix) -> Overlap:
    gaps = (second.offsets + between)[None] - first.offsets[:, None]
    lengths = np.maximum(first.lengths_m[:, None], second.lengths_m)
    shift = _common_shift(first, second, gaps)
    costs = _costs(first, second, np.linalg.norm(gaps - shift, axis=2), lengths, _SLACK_M)
    first_in_view = _in_outline(first.offsets - between + shift, second)
    return Overlap(costs, first_in_view, _in_outline(second.offsets + between - shift, first))


def _common_shift(first: PlacedPhoto, second: PlacedPhoto, gaps: Matrix) -> Matrix:
    """Errors of pose move a photo's objects together. This is the least shift that lines up the most of them."""
    lengths = np.linalg.norm(gaps, axis=2)
    limits = np.minimum(np.hypot(first.errors[:, None], second.errors), _MOST_SHIFT_M)
    possible = (lengths <= limits) & (first.families[:, None] == second.families)
    possible[np.flatnonzero(possible.any(axis=1))[_VOTERS:]] = False
    shifts = gaps[possible][np.argsort(lengths[possible], kind="stable")[:_SHIFTS_TRIED]]
    if not len(shifts):
        return np.zeros(2)
    agree = np.linalg.norm(shifts[:, None] - shifts, axis=2) <= _SLACK_M
    best: Matrix = shifts[agree[agree.sum(axis=1).argmax()]].mean(axis=0)
    return best


def _costs(first: PlacedPhoto, second: PlacedPhoto, distances: Matrix, lengths: Matrix, slack: float) -> Matrix:
    """The centre of a box that the photo's edge cuts may be half a length off."""
    shares = np.where(first.is_cut[:, None] | second.is_cut, 0.5, 0.2)
    return np.where(first.families[:, None] == second.families, distances / (slack + shares * lengths), np.inf)


def _in_frame(points: Matrix, photo: PlacedPhoto) -> Mask:
    return np.asarray(((points >= 0) & (points <= photo.size)).all(axis=1))


def _in_outline(offsets: Matrix, photo: PlacedPhoto) -> Mask:
    if photo.outline is None:
        return np.zeros(len(offsets), bool)
    outline = photo.outline.astype(np.float32)
    known = np.nan_to_num(offsets, nan=1e9).tolist()
    return np.array([cv2.pointPolygonTest(outline, point, False) >= 0 for point in known], bool)
