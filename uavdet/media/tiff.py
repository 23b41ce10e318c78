"""TIFF files, through tifffile: which pages are pictures, and which of a page's samples are its scene."""

import io
import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC, TiffFile, TiffFileError, TiffPage

from uavdet.errors import ImageError, LimitError, UavdetError

_GDAL_NODATA = 42113
_THUMBNAIL_SIDE = 256
_SPARE_SAMPLES = 2**24  # a small page may lie in one tile that is larger than itself
# tifffile trusts a file's tags, so damage can end in any of these.
_FAILURES = (ArithmeticError, AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError, struct.error)


@contextmanager
def open_pages(stream: BinaryIO) -> Iterator[list[TiffPage]]:
    """The pages that are pictures: no thumbnails, overviews or masks. Failures in the block become ImageErrors."""
    stream.seek(0)
    try:
        with TiffFile(stream, name="image.tif", is_lsm=False, is_ndpi=False, is_scanimage=False) as file:
            yield _pictures(file)
    except UavdetError:
        raise
    except (*_FAILURES, TiffFileError) as error:  # no ValueError in the tifffile that Python 3.10 gets
        raise ImageError(f"the TIFF file is cut off, damaged or unsupported: {error}") from error


def _pictures(file: TiffFile) -> list[TiffPage]:
    pages = [page.aspage() for page in file.pages]
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if not pages or any(file.filehandle.read(file.tiff.offsetsize)):
        raise ImageError("the TIFF file is cut off or damaged: its list of pages breaks off")
    if pages[0].subfiletype & FILETYPE.REDUCEDIMAGE:  # the picture may hang below its thumbnail
        pages += [page.aspage() for page in pages[0].pages or ()]
    pages = [page for page in pages if not page.subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK)]
    if not pages:
        raise ImageError("the TIFF file holds only a thumbnail")
    if any(page.imagedepth > 1 for page in pages) or (file.imagej_metadata or {}).get("images", 1) > len(pages):
        raise ImageError("the TIFF file holds a stack of pictures in one page: save each as a page of its own")
    largest = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    return [page for page in pages if not _is_thumbnail(page, largest)]


def _is_thumbnail(page: TiffPage, of: TiffPage) -> bool:
    """Not every program flags its thumbnails."""
    scale = page.imagewidth / of.imagewidth
    is_small = scale <= 0.5 and max(page.imagewidth, page.imagelength) <= _THUMBNAIL_SIDE
    return is_small and abs(page.imagelength - scale * of.imagelength) <= 1


def bytes_a_pixel(page: TiffPage) -> int:
    return page.samplesperpixel * (page.dtype.itemsize if page.dtype else 1)


def check_whole(page: TiffPage, data: bytes) -> None:
    if any(start + size > len(data) for start, size in zip(page.dataoffsets, page.databytecounts, strict=True)):
        raise ImageError("the TIFF file is cut off")
    if math.prod(page.chunks) > 4 * page.size + _SPARE_SAMPLES:
        raise LimitError("the TIFF file's tiles are far larger than its picture")


def read_samples(page: TiffPage) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """A grey or RGB page's samples as they are stored, and which pixels hold data, where the file says."""
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # planes, height, width, interleaved bands
    bands = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)
    if bands.dtype.kind not in "uif":
        raise ImageError(f"the TIFF file's samples are {bands.dtype}, not real numbers")
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] != EXTRASAMPLE.UNSPECIFIED
    samples = bands[..., : 3 if bands.shape[2] - has_alpha >= 3 else 1]
    valid = None
    if bands.dtype != np.uint8:
        valid = _with_data(page, samples)
        if has_alpha and bands[..., -1].any():
            valid &= bands[..., -1] > 0
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        samples = -samples if samples.dtype.kind == "f" else ~samples
    return samples, valid


def is_grey_or_rgb(page: TiffPage) -> bool:
    if page.photometric == PHOTOMETRIC.YCBCR:  # the JPEG decoder converts it
        return page.compression == COMPRESSION.JPEG and page.shaped[0] == 1
    plain = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
    return page.photometric in plain and page.bitspersample >= 8 and page.compression != COMPRESSION.OJPEG


def _with_data(page: TiffPage, samples: NDArray[Any]) -> NDArray[np.bool_]:
    with suppress(ValueError), np.errstate(over="ignore"):
        nodata = float(str(page.tags.valueof(_GDAL_NODATA)).replace(",", "."))
        return np.asarray((samples != nodata).any(2))
    return np.ones(samples.shape[:2], bool)


def read_converted(page: TiffPage, data: bytes) -> NDArray[Any]:
    """Palettes, CMYK, Lab and the like, which tifffile gives as stored and Pillow as upright RGB."""
    try:
        image = TiffImagePlugin.TiffImageFile(io.BytesIO(data))
        image.seek(page.index)
        return np.asarray(image.convert("RGB"))
    except (SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise ImageError(f"the TIFF file is damaged or its colours are unsupported: {error}") from error
