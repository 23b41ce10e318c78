"""The kinds of image that Python callers pass, reduced to two: encoded bytes, or RGB pixels."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL import ImageOps

from uavdet.errors import ImageError
from uavdet.media.images import Pixels, as_pixels, check_pixels, read_bytes
from uavdet.media.video import VIDEO_SUFFIXES

Image = str | PathLike[str] | bytes | bytearray | memoryview | BinaryIO | NDArray[Any] | PIL.Image.Image

_GREY_OR_RGB = ("L", "I", "F", "RGB")  # Pillow's modes, before any `;16`


def load(image: Image, *, bgr: bool = False) -> bytes | Pixels:
    """`bgr` is the channel order of an array. The other kinds state their own."""
    if isinstance(image, str | PathLike):
        if Path(image).suffix.lower() in VIDEO_SUFFIXES:
            raise ImageError(f"{image} is a video: use detector.video(path)")
        return read_bytes(Path(image))
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, io.BufferedIOBase | io.RawIOBase):
        return image.read() or b""
    if isinstance(image, PIL.Image.Image):
        return _from_pillow(image)
    if isinstance(image, Sequence | Iterator):
        raise ImageError(f"a call takes one image, not a {type(image).__name__}: use detector.stream(images)")
    if not hasattr(image, "__array__"):  # such as the None of a failed cv2.imread
        raise ImageError(f"an image is a path, bytes, an array or a PIL image, not {type(image).__name__}")
    pixels = as_pixels(np.asarray(image))
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)) if bgr else pixels


def _from_pillow(image: PIL.Image.Image) -> Pixels:
    check_pixels(*image.size)
    try:
        upright = ImageOps.exif_transpose(image)
        upright.info.pop("transparency", None)  # alpha is dropped
        samples = np.asarray(upright if upright.mode.partition(";")[0] in _GREY_OR_RGB else upright.convert("RGB"))
    except (OSError, SyntaxError, ValueError) as error:
        raise ImageError(f"the PIL image cannot be read: {error}") from error
    return as_pixels(samples)


def snapshots(images: Image | Iterable[Image]) -> Iterator[Image]:
    """Each image as it is when taken. A generator may refill its buffer while the last image still waits."""
    if _is_one_image(images):
        return iter([images])  # type: ignore[list-item]
    if isinstance(images, list | tuple):
        return iter(images)
    return map(_snapshot, images)  # type: ignore[arg-type]


def _is_one_image(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3, 4))
    return isinstance(value, str | bytes | bytearray | memoryview | io.IOBase) or not isinstance(value, Iterable)


def _snapshot(image: Image) -> Image:
    if hasattr(image, "__array__"):
        return np.asarray(image).copy()
    with suppress(ImageError):  # `load` raises it again, in the image's turn
        loaded = load(image)
        return loaded if isinstance(loaded, bytes) else PIL.Image.fromarray(loaded)  # so that `bgr` does not apply
    return image
