"""From a photo's tags to metres on the ground."""

import io
import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from support.flights import FOCAL, HOME, place, tagged
from uavdet.errors import UavdetError
from uavdet.media.images import read_header
from uavdet.media.pose import read_pose
from uavdet.survey.ground import Ground, footprint, moved, offset_between, project

FLAT = Ground()
NO_GIMBAL = dict.fromkeys(("RelativeAltitude", "GimbalYawDegree", "GimbalPitchDegree", "GimbalRollDegree"))


def pose_of(data):
    return read_pose(data, read_header(data))


def projected(point, ground=FLAT, **tags):
    return project(pose_of(tagged(**tags)), ground, np.array([point], float))


@pytest.mark.parametrize(
    ("point", "tags", "east_north"),
    [
        ((420, 40), {}, (10, 20)),
        ((420, 40), {"GimbalYawDegree": 90}, (20, -10)),
        ((420, 40), {"GimbalYawDegree": 180, "GimbalRollDegree": 180}, (10, 20)),
        ((420, 40), {"FlightYawDegree": 90}, (20, -10)),
        ((320, 240), {"GimbalYawDegree": -90, "GimbalPitchDegree": -45}, (-40, 0)),
        ((420, 130), {"size": (640, 360)}, (10, 5)),
        ((210, 20), {"size": (320, 240), "exif": {"ExifImageWidth": 640, "ExifImageHeight": 480}}, (10, 20)),
        ((420, 40), {"exif": {"DigitalZoomRatio": 2}}, (5, 10)),
        ((440, 420), {"orientation": 6}, (10, 20)),
        ((220, 440), {"orientation": 3}, (10, 20)),
        (
            (420, 40),
            {"exif": {"FocalLengthIn35mmFilm": 0, "FocalLength": 4, "FocalPlaneXResolution": 2540}},
            (10, 20),
        ),
        (
            (420, 40),
            {"CalibratedFocalLength": 8000, "CalibratedOpticalCenterX": 3200, "CalibratedOpticalCenterY": 2400},
            (5, 10),
        ),
        ((320, 240), NO_GIMBAL | {"Yaw": 90, "Pitch": 45, "Roll": 0, "AboveGroundAltitude": "60/2"}, (30, 0)),
    ],
)
def test_a_pixel_lands_where_the_tags_say(point, tags, east_north):
    assert projected(point, **tags).offsets[0] == pytest.approx(east_north, abs=0.02)


def test_a_lens_calibration_is_undone():
    distortion = [-0.27, 0.11, 0.001, 0.0001, -0.03]
    camera = np.array([[FOCAL, 0, 319], [0, FOCAL, 242], [0, 0, 1]], float)
    pixel = cv2.projectPoints(np.array([[30.0, -20, 40]]), np.zeros(3), np.zeros(3), camera, np.array(distortion))[0]
    tags = {"CalibratedFocalLength": 4100, "CalibratedOpticalCenterX": 3200, "CalibratedOpticalCenterY": 2400}
    dewarp = " 2018-09-07;4000,4000,-10,20," + ",".join(map(str, distortion))
    assert projected(pixel.ravel(), DewarpData=dewarp, **tags).offsets[0] == pytest.approx((30, 20), abs=0.02)


def test_the_grounds_offset_and_error():
    assert projected((420, 40), Ground(offset_m=-20)).offsets[0] == pytest.approx((15, 30), abs=0.02)
    true = np.array([10, 20]) * (40 + 30) / 40  # where the ground is 30 m lower than was assumed
    usual, told = projected((420, 40)), projected((420, 40), Ground(error_m=30))
    assert usual.errors[0] < np.linalg.norm(true - told.offsets[0]) < told.errors[0]


def test_errors_grow_towards_the_horizon_and_then_there_is_no_place():
    pose = pose_of(tagged(GimbalPitchDegree=-10, GimbalYawDegree=1))
    errors = project(pose, FLAT, np.array([[320, y] for y in (470, 300, 230, 190, 20)], float)).errors
    assert errors[0] < errors[1] < errors[2] and np.isnan(errors[3:]).all()
    assert np.linalg.norm(footprint(pose, FLAT, 640, 480), axis=1).max() < 150


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (NO_GIMBAL, "no height above take-off or camera angles"),
        ({"GimbalPitchDegree": 0}, "no camera angles"),
        ({"GimbalYawDegree": "nan"}, "no camera angles"),
        ({"exif": {"FocalLengthIn35mmFilm": None}}, "no focal length"),
        ({"size": (480, 640), "exif": {"ExifImageWidth": 640, "ExifImageHeight": 480}}, "cropped or turned"),
        ({"RelativeAltitude": -12}, "--ground-offset"),
    ],
)
def test_what_is_missing_is_named(tags, cause):
    assert cause in FLAT.obstacle(pose_of(tagged(**tags)))


def test_positions_in_each_hemisphere_and_none():
    for at in (HOME, (-33.9, 151.2)):
        pose = pose_of(tagged(at=at))
        assert (pose.latitude, pose.longitude) == pytest.approx(at)
    assert pose_of(tagged(at=None)) is pose_of(tagged(at=(0, 0))) is None


def test_a_tiff_from_gdal():
    fields = {"GPSLatitude": "(24) (30) (36)", "GPSLatitudeRef": "S", "GPSLongitude": "(1) (0) (0)"}
    fields |= {"GPSLongitudeRef": "E", "FocalLengthIn35mmFilm": 24}
    items = "".join(f'<Item name="EXIF_{name}">{value}</Item>' for name, value in fields.items())
    xmp = b'xml:XMP=<x:xmpmeta xmlns:x="x"><x:RelativeAltitude>+9.5</x:RelativeAltitude></x:xmpmeta>'
    file = io.BytesIO()
    Image.new("RGB", (64, 48)).save(file, "TIFF", tiffinfo={42112: f"<GDALMetadata>{items}</GDALMetadata>", 700: xmp})
    pose = pose_of(file.getvalue())
    assert (pose.latitude, pose.height_m, pose.lens.focal) == pytest.approx((-24.51, 9.5, 44.4), abs=0.03)


@settings(max_examples=150, derandomize=True)
@given(st.integers(20, 520), st.binary(min_size=1, max_size=4))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_tags_give_a_valid_pose_or_none(start, patch):
    data = tagged(size=(64, 48))
    try:
        pose = pose_of(data[:start] + patch + data[start + len(patch) :])
    except UavdetError:
        return
    assert pose is None or (abs(pose.latitude) <= 90 and abs(pose.longitude) <= 180)


@given(st.floats(-80, 80), st.floats(-180, 180), st.floats(-500, 500), st.floats(-500, 500))
def test_moving_and_measuring_are_inverses(latitude, longitude, east, north):
    end = moved((latitude, longitude), np.array([east, north]))
    assert math.dist(offset_between((latitude, longitude), end), (east, north)) < 1e-3


def test_metres_become_degrees():
    assert moved(HOME, np.array([30.0, 40.0])) == pytest.approx(place(30, 40), abs=2e-7)
