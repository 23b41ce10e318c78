"""Writes annotated pictures and videos."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, count
from pathlib import Path
from typing import Any

import cv2

from uavdet.errors import LimitError
from uavdet.files import atomic_path, write_atomically
from uavdet.media.images import Pixels
from uavdet.media.listing import Source

_BT_601 = 6  # FFmpeg converts with this matrix, while players take untagged HD video for BT.709
_JPEG_MAX_SIDE = 65_500
_TICK = Fraction(1, 90_000)


def output_path(source: Source, out: Path) -> Path:
    """A path that nothing has yet, so no source, earlier result or other file is ever replaced."""
    path = out / source.name
    if source.is_video:
        path = path.with_suffix(".mp4")
    elif path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        path = path.with_suffix(".jpg")
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(free for free in chain([path], numbered) if not os.path.lexists(free))


def write_picture(path: Path, pixels: Pixels) -> None:
    if max(pixels.shape) > _JPEG_MAX_SIDE:
        raise LimitError(f"an annotated picture is at most {_JPEG_MAX_SIDE} pixels on a side")
    _, encoded = cv2.imencode(path.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    write_atomically(path, encoded.tobytes())


class VideoWriter:
    """H.264 in MP4, which browsers play, with each frame at its source's time."""

    def __init__(self, container: Any, rate: float) -> None:
        self._container = container
        self._stream = container.add_stream("libx264", Fraction(rate).limit_denominator(1001), {"preset": "veryfast"})
        self._stream.pix_fmt, self._stream.codec_context.time_base = "yuv420p", _TICK
        self._stream.codec_context.colorspace = _BT_601
        self._last_pts = -1

    def write(self, pixels: Pixels, time_s: float) -> None:
        from av import VideoFrame

        height, width = pixels.shape[:2]
        if self._last_pts < 0:  # 4:2:0 needs even sides; the encoder scales each frame to these
            self._stream.width, self._stream.height = width + width % 2, height + height % 2
        frame = VideoFrame.from_ndarray(pixels, "rgb24")
        self._last_pts = max(round(time_s / _TICK), self._last_pts + 1)
        frame.pts, frame.time_base = self._last_pts, _TICK
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        self._container.mux(self._stream.encode(None))


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[VideoWriter]:
    import av

    with atomic_path(path) as scratch, scratch.open("w+b") as file, av.open(file, "w", format="mp4") as container:
        writer = VideoWriter(container, rate)
        yield writer
        writer.flush()
