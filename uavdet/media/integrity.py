"""Tells whether a video file's structure is whole. FFmpeg reads a broken one to its end and reports no error."""

import io
from pathlib import Path
from typing import BinaryIO

_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675  # Matroska's elements that hold the frames
_FLV_HEADER_BYTES = 13


def is_whole(path: str | Path, container_format: str) -> bool:
    """True also for a format that has no check."""
    checks = {"flv": _flv, "jpeg_pipe": _mjpeg, "matroska": _matroska, "mjpeg": _mjpeg, "mov": _mp4}
    if container_format not in checks:
        return True
    with Path(path).open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        return checks[container_format](file, size)


def _matroska(file: BinaryIO, size: int) -> bool:
    """A recorder that loses power never writes the length, so each element is followed to its end."""
    end = size
    while file.tell() < end:
        element, length = _ebml_number(file), _ebml_number(file)
        if not element or not length:
            return False
        marker = 1 << (length.bit_length() - 1)
        is_open_ended = length == 2 * marker - 1
        element_end = file.tell() + length - marker
        if not is_open_ended and element_end > size:
            return False
        if element == _SEGMENT and not is_open_ended:
            end = element_end
        if element not in (_SEGMENT, _CLUSTER) and not is_open_ended:
            file.seek(element_end)
    return file.read(4) != b"\x1a\x45\xdf\xa3"  # a second recording, which FFmpeg may not reach


def _ebml_number(file: BinaryIO) -> int:
    """With the bit that marks its length. 0 if there is none."""
    first = file.read(1)
    if not any(first):
        return 0
    more = 8 - first[0].bit_length()
    rest = file.read(more)
    return int.from_bytes(first + rest, "big") if len(rest) == more else 0


def _mp4(file: BinaryIO, size: int) -> bool:
    at = 0
    while len(box := file.read(16)) >= 8:
        length = int.from_bytes(box[:4], "big")
        if at and box[4:8] == b"ftyp":  # a second recording, which FFmpeg does not read
            return False
        if length == 1:
            length = int.from_bytes(box[8:], "big")
        if at + length > size:
            return box[4:8] not in (b"mdat", b"moof")  # cameras append data of their own
        if length < 8:
            break
        at = file.seek(at + length)
    return True


def _flv(file: BinaryIO, size: int) -> bool:
    at = file.seek(_FLV_HEADER_BYTES)
    while tag := file.read(4):
        at = file.seek(at + 15 + int.from_bytes(tag[1:], "big"))
    return at == size


def _mjpeg(file: BinaryIO, size: int) -> bool:
    file.seek(max(0, size - 4096))
    return b"\xff\xd9" in file.read().rstrip(b"\0\xff")[-64:]
