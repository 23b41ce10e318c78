"""A photo's EXIF and XMP fields, by name."""

import io
import math
import re
import struct
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from PIL import ExifTags, Image

_GDAL_METADATA = 42112
_GDAL_NAMES = {"PixelXDimension": "ExifImageWidth", "PixelYDimension": "ExifImageHeight"}
_XMP_PACKET = re.compile(rb"<(x:xmpmeta|rdf:RDF)\b.*</\1>", re.DOTALL)  # without any DTD, and so without entities


class Metadata:
    """Damaged fields count as missing. XMP's names have no namespace, as makers differ in it."""

    def __init__(self, data: bytes) -> None:
        self._fields: dict[str, Any] = {}
        try:
            exif, xmp = _blocks(data)
            if packet := _XMP_PACKET.search(xmp):
                self._fields.update(_xmp_fields(packet[0]))
            self._fields.update(_gdal_fields(exif.get(_GDAL_METADATA)))
            for ifd, names in ((ExifTags.IFD.GPSInfo, ExifTags.GPSTAGS), (ExifTags.IFD.Exif, ExifTags.TAGS)):
                self._fields.update({names[tag]: value for tag, value in exif.get_ifd(ifd).items() if tag in names})
        except (OSError, IndexError, SyntaxError, TypeError, ValueError, struct.error):
            pass

    def text(self, name: str) -> str:
        return str(self._fields.get(name, "")).strip("\0 ")

    def numbers(self, name: str) -> list[float]:
        """A field's numbers, or none if any of them is not finite."""
        value = self._fields.get(name, ())
        if isinstance(value, str):
            value = re.findall(r"[^\s,()]+", value.rpartition(";")[2])  # DJI puts a date before its calibration
        try:
            numbers = [_number(part) for part in (value if isinstance(value, list | tuple) else [value])]
        except (TypeError, ValueError, ZeroDivisionError):
            return []
        return numbers if all(map(math.isfinite, numbers)) else []

    def number(self, *names: str) -> float | None:
        """The value of the first of these fields that has one."""
        return next((number for name in names for number in self.numbers(name)), None)


def _number(value: Any) -> float:
    if isinstance(value, str) and "/" in value:
        numerator, denominator = value.split("/")
        return float(numerator) / float(denominator)
    return float(value)


def _blocks(data: bytes) -> tuple[Image.Exif, bytes]:
    if data.startswith((b"II", b"MM")):  # Pillow reads any TIFF's tags, but opens only some kinds of pixels
        exif = Image.Exif()
        exif.load_from_fp(io.BytesIO(data))
        xmp = exif.get(ExifTags.Base.XMLPacket, b"")
    else:
        image = Image.open(io.BytesIO(data))
        exif, xmp = image.getexif(), image.info.get("xmp", b"")
    return exif, xmp.encode() if isinstance(xmp, str) else bytes(xmp)


def _elements(xml: str | bytes) -> list[ElementTree.Element]:
    try:
        return list(ElementTree.fromstring(xml).iter())
    except ElementTree.ParseError:
        return []


def _xmp_fields(packet: bytes) -> Iterator[tuple[str, str]]:
    """Cameras write fields as attributes, and editors often save them again as elements."""
    for element in _elements(packet):
        for name, value in [(element.tag, element.text or ""), *element.attrib.items()]:
            yield name.rpartition("}")[2], value


def _gdal_fields(xml: object) -> Iterator[tuple[str, str]]:
    """GDAL keeps a converted photo's EXIF as XML."""
    for item in _elements(xml) if isinstance(xml, str) else ():
        name = item.get("name", "").removeprefix("EXIF_")
        yield _GDAL_NAMES.get(name, name), item.text or ""
