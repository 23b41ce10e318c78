"""Made-up drone photos of known ground, with the tags that DJI's cameras write."""

import io
import math

import cv2
import numpy as np
from PIL import ExifTags, Image

HOME = (46.8, -92.0)
FOCAL = 400  # pixels, for 640 x 480 at 21.6 mm
PIXELS_A_METRE = 10  # from 40 m
GROUND_M = 160


def place(east, north):
    """By the lengths of a degree at HOME, so that it does not rest on the code under test."""
    return HOME[0] + north / 111_167, HOME[1] + east / 76_339


def metres(feature):
    longitude, latitude = feature["geometry"]["coordinates"]
    return (longitude - HOME[1]) * 76_339, (latitude - HOME[0]) * 111_167


def tagged(pixels=None, at=HOME, exif=(), orientation=1, size=(640, 480), **xmp):
    """A JPEG. `at=None` leaves out GPS, and a field that is None is left out."""
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    fields = {"FocalLengthIn35mmFilm": 21.633, **dict(exif)}
    tags[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in fields.items() if value is not None}
    if at:
        sides = ("S" if at[0] < 0 else "N", "W" if at[1] < 0 else "E")
        parts = [(*divmod(int(abs(value) * 60), 60), round(abs(value) * 3600 % 60, 5)) for value in at]
        tags[ExifTags.IFD.GPSInfo] = {1: sides[0], 2: parts[0], 3: sides[1], 4: parts[1]}
    xmp = {"RelativeAltitude": "+40.0", "GimbalYawDegree": 0, "GimbalPitchDegree": -90, "GimbalRollDegree": 0} | xmp
    attributes = " ".join(f'd:{name}="{value}"' for name, value in xmp.items() if value is not None)
    packet = f'<x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:d="drone-dji"><d:a {attributes}/></x:xmpmeta>'
    image = Image.new("RGB", size) if pixels is None else Image.fromarray(pixels)
    file = io.BytesIO()
    image.save(file, "JPEG", exif=tags, xmp=packet.encode(), quality=92, subsampling=0)
    return file.getvalue()


def ground(cars, textured=True):
    """North up, with HOME in the middle and a red patch of 1.8 x 4.4 m at each (east, north)."""
    side = GROUND_M * PIXELS_A_METRE
    grey = np.full((side, side), 60, np.uint8)
    if textured:
        blotches = np.random.default_rng(0).integers(0, 120, (side // 8, side // 8), np.uint8)
        grey = cv2.resize(blotches, (side, side), interpolation=cv2.INTER_LINEAR)
    pixels = np.dstack([grey] * 3)
    for east, north in cars:
        x, y = round(side / 2 + east * PIXELS_A_METRE), round(side / 2 - north * PIXELS_A_METRE)
        pixels[y - 22 : y + 22, x - 9 : x + 9] = 250, 30, 30
    return pixels


def photo_of(scene, east, north, yaw=0, gps_error=(0, 0), **tags):
    """Straight down from 40 m."""
    cos, sin = math.cos(math.radians(yaw)), math.sin(math.radians(yaw))
    turn = np.array([[cos, -sin], [sin, cos]])
    centre = len(scene) / 2 + np.array([east, -north]) * PIXELS_A_METRE
    matrix = np.column_stack([turn, centre - turn @ (320, 240)])
    pixels = cv2.warpAffine(scene, matrix, (640, 480), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
    return tagged(pixels, **{"at": place(east + gps_error[0], north + gps_error[1]), "GimbalYawDegree": yaw} | tags)
