"""JPEG pictures and crops, for people to look at."""

import base64
import math

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from uavdet.media.images import Pixels

_LEAST_CROP_SIDE = 32
_LEAST_SIDE = 160  # of a picture that is shrunk to fit a link


def shrink(pixels: Pixels, side: int) -> Pixels:
    """At most `side` pixels long."""
    scale = side / max(pixels.shape[:2])
    if scale >= 1:
        return pixels
    size = [max(1, round(length * scale)) for length in pixels.shape[1::-1]]
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)


def to_jpeg(pixels: Pixels, quality: int) -> bytes:
    colour = "444" if quality > 80 else "420"  # halving the colour's resolution washes out small objects
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling=colour))


def to_base64(pixels: Pixels, side: int, quality: int) -> str:
    return base64.b64encode(to_jpeg(shrink(pixels, side), quality)).decode()


def fitted_jpeg(pixels: Pixels, side: int, max_bytes: int) -> bytes:
    """About the largest picture that fits both limits."""
    pixels = shrink(pixels, side)
    side = max(pixels.shape[:2])
    jpeg = to_jpeg(pixels, 85 if max_bytes > pixels.size / 4 else 60)
    while len(jpeg) > max_bytes and side > _LEAST_SIDE:
        side = max(_LEAST_SIDE, int(0.9 * side * math.sqrt(max_bytes / len(jpeg))))
        jpeg = to_jpeg(shrink(pixels, side), 60)
    return jpeg


def crop_around(pixels: Pixels, box: NDArray[np.float32]) -> tuple[Pixels, tuple[int, int]]:
    """A square of twice the box's size, kept inside the picture, and its top left corner."""
    height, width = pixels.shape[:2]
    x1, y1, x2, y2 = box.tolist()
    side = max(_LEAST_CROP_SIDE, round(2 * max(x2 - x1, y2 - y1)))
    left = max(0, min(round((x1 + x2 - side) / 2), width - side))
    top = max(0, min(round((y1 + y2 - side) / 2), height - side))
    return pixels[top : top + side, left : left + side], (left, top)


def crop_strip(pixels: Pixels, boxes: NDArray[np.float32], side: int) -> bytes:
    """One JPEG with a square for each box, from left to right."""
    crops = (shrink(crop_around(pixels, box)[0], side) for box in boxes)
    return to_jpeg(np.hstack([cv2.resize(crop, (side, side)) for crop in crops]), 75)
