"""Image files to upright RGB pixels, or to an error that names the cause."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import BmpImagePlugin, ExifTags, ImageFile, ImageSequence, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from PIL.Image import DecompressionBombError

from uavdet.errors import ImageError, LimitError, SeveralPicturesError
from uavdet.geometry import Size
from uavdet.media.tonemap import to_8_bits

if TYPE_CHECKING:
    from tifffile import TiffPage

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
}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_TIFF_BYTES_A_PIXEL = 32  # eight bands of floats
_PILLOW_FAILURES = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    IndexError,
    TypeError,
    struct.error,
    DecompressionBombError,
)
_PAST_LIMIT = f"past the limit of {MAX_PIXELS // 10**6} megapixels"
# libjpeg would paint these grey. It stops at its first warning: a long run of stray bytes before a restart marker is
# what is left of a later interval, where a webcam's padding is a few bytes.
_JPEG_LOST_DATA = re.compile(
    r"premature end|bad huffman|bad arithmetic|instead of rst|\d{3,} extraneous bytes before marker 0xd[0-7]"
)


@dataclass(frozen=True)
class Header:
    format: str
    stored: Size  # before the orientation is applied
    orientation: int  # EXIF's, 1 to 8
    mode: str  # Pillow's; empty for a TIFF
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
    return read_start(source, -1)


def read_start(path: str | Path, size: int = 12) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}") from error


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
    if header.format == "JPEG" and _is_mjpeg(source, header, stream.tell()):
        raise _several("a run of JPEG frames")
    return header


def _several(what: str) -> SeveralPicturesError:
    return SeveralPicturesError(f"the file holds {what}, not one image: read it as a video, or send each on its own")


def _is_mjpeg(data: bytes, header: Header, start: int) -> bool:
    """Whether a frame of the same size follows the first. Stills that announce a second picture (MPO) do not count."""
    if len(data) < header.stored.area // 2 or b"MPF\0" in data[:start]:  # most stills are spared the search
        return False
    end = data.find(b"\xff\xd9", start)
    following = data.find(b"\xff\xd8\xff", end, end + 256)
    try:
        return following > 0 and _header(io.BytesIO(data[following:])).stored == header.stored
    except (ImageError, LimitError):
        return False


def read_pages(path: str | Path) -> Iterator[Pixels] | None:
    """Each picture of a TIFF, or of a PNG or WebP that may be animated. None for a file of another kind."""
    start = read_start(path)
    if start.startswith(_TIFF_SIGNATURES):
        return _tiff_pages(path)
    if start.startswith(b"\x89PNG") or start.endswith(b"WEBP"):
        return _animation_frames(path)
    return None


def _animation_frames(path: str | Path) -> Iterator[Pixels]:
    image = _open(io.BytesIO(read_bytes(path)))
    check_pixels(*image.size)
    try:
        for frame in ImageSequence.Iterator(image):
            yield upright(np.asarray(frame.convert("RGBA").convert("RGB")), _orientation(image))
    except _PILLOW_FAILURES as error:
        raise ImageError(f"the {image.format} file is cut off or damaged: {error}") from error


def _tiff_pages(source: str | Path | bytes) -> Iterator[Pixels]:
    from uavdet.media import tiff  # tifffile is slow to import

    data = read_bytes(source)
    with tiff.open_pages(io.BytesIO(data)) as pages:
        for page in pages:
            header = _tiff_header(page)
            tiff.check_whole(page, data)
            if not tiff.is_grey_or_rgb(page):
                yield tiff.read_converted(page, data)
                continue
            samples, valid = tiff.read_samples(page)
            pixels = as_pixels(samples if samples.dtype == np.uint8 else to_8_bits(samples, valid))
            yield upright(pixels, header.orientation)


def _tiff_header(page: "TiffPage") -> Header:
    from uavdet.media import tiff

    check_pixels(page.imagewidth, page.imagelength)
    stored = Size(int(page.imagewidth), int(page.imagelength))
    if not stored.area:
        raise ImageError("the TIFF file is damaged: its picture has no size")
    if tiff.bytes_a_pixel(page) > _MAX_TIFF_BYTES_A_PIXEL:
        raise LimitError(f"the TIFF file has {page.samplesperpixel} bands: save the one or three to look at")
    orientation = page.tags.valueof(ExifTags.Base.Orientation)
    deep = page.bitspersample > 8 or page.samplesperpixel > 4
    return Header("TIFF", stored, int(orientation) if orientation in range(1, 9) else 1, "", deep)


def _header(stream: BinaryIO) -> Header:
    start = stream.read(25)
    if start.startswith(_TIFF_SIGNATURES):
        from uavdet.media import tiff

        with tiff.open_pages(stream) as pages:
            if len(pages) > 1:
                raise _several(f"{len(pages)} pages")
            return _tiff_header(pages[0])
    image = _open(stream)
    if (frames := getattr(image, "n_frames", 1)) > 1:
        raise _several(f"an animation of {frames} frames")
    stored = Size(*image.size)
    deep = False
    if image.format == "PNG":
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
            _refuse_lost_data(error)
    if header.format == "TIFF":
        (page,) = _tiff_pages(data)
        return page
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
    return upright(as_pixels(samples), header.orientation)


def check_jpeg(data: bytes) -> None:
    """Raise if a JPEG has lost data. It is decoded in grey at an eighth of its size, which is the quickest way."""
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_width=1, min_height=1, min_factor=8)
    except ValueError as error:
        _refuse_lost_data(error)


def _refuse_lost_data(error: ValueError) -> None:
    if _JPEG_LOST_DATA.search(str(error).lower()):
        raise ImageError(f"the JPEG file is cut off or damaged: {error}") from error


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
        samples = to_8_bits(samples)
    return np.repeat(samples, 3, 2) if samples.shape[2] == 1 else np.ascontiguousarray(samples)
