"""How the ground moves in the picture, by optical flow on a small grey copy of each frame."""

from __future__ import annotations

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.geometry import Size
from uavdet.media.images import Pixels, decode, read_header

MIN_POINTS = 12
MIN_QUALITY = 1e-4  # of a corner: a contrast of about six grey levels, which is above noise
MAX_ERROR = 1.0  # of a point that fits the motion, in pixels of the small copy
RENEW_BELOW = 0.6  # the share of the keyframe's points that must still fit
RETRY_BELOW = 0.35
LOST_BELOW = 0.2
_FLOW_END = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)

Matrix = NDArray[np.float64]  # 3 x 3 homography
Points = NDArray[np.floating[Any]]  # N x 2
Grey = NDArray[np.uint8]


def project(matrix: Matrix, points: Points) -> NDArray[np.float64]:
    moved = points @ matrix[:, :2].T + matrix[:, 2]
    return np.asarray(moved[:, :2] / moved[:, 2:], np.float64)


def small_grey(picture: Pixels | bytes, long_side: int) -> Grey:
    if isinstance(picture, bytes):
        header = read_header(picture)
        reduction = max(factor for factor in (1, 2, 4, 8) if factor == 1 or max(header.size) >= factor * long_side)
        picture = decode(picture, header, reduction)
    scale = long_side / max(picture.shape[:2])
    width, height = max(round(picture.shape[1] * scale), 1), max(round(picture.shape[0] * scale), 1)
    # Area averaging of the full picture would cost more than all the rest.
    doubled = cv2.cvtColor(cv2.resize(picture, (2 * width, 2 * height)), cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(doubled, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def shrinking(size: Size, grey: Grey) -> Matrix:
    """From a frame's pixels to those of its small copy."""
    return np.diag([grey.shape[1] / size.width, grey.shape[0] / size.height, 1])


class _Fit(NamedTuple):
    matrix: Matrix
    share: float  # of the points


class CameraMotion:
    """Compares each frame with a keyframe, and not with the frame before, so that a hovering drone does not drift."""

    def __init__(self, points: int) -> None:
        self._max_points = points
        self._keyframe: Grey | None = None
        self._points = np.empty((0, 2), np.float32)
        self._from_keyframe: Matrix = np.eye(3)

    @property
    def has_texture(self) -> bool:
        """Without it, as over calm water, the camera is taken to stand still."""
        return len(self._points) >= MIN_POINTS

    def update(self, grey: Grey, size: Size, boxes: NDArray[np.float32]) -> Matrix | None:
        """The motion since the last frame, in pixels of `size`, or None if the two do not match.

        `boxes` may move on their own, so no points are taken from them.
        """
        shrink = shrinking(size, grey)
        motion: Matrix | None = np.eye(3)
        share = 0.0
        if self._keyframe is not None and self.has_texture:
            before = self._from_keyframe
            share = self._follow(self._keyframe, grey) if grey.shape == self._keyframe.shape else 0
            moved = np.linalg.inv(shrink) @ self._from_keyframe @ np.linalg.inv(before) @ shrink
            motion = moved if share >= LOST_BELOW else None
        if share < RENEW_BELOW:
            self._start_from(grey, project(shrink, boxes.reshape(-1, 2)).reshape(-1, 4))
        return motion

    def _follow(self, keyframe: Grey, grey: Grey) -> float:
        """Update the motion since the keyframe. Returns the share of its points that fit."""
        fit = self._refine(keyframe, grey, self._from_keyframe, levels=3)
        if fit.share < RETRY_BELOW and (guess := match_features(keyframe, grey)) is not None:  # a jerk, or a fast turn
            again = self._refine(keyframe, grey, guess, levels=1)
            fit = again if again.share > fit.share else fit
        self._from_keyframe = fit.matrix
        return fit.share

    def _refine(self, keyframe: Grey, grey: Grey, guess: Matrix, levels: int) -> _Fit:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        aligned = cv2.warpPerspective(grey, guess, grey.shape[::-1], None, flags, cv2.BORDER_REPLICATE)
        moved, found, _ = cv2.calcOpticalFlowPyrLK(
            keyframe, aligned, self._points, self._points.copy(), winSize=(16, 16), maxLevel=levels, criteria=_FLOW_END
        )
        followed = found.ravel() > 0
        if followed.sum() < MIN_POINTS:
            return _Fit(guess, 0)
        rest, fits = cv2.findHomography(self._points[followed], moved[followed], cv2.RANSAC, MAX_ERROR, maxIters=300)
        if rest is None or fits.sum() < MIN_POINTS or not _is_plausible(np.asarray(rest), grey):
            return _Fit(guess, 0)
        return _Fit(guess @ rest, float(fits.sum() / len(self._points)))

    def _start_from(self, grey: Grey, boxes: NDArray[np.float64]) -> None:
        ground = np.full(grey.shape, 255, np.uint8)
        for left, top, right, bottom in (boxes + np.array([-2, -2, 3, 3])).clip(0).astype(int).tolist():
            ground[top:bottom, left:right] = 0
        spacing = (grey.size / self._max_points) ** 0.5 / 2
        corners, qualities = cv2.goodFeaturesToTrackWithQuality(grey, self._max_points, 0.01, spacing, ground)
        self._points = np.empty((0, 2), np.float32)
        if corners is not None:
            self._points = np.asarray(corners, np.float32).reshape(-1, 2)[np.ravel(qualities) >= MIN_QUALITY]
        self._keyframe = grey
        self._from_keyframe = np.eye(3)


def match_features(before: Grey, after: Grey) -> Matrix | None:
    """The shift, turn and zoom between two views of the same ground, however large. Slower than optical flow."""
    orb = cv2.ORB.create(nfeatures=400, nlevels=3, edgeThreshold=16)
    (starts, start_codes), (ends, end_codes) = (orb.detectAndCompute(grey, None) for grey in (before, after))
    if min(len(starts), len(ends)) < MIN_POINTS:
        return None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(start_codes, end_codes)
    pairs = np.array([(starts[match.queryIdx].pt, ends[match.trainIdx].pt) for match in matches], np.float32)
    if len(pairs) < MIN_POINTS:
        return None
    matrix, fits = cv2.estimateAffinePartial2D(pairs[:, 0].copy(), pairs[:, 1].copy())
    if matrix is None or fits.sum() < MIN_POINTS:
        return None
    motion = np.vstack([matrix, [0, 0, 1]])
    return motion if _is_plausible(motion, before) else None


def _is_plausible(matrix: Matrix, grey: Grey) -> bool:
    """A fit to points in one strip of the picture can fold or stretch the rest of it."""
    height, width = grey.shape
    corners = project(matrix, np.array([(0, 0), (width, 0), (width, height), (0, height)], float)).astype(np.float32)
    return cv2.isContourConvex(corners) and 0.5 < cv2.contourArea(corners, oriented=True) / grey.size < 2
