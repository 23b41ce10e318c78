"""Writes annotated pictures and videos."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from itertools import chain, count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from uavdet.errors import LimitError, OutputError
from uavdet.files import atomic_path, write_atomically
from uavdet.media.images import Pixels
from uavdet.media.listing import Source

_BT_601 = 6  # FFmpeg converts with this matrix, while players take untagged HD video for BT.709
_JPEG_MAX_SIDE = 65_500
_TICK = Fraction(1, 90_000)


def output_path(source: Source, out: Path, *, is_video: bool) -> Path:
    """A path that nothing has yet, so no source, earlier result or other file is ever replaced."""
    path = out / source.name
    if is_video:
        path = path.with_suffix(".mp4")
    elif path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        path = path.with_suffix(".jpg")
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(free for free in chain([path], numbered) if not os.path.lexists(free))


def write_picture(path: Path, pixels: Pixels) -> None:
    if max(pixels.shape) > _JPEG_MAX_SIDE:
        raise LimitError(f"an annotated picture is at most {_JPEG_MAX_SIDE} pixels on a side")
    _, encoded = cv2.imencode(path.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    try:
        write_atomically(path, encoded.tobytes())
    except OSError as error:
        raise _not_written(path, error) from error


def _not_written(path: Path, error: Any) -> OutputError:
    return OutputError(f"the annotated copy {path} could not be written: {error.strerror}")


class VideoWriter:
    """H.264 in MP4, which browsers play, with each frame at its source's time.

    After a failure, such as a full disk, it holds `error` and writes nothing more.
    """

    def __init__(self, path: Path, rate: float, stack: ExitStack) -> None:
        self._path = path
        self._rate = Fraction(rate).limit_denominator(1001)
        self._stack = stack
        self._stream: Any = None
        self._last_pts = -1
        self.error: Exception | None = None

    def write(self, pixels: Pixels, time_s: float) -> None:
        import av

        if self.error:
            return
        try:
            self._stream = self._stream or self._open(pixels.shape[1], pixels.shape[0])
            encoder = self._stream.codec_context
            frame = av.VideoFrame.from_ndarray(_to_shape(pixels, encoder.width / encoder.height), "rgb24")
            self._last_pts = max(round(time_s / _TICK), self._last_pts + 1)
            frame.pts = self._last_pts
            frame.time_base = _TICK
            self._stream.container.mux(self._stream.encode(frame))
        except (OSError, av.FFmpegError) as error:
            self.error = error

    def _open(self, width: int, height: int) -> Any:
        import av

        scratch = self._stack.enter_context(atomic_path(self._path))
        container = self._stack.enter_context(av.open(f"file:{scratch}", "w", format="mp4"))
        stream: Any = container.add_stream("libx264", self._rate, {"preset": "superfast"})
        encoder = stream.codec_context
        encoder.width = width + width % 2  # 4:2:0 needs even sides; the encoder scales each frame to these
        encoder.height = height + height % 2
        encoder.pix_fmt = "yuv420p"
        encoder.time_base = _TICK
        encoder.colorspace = _BT_601
        return stream

    def finish(self) -> None:
        if self.error:
            raise self.error
        if self._stream:
            self._stream.container.mux(self._stream.encode(None))


def _to_shape(pixels: Pixels, aspect: float) -> Pixels:
    """Adds black to a frame of another shape than the first, so that it is not distorted."""
    height, width = pixels.shape[:2]
    if abs(width / height / aspect - 1) < 0.02:
        return pixels
    right = max(0, round(height * aspect) - width)
    bottom = max(0, round(width / aspect) - height)
    return np.pad(pixels, ((0, bottom), (0, right), (0, 0)))


@contextmanager
def video_writer(path: Path, rate: float) -> Iterator[VideoWriter]:
    """The file appears, whole, if the block wrote a frame and ends without an error."""
    import av

    with ExitStack() as stack:
        writer = VideoWriter(path, rate, stack)
        yield writer
        try:
            with stack.pop_all():
                writer.finish()
        except (OSError, av.FFmpegError) as error:
            raise _not_written(path, writer.error or error) from error
