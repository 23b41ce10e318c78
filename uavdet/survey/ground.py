"""Pixels to places on flat ground, each with a radius that holds the true place about nine times in ten."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from geographiclib.geodesic import Geodesic
from numpy.typing import NDArray

from uavdet.media.pose import Matrix, Pose

Place = tuple[float, float]  # latitude and longitude, in degrees on WGS 84

_TILT_ERROR = math.radians(2)
_LEAST_DEPRESSION = 3 * _TILT_ERROR  # nearer the horizon, the distance is unknown
_COVERED_DEPRESSION = math.radians(15)  # beyond it, ground is too far and too hidden to count as looked at
_LEAST_HEIGHT_M = 1.0
_RELIEF = 0.2
_USUAL_CEILING_M = 120.0
_REACH = 2.0  # how far from the camera a photo shows things, in heights


@dataclass(frozen=True)
class Ground:
    offset_m: float | None = None  # its height above the take-off point
    error_m: float | None = None  # how far it departs from that

    def height(self, pose: Pose) -> float | None:
        """The camera's height above it."""
        if pose.height_m is None or pose.height_m - (self.offset_m or 0) < _LEAST_HEIGHT_M:
            return None
        return pose.height_m - (self.offset_m or 0)

    def height_error(self, height: float) -> float:
        """Pilots fly higher over rougher ground, so by default it is a share of the height."""
        if self.error_m is not None:
            return math.hypot(self.error_m, 1.0)  # with the barometer's drift
        return max(2.0, _RELIEF * height)

    def obstacle(self, pose: Pose) -> str | None:
        """Why the pixels of a photo cannot be placed."""
        known = {"height above take-off": pose.height_m, "camera angles": pose.attitude}
        if missing := [name for name, value in known.items() if value is None]:
            return "the photo gives no " + " or ".join(missing)
        if pose.lens is None:
            return "the photo gives no focal length, or was cropped or turned"
        if self.height(pose) is None:
            return "the camera was not above the ground's height: give --ground-offset"
        return None

    def reach(self, pose: Pose) -> float:
        """The radius about the camera for what it saw in an unknown direction."""
        return _REACH * (self.height(pose) or _USUAL_CEILING_M) + pose.gps_error_m


class Projection(NamedTuple):
    """Rows are NaN for points too near the horizon."""

    offsets: Matrix  # N x 2: metres east and north of the camera
    errors: Matrix  # N, in metres
    metres_a_pixel: Matrix  # N, across the line of sight


def project(pose: Pose, ground: Ground, points: NDArray[np.floating]) -> Projection:
    """N x 2 pixels of the upright image, for a photo with no `obstacle`."""
    height = ground.height(pose)
    assert height and pose.lens and pose.attitude
    rays = pose.rays(points)
    lengths = np.linalg.norm(rays, axis=1)
    depression = np.arcsin(rays[:, 2] / lengths)
    depression[depression < _LEAST_DEPRESSION] = np.nan
    depth = height / (lengths * np.sin(depression))
    distance = height / np.tan(depression)
    # An error in the focal length turns a ray most where it is 45 degrees off the axis.
    angle_error = np.hypot(_TILT_ERROR, pose.lens.error * np.sin(2 * np.arccos(np.minimum(1 / lengths, 1))) / 2)
    from_angles = height / np.tan(depression - angle_error) - distance
    from_heading = distance * 2 * math.sin(math.radians(pose.attitude.heading_error_deg) / 2)
    from_height = distance * ground.height_error(height) / height
    errors = np.sqrt(pose.gps_error_m**2 + from_angles**2 + from_heading**2 + from_height**2)
    return Projection(rays[:, [1, 0]] * depth[:, None], errors, depth / pose.lens.focal)


def footprint(pose: Pose, ground: Ground, width: int, height: int) -> Matrix | None:
    """The outline of the ground that a photo covers, in metres east and north of the camera."""
    above = ground.height(pose)
    if above is None or ground.obstacle(pose):
        return None
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height], [0, 0]])
    border = np.concatenate([np.linspace(start, end, 4, endpoint=False) for start, end in pairwise(corners)])
    rays = pose.rays(border)
    least_down = np.hypot(rays[:, 0], rays[:, 1]) * math.tan(_COVERED_DEPRESSION)
    if (rays[:, 2] <= least_down).all():
        return None
    outline: Matrix = rays[:, [1, 0]] * above / np.maximum(rays[:, 2], least_down)[:, None]
    return outline


def camera_place(pose: Pose) -> Place:
    return pose.latitude, pose.longitude


def moved(place: Place, offset: Matrix) -> Place:
    """The place that lies `offset` metres east and north of another."""
    line = Geodesic.WGS84.Direct(*place, math.degrees(math.atan2(*offset)), math.hypot(*offset))
    return line["lat2"], line["lon2"]


def offset_between(start: Place, end: Place) -> Matrix:
    """The inverse of `moved`."""
    line = Geodesic.WGS84.Inverse(*start, *end)
    azimuth = math.radians(line["azi1"])
    return np.array([line["s12"] * math.sin(azimuth), line["s12"] * math.cos(azimuth)])
