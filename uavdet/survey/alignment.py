"""Aligns overlapping photos by their texture. GPS and compass alone cannot tell one parked car from the next."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.media.images import Pixels
from uavdet.media.pose import Matrix

FEATURE = np.dtype([("point", "<f4", 2), ("descriptor", "u1", 32)])
Features = NDArray[np.void]

_SIDE = 1000  # of the picture in which features are found
_FEATURES = 1500
_GRID = 6
_LEAST_INLIERS = 15
_INLIER_DISTANCE = 0.005  # as a share of the image's long side
_MOST_SCALE = 4
_POINTS_KEPT = 16


class Alignment(NamedTuple):
    homography: Matrix  # from pixels of the first photo to those of the second
    shared: Matrix  # some of the first photo's points that the second shows
    inliers: int

    def inverse(self) -> "Alignment":
        homography = np.asarray(np.linalg.inv(self.homography), np.float64)
        return Alignment(homography, transfer(self.homography, self.shared), self.inliers)


def find_features(pixels: Pixels, width: int) -> Features:
    """ORB features of a reduced picture, at their places in the photo, whose full width is `width`."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if (scale := _SIDE / max(grey.shape)) < 1 and min(grey.shape) * scale >= 1:
        grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    orb = cv2.ORB.create(8 * _FEATURES, nlevels=4, fastThreshold=7)
    if min(grey.shape) <= 2 * orb.getEdgeThreshold():
        return np.zeros(0, FEATURE)
    # The strongest corners crowd into trees, which are not on the ground, so each cell of a grid gets its share.
    points = orb.detect(grey)
    if not points:
        return np.zeros(0, FEATURE)
    cells = (np.asarray(cv2.KeyPoint.convert(points)) * _GRID / grey.shape[::-1]).astype(int) @ (1, _GRID)
    order = np.lexsort(([-point.response for point in points], cells))
    rank_in_cell = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    kept, descriptors = orb.compute(grey, [points[i] for i in order[rank_in_cell < _FEATURES // _GRID**2]])
    features = np.zeros(len(kept), FEATURE)
    if kept:
        features["point"] = np.multiply([point.pt for point in kept], width / grey.shape[1])
        features["descriptor"] = descriptors
    return features


def align(first: Features, second: Features, side: int) -> Alignment | None:
    """None if the photos share too little. `side` is the second's long side."""
    if min(len(first), len(second)) < _LEAST_INLIERS:
        return None
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(first["descriptor"].copy(), second["descriptor"].copy(), k=2)
    matches = {best.trainIdx: best.queryIdx for best, other in pairs if best.distance < 0.8 * other.distance}
    if len(matches) < _LEAST_INLIERS:
        return None
    start, end = first["point"][list(matches.values())], second["point"][list(matches)]
    found, inliers = cv2.findHomography(start, end, cv2.USAC_DEFAULT, _INLIER_DISTANCE * side)
    if found is None or inliers.sum() < _LEAST_INLIERS:
        return None
    homography = np.asarray(found, np.float64)
    shared = start[inliers.ravel() > 0].astype(np.float64)
    homography /= homography[2] @ (*shared.mean(axis=0), 1)
    if not _MOST_SCALE**-2 < np.linalg.det(homography) < _MOST_SCALE**2:
        return None
    return Alignment(homography, shared[:: max(len(shared) // _POINTS_KEPT, 1)].copy(), len(shared))


def transfer(homography: NDArray[np.floating], points: NDArray[np.floating]) -> Matrix:
    """N x 2 points in the other photo. Those behind its camera are NaN."""
    moved = np.column_stack([points, np.ones(len(points))]) @ homography.T
    return np.asarray(moved[:, :2] / np.where(moved[:, 2:] > 0, moved[:, 2:], np.nan), np.float64)
