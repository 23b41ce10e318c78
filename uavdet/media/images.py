"""Image files to upright RGB pixels, or to an error that names the cause."""

import io
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import BmpImagePlugin, ExifTags, ImageFile, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin
from PIL.Image import DecompressionBombError

from uavdet.errors import ImageError, LimitError
from uavdet.geometry import Size

MAX_PIXELS = 150_000_000
MAX_BYTES = 64 * 2**20
IMAGE_SUFFIXES = frozenset({".bmp", ".jfif", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"})

Pixels = NDArray[np.uint8]  # H x W x 3, RGB

# By signature, and not through Image.open, whose own pixel limit is a global that belongs to the program.
_READERS: dict[tuple[bytes, ...], type[ImageFile.ImageFile]] = {
    (b"\xff\xd8",): JpegImagePlugin.JpegImageFile,
    (b"\x89PNG",): PngImagePlugin.PngImageFile,
    (b"RIFF",): WebPImagePlugin.WebPImageFile,
    (b"BM",): BmpImagePlugin.BmpImageFile,
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): TiffImagePlugin.TiffImageFile,
}
_PILLOW_FAILURES = (
    *(OSError, SyntaxError, ValueError, EOFError, struct.error, DecompressionBombError),
    *(TypeError, OverflowError),  # from a TIFF whose tags have the wrong types
)
_PAST_LIMIT = f"past the limit of {MAX_PIXELS // 10**6} megapixels"
_JPEG_LOST_DATA = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")  # libjpeg would paint it grey


@dataclass(frozen=True)
class Header:
    format: str
    stored: Size  # before the orientation is applied
    orientation: int  # EXIF's, 1 to 8
    mode: str  # Pillow's
    deep: bool  # more than 8 bits a sample

    @property
    def size(self) -> Size:
        return Size(*reversed(self.stored)) if self.orientation > 4 else self.stored

    @property
    def width(self) -> int:
        return self.size.width

    @property
    def height(self) -> int:
        return self.size.height


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise LimitError(f"the image is {width} x {height} pixels, {_PAST_LIMIT}")


def read_bytes(source: str | Path | bytes | bytearray | memoryview) -> bytes:
    if not isinstance(source, str | Path):
        return bytes(source)
    try:
        return Path(source).read_bytes()
    except OSError as error:
        raise ImageError(f"cannot read {source}: {error.strerror}") from error


def read_image(source: str | Path | bytes) -> Pixels:
    data = read_bytes(source)
    return decode(data, read_header(data))


def read_header(source: bytes | Path) -> Header:
    """What can be known without decoding, so that a bad or oversize image costs nothing. Of a file, reads little."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            return _header(file)
    stream = io.BytesIO(source)
    header = _header(stream)
    if header.format == "JPEG" and source.rfind(b"\xff\xd9") < stream.tell():  # no end marker after the headers
        raise ImageError("the JPEG file is cut off")
    return header


def _header(stream: BinaryIO) -> Header:
    start = stream.read(25)
    image = _open(stream)
    stored, deep = Size(*image.size), False
    if isinstance(image, TiffImagePlugin.TiffImageFile):  # whose size Pillow gives upright
        stored = Size(image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength])
        deep = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))) > 8
    elif image.format == "PNG":
        deep = start[24] == 16
        image.info.setdefault("exif", _png_exif(stream))
    check_pixels(*stored)
    return Header(str(image.format), stored, _orientation(image), image.mode, deep)


def _open(stream: BinaryIO) -> ImageFile.ImageFile:
    stream.seek(0)
    start = stream.read(4)
    stream.seek(0)
    if not start:
        raise ImageError("the image is empty")
    reader = next((reader for signatures, reader in _READERS.items() if start.startswith(signatures)), None)
    if reader is None:
        raise ImageError("not a JPEG, PNG, WebP, BMP or TIFF image")
    try:
        return reader(stream)
    except DecompressionBombError as error:  # some readers apply Pillow's limit, which by default is above ours
        raise LimitError(f"the image is {_PAST_LIMIT}") from error
    except _PILLOW_FAILURES as error:
        raise ImageError(f"the {reader.format} header is cut off, damaged or unsupported: {error}") from error


def _png_exif(stream: BinaryIO) -> bytes:
    """Some programs write it after the pixels, where Pillow would decode them all to find it."""
    stream.seek(8)
    while len(chunk := stream.read(8)) == 8 and chunk[4:] != b"IEND":
        length = int.from_bytes(chunk[:4], "big")
        if chunk[4:] == b"eXIf":
            return stream.read(min(length, 2**16))
        stream.seek(length + 4, io.SEEK_CUR)
    return b""


def _orientation(image: ImageFile.ImageFile) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except _PILLOW_FAILURES:
        return 1  # viewers show such a file as it is stored
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def decode(data: bytes, header: Header, reduction: int = 1) -> Pixels:
    """Upright pixels. A JPEG's sides are divided by `reduction`, if that is 2, 4 or 8, at a saving of time."""
    if header.format == "JPEG" and header.mode != "CMYK":
        width, height = (-(-side // reduction) for side in header.stored)
        try:
            pixels = simplejpeg.decode_jpeg(data, min_width=width, min_height=height, min_factor=reduction)
            return upright(pixels, header.orientation)
        except ValueError as error:  # also for harmless oddities, such as webcams' stray bytes
            if any(symptom in str(error).lower() for symptom in _JPEG_LOST_DATA):
                raise ImageError(f"the JPEG file is cut off or damaged: {error}") from error
    if header.deep and header.mode in ("RGB", "RGBA"):  # Pillow would drop the low bits
        samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
        if samples is None:
            raise ImageError(f"the {header.format} file is cut off or damaged")
        return as_pixels(samples)
    try:
        image = _open(io.BytesIO(data))
        image.info.pop("transparency", None)
        image.load()
        samples = np.asarray(image if header.deep or image.mode in ("RGB", "L") else image.convert("RGB"))
    except _PILLOW_FAILURES as error:
        raise ImageError(f"the {header.format} file is cut off or damaged: {error}") from error
    return upright(as_pixels(samples), 1 if header.format == "TIFF" else header.orientation)  # Pillow turns TIFFs


def orientation_steps(orientation: int) -> tuple[bool, bool, bool]:
    """Whether stored pixels are transposed, then mirrored left to right, then top to bottom."""
    return orientation > 4, orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)


def upright(pixels: NDArray[Any], orientation: int) -> Pixels:
    transpose, mirror_x, mirror_y = orientation_steps(orientation)
    if transpose:
        pixels = cv2.transpose(pixels)
    if mirror_x or mirror_y:
        pixels = cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x))
    return pixels


