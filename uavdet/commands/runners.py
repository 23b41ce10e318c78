"""Where `uavdet detect` gets its results: from a detector in this process, or from a server."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from uavdet.detections import Detections
from uavdet.errors import ImageError, LimitError, SeveralPicturesError, UavdetError
from uavdet.media.images import Pixels, read_bytes, read_header
from uavdet.media.video import read_frames
from uavdet.options import Options

if TYPE_CHECKING:
    from uavdet.detector import Detector


class Runner(Protocol):
    def images(self, paths: Sequence[Path], options: Options) -> Iterator[Detections | UavdetError]:
        """Each file's result, or its fault."""

    def video(self, path: Path, options: Options, *, with_pixels: bool) -> Iterator[tuple[Detections, Pixels | None]]:
        """Each frame's result. A damaged file gives what it can, then an ImageError."""


class LocalRunner:
    def __init__(self, detector: Detector, *, track: bool) -> None:
        self._detector = detector
        self._track = track

    def images(self, paths: Sequence[Path], options: Options) -> Iterator[Detections | UavdetError]:
        return self._detector.stream(paths, options)

    def video(self, path: Path, options: Options, *, with_pixels: bool) -> Iterator[tuple[Detections, Pixels | None]]:
        for frame, found in self._detector.video(path, options, track=self._track):
            yield found, frame.pixels if with_pixels else None


class RemoteRunner:
    def __init__(self, url: str, *, track: bool) -> None:
        self._url = url
        self._track = track
        self._api_key = os.environ.get("UAVDET_API_KEY") or None

    def images(self, paths: Sequence[Path], options: Options) -> Iterator[Detections | UavdetError]:
        from uavdet.client import detect_image

        for path in paths:
            try:
                data = read_bytes(path)
                _check_is_one_picture(data)
                yield Detections.from_dict(detect_image(self._url, data, options, self._api_key))
            except (ImageError, LimitError) as error:
                yield error

    def video(self, path: Path, options: Options, *, with_pixels: bool) -> Iterator[tuple[Detections, Pixels | None]]:
        from uavdet.client import stream_video

        frames, fault = read_frames(path), None
        for result in stream_video(self._url, path, options, self._api_key, track=self._track):
            if "detail" in result:
                fault = fault or result["detail"]
            elif with_pixels:  # decoded here too, as only boxes come back
                pixels = next((frame.pixels for frame in frames if frame.index >= result["frame"]), None)
                yield Detections.from_dict(result), pixels
            else:
                yield Detections.from_dict(result), None
        if fault:
            raise ImageError(fault)


def _check_is_one_picture(data: bytes) -> None:
    """A file of several must go as a video. Any other fault is the server's to name."""
    try:
        read_header(data)
    except (ImageError, LimitError) as error:
        if isinstance(error, SeveralPicturesError):
            raise
