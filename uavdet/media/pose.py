"""Where a photo was taken, which way the camera looked, and through what lens, from its EXIF and XMP."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.media.images import Header, orientation_steps
from uavdet.media.metadata import Metadata

Matrix = NDArray[np.float64]

# Each error is a bound that holds about nine times in ten.
_GPS_ERROR_M = 5.0
_RTK_ERROR_M = 0.3
_HEADING_ERROR_DEG = 5.0  # a magnetic compass
_FOCAL_ERROR = 0.07  # a focal length in whole millimetres, and unknown distortion
_CALIBRATED_FOCAL_ERROR = 0.01
_RTK_FIXED = 50
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MM_IN_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}  # EXIF's FocalPlaneResolutionUnit
_CAMERA_ASPECTS = (4 / 3, 3 / 2, 16 / 9)
_UNDISTORT_UNTIL = (cv2.TERM_CRITERIA_COUNT + cv2.TERM_CRITERIA_EPS, 50, 0.01)
_FORWARD_CAMERA = np.array([[0.0, 0, 1], [1, 0, 0], [0, 1, 0]])  # right, down, ahead to north, east, down


@dataclass(frozen=True)
class Lens:
    """OpenCV's camera model, in pixels of the stored image."""

    focal: float
    centre: tuple[float, float]
    error: float = _FOCAL_ERROR  # as a share of the focal length
    distortion: tuple[float, ...] = ()


@dataclass(frozen=True)
class Attitude:
    rotation: tuple[float, ...]  # 3 x 3, from the camera's right, down and ahead to north, east and down
    heading_error_deg: float = _HEADING_ERROR_DEG


@dataclass(frozen=True)
class Pose:
    latitude: float
    longitude: float
    gps_error_m: float
    height_m: float | None  # above take-off
    attitude: Attitude | None
    lens: Lens | None
    stored_size: tuple[int, int]
    orientation: int = 1

    def rays(self, points: NDArray[np.floating]) -> Matrix:
        """For N x 2 pixels of the upright image: north, east and down for each unit along the camera's axis."""
        assert self.attitude and self.lens
        (x, y), focal = self.lens.centre, self.lens.focal
        stored = self._stored(points)
        if self.lens.distortion and len(stored):
            camera = np.array([[focal, 0, x], [0, focal, y], [0, 0, 1]])
            distortion = np.array(self.lens.distortion)
            ideal = cv2.undistortImagePoints(stored[:, None], camera, distortion, None, _UNDISTORT_UNTIL)
            stored = np.asarray(ideal, np.float64).reshape(-1, 2)
        in_camera = np.column_stack([(stored - (x, y)) / focal, np.ones(len(stored))])
        return np.asarray(in_camera @ np.reshape(self.attitude.rotation, (3, 3)).T)

    def turned(self, degrees: float) -> "Pose":
        """The same, with the heading moved clockwise."""
        assert self.attitude
        rotation = _rotation(degrees, 0, 0) @ np.reshape(self.attitude.rotation, (3, 3))
        return replace(self, attitude=Attitude(_flat(rotation), 2 * _HEADING_ERROR_DEG))

    def _stored(self, points: NDArray[np.floating]) -> Matrix:
        """The gimbal's angles are those of the sensor, whatever EXIF's orientation says."""
        transpose, *mirrored = orientation_steps(self.orientation)
        size = self.stored_size[::-1] if transpose else self.stored_size
        unmirrored = np.where(mirrored, np.subtract(size, points), points).astype(np.float64)
        return np.ascontiguousarray(unmirrored[:, ::-1] if transpose else unmirrored)


def read_pose(data: bytes, header: Header) -> Pose | None:
    """None if the photo has no GPS position."""
    fields = Metadata(data)
    position = _position(fields)
    if position is None:
        return None
    height = fields.number("RelativeAltitude", "AboveGroundAltitude")
    size = header.stored.width, header.stored.height
    return Pose(
        *position, _gps_error(fields), height, _attitude(fields), _lens(fields, *size), size, header.orientation
    )


def _position(fields: Metadata) -> tuple[float, float] | None:
    latitude = _coordinate(fields, "GPSLatitude", "NS", "GpsLatitude")
    longitude = _coordinate(fields, "GPSLongitude", "EW", "GpsLongitude", "GpsLongtitude")  # DJI's spelling
    if latitude is None or longitude is None or abs(latitude) > 90 or abs(longitude) > 180:
        return None
    has_no_fix = fields.text("GPSStatus") == "V" or fields.text("GpsStatus") == "Invalid" or latitude == longitude == 0
    return None if has_no_fix else (latitude, longitude)