def as_pixels(samples: NDArray[Any]) -> Pixels:
    """Grey, RGB or RGBA samples of any depth as 8-bit RGB. Alpha is dropped."""
    if samples.ndim == 2:
        samples = samples[..., None]
    if samples.ndim != 3 or samples.shape[2] not in (1, 3, 4) or not samples.size or samples.dtype.kind not in "uif":
        raise ImageError(f"an image array is H x W or H x W x 1, 3 or 4 numbers, not {samples.shape} {samples.dtype}")
    check_pixels(samples.shape[1], samples.shape[0])
    samples = samples[..., :3]
    if samples.dtype != np.uint8:
        samples = _to_8_bits(samples)
    return np.repeat(samples, 3, 2) if samples.shape[2] == 1 else np.ascontiguousarray(samples)


def _to_8_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Stretch the range in use: a thermal frame fills a narrow band of its 16 bits, and would else be flat grey."""
    values = np.array(samples, np.float32, order="C")
    known = np.isfinite(values)
    if not known.any():
        raise ImageError("the image holds no finite values")
    if not known.all():
        values[~known] = values[known].min()
    smooth = cv2.medianBlur(values, 3)  # without the stuck pixels of a thermal sensor
    low, high = float(smooth.min()), float(smooth.max())
    if samples.dtype.kind == "u" and samples.dtype.itemsize == 2 and high - low > 2**15:
        low, high = 0.0, 65535.0  # an ordinary photo
    else:
        plausible = (values >= 2 * low - high) & (values <= 2 * high - low) if high > low else True
        low, high = float(values.min(initial=low, where=plausible)), float(values.max(initial=high, where=plausible))
    values -= low
    values *= 255 / (high - low or 1)
    return values.round(out=values).clip(0, 255, out=values).astype(np.uint8)