def _coordinate(fields: Metadata, name: str, hemispheres: str, *xmp_names: str) -> float | None:
    parts, hemisphere = fields.numbers(name), fields.text(name + "Ref").upper()
    if not parts or hemisphere not in list(hemispheres):
        return fields.number(*xmp_names)
    degrees = sum(abs(part) / 60**power for power, part in enumerate(parts[:3]))
    return float(degrees if hemisphere == hemispheres[0] else -degrees)


def _gps_error(fields: Metadata) -> float:
    if fields.number("RtkFlag") == _RTK_FIXED:
        return _RTK_ERROR_M
    stated = fields.number("GPSXYAccuracy", "GPSHPositioningError") or 0  # one standard deviation
    return max(2 * stated, _RTK_ERROR_M) if stated > 0 else _GPS_ERROR_M


def _attitude(fields: Metadata) -> Attitude | None:
    yaw, pitch, roll = (fields.number(f"Gimbal{axis}Degree") for axis in ("Yaw", "Pitch", "Roll"))
    if yaw is not None and pitch is not None and (yaw or pitch or roll):  # some models write zeros for all three
        error = _HEADING_ERROR_DEG
        heading = fields.number("FlightYawDegree")
        if yaw == 0 and heading and not roll:  # and others for the yaw alone, but the gimbal may also face north
            yaw, error = heading, max(error, abs(math.remainder(heading, 360)))
        return Attitude(_flat(_rotation(yaw, pitch, roll or 0) @ _FORWARD_CAMERA), error)
    yaw, pitch, roll = (fields.number(axis) for axis in ("Yaw", "Pitch", "Roll"))
    if yaw is None or pitch is None or roll is None or fields.number("AboveGroundAltitude") is None:
        return None
    # In Pix4D's fields, which Parrot, senseFly and Autel write, a camera with no pitch looks down.
    return Attitude(_flat(_rotation(yaw, pitch, roll) @ _rotation(0, -90, 0) @ _FORWARD_CAMERA))


def _rotation(yaw: float, pitch: float, roll: float) -> Matrix:
    about_z, about_y, about_x = (cv2.Rodrigues(row)[0] for row in np.diag(np.radians([roll, pitch, yaw]))[::-1])
    return np.asarray(about_z @ about_y @ about_x, np.float64)


def _flat(matrix: Matrix) -> tuple[float, ...]:
    return tuple(matrix.ravel().tolist())


def _lens(fields: Metadata, width: int, height: int) -> Lens | None:
    """A copy is taken to be resized, or cut about its centre to a camera's own shape. Other edits hide the centre."""
    taken = fields.number("ExifImageWidth") or width, fields.number("ExifImageHeight") or height
    aspects = (taken[0] / taken[1], *_CAMERA_ASPECTS)
    if not any(math.isclose(width / height, aspect, rel_tol=0.01) for aspect in aspects):
        return None
    zoom = max(fields.number("DigitalZoomRatio") or 1, 1)
    if lens := _calibrated_lens(fields, width, height, zoom):
        return lens
    unit = _MM_IN_UNIT.get(int(fields.number("FocalPlaneResolutionUnit") or 2), 0)
    if equivalent := fields.number("FocalLengthIn35mmFilm"):
        # It is stated for the whole sensor, of which a 16:9 picture keeps the full width.
        sensor_height = 0.75 * width if width / height > 1.6 else height
        focal = equivalent / _FULL_FRAME_DIAGONAL_MM * math.hypot(width, sensor_height)
    elif unit and (density := fields.number("FocalPlaneXResolution")):
        focal = (fields.number("FocalLength") or 0) * density / unit * max(width / taken[0], height / taken[1])
    else:
        return None
    return Lens(focal * zoom, (width / 2, height / 2)) if focal > 0 else None


def _calibrated_lens(fields: Metadata, width: int, height: int, zoom: float) -> Lens | None:
    """DJI's calibration, which is in pixels of the whole sensor."""
    focal, half_width, half_height = (
        fields.number(f"Calibrated{name}") or 0 for name in ("FocalLength", "OpticalCenterX", "OpticalCenterY")
    )
    if min(focal, half_width, half_height) <= 0:
        return None
    scale = zoom * max(width / half_width, height / half_height) / 2
    dewarp = fields.numbers("DewarpData")
    if len(dewarp) != 9 or dewarp[0] <= 0 or fields.number("DewarpFlag"):  # set if the camera removed the distortion
        return Lens(focal * scale, (width / 2, height / 2))
    focal_x, focal_y, shift_x, shift_y, *distortion = dewarp
    centre = width / 2 + shift_x * scale, height / 2 + shift_y * scale
    return Lens((focal_x + focal_y) / 2 * scale, centre, _CALIBRATED_FOCAL_ERROR, tuple(distortion))
