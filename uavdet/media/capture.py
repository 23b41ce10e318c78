"""Reads one of the server's own sources, and opens it again for as long as the server runs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import av
from av.container import InputContainer

from uavdet.errors import ImageError, UavdetError
from uavdet.media.backlog import Backlog
from uavdet.media.decoder import Decoder, Frame
from uavdet.media.demux import LIVE_OPTIONS, CodedFrame, Track, open_container, video_stream
from uavdet.media.source_spec import SourceSpec
from uavdet.media.video import decoding_fault, read_coded

_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 1.5  # short, as a pause is time for which a link that has come back goes unseen
_NETWORK_OPTIONS = LIVE_OPTIONS | {
    "probesize": "5000000",
    "analyzeduration": "100000",
    "rtsp_flags": "prefer_tcp",  # over UDP, each lost packet costs the frames up to the next keyframe
    "allowed_media_types": "video",
    "overrun_nonfatal": "1",
}


class Capture:
    """Its callbacks are called on its own thread. Frames are numbered on across connections."""

    def __init__(
        self,
        spec: SourceSpec,
        stall_timeout: float,
        first_frame_timeout: float,
        max_pixels: int,
        on_frame: Callable[[Frame, float], None],
        on_lost: Callable[[str], None],
        on_end: Callable[[str | None], None],
    ) -> None:
        self._spec = spec
        self._stall_timeout = stall_timeout
        self._first_frame_timeout = first_frame_timeout
        self._max_pixels = max_pixels
        self._on_frame, self._on_lost, self._on_end = on_frame, on_lost, on_end
        self._stopping = threading.Event()
        self._pause_s = _FIRST_PAUSE_S
        self.frames = 0  # in earlier connections
        self.thread = threading.Thread(target=self._run, name=f"source {spec.name}", daemon=True)

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.is_set():
            fault = self._connect_and_read()
            if self._spec.kind == "file":
                self._on_end(fault)
                return
            self._on_lost(fault or "the stream was closed")
            self._stopping.wait(self._pause_s)
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def _connect_and_read(self) -> str | None:
        """What went wrong, in words that hold nothing of the URL."""
        try:
            self._read()
        except (av.ExitError, TimeoutError):
            return f"no data for {self._stall_timeout:g} s"
        except (av.FFmpegError, OSError) as error:
            return error.strerror or type(error).__name__
        except UavdetError as error:
            return str(error)
        except Exception as error:  # noqa: BLE001 - a source outlives anything; the text might quote the URL
            return f"unexpected {type(error).__name__}"
        return None

    def _open(self) -> AbstractContextManager[InputContainer]:
        spec, timeout = self._spec, self._stall_timeout
        if spec.kind == "v4l2":
            options = LIVE_OPTIONS | spec.options
            return open_container(spec.location, options, format="v4l2", timeout=timeout)
        return open_container(spec.location, _NETWORK_OPTIONS | spec.options, timeout=timeout)

    def _read(self) -> None:
        is_file = self._spec.kind == "file"
        decoder = Decoder(self._max_pixels)
        last_picture = time.monotonic()
        try:
            with Backlog(self._paced() if is_file else self._timely(), decoder) as backlog:
                for frames, arrived in backlog:
                    for frame in frames:
                        last_picture, self._pause_s = time.monotonic(), _FIRST_PAUSE_S
                        frame.index += self.frames
                        self._on_frame(frame, arrived)
                    if not is_file and time.monotonic() - last_picture > self._first_frame_timeout:
                        raise ImageError(f"data but no picture for {self._first_frame_timeout:g} s")
        finally:
            self.frames += decoder.frames
        if is_file and (fault := decoding_fault(decoder)):
            raise ImageError(fault)

    def _timely(self) -> Iterator[CodedFrame]:
        """Packets, but for the last: when a link fails, FFmpeg gives out what it held, which is old or in part."""
        with self._open() as container:
            stream = video_stream(container)
            track = Track.of(stream)
            asked = time.monotonic()
            for packet in container.demux(stream):
                if self._stopping.is_set():
                    return
                if time.monotonic() - asked >= self._stall_timeout:
                    raise TimeoutError
                if packet.size:
                    yield CodedFrame(track, packet, packet.is_corrupt)
                asked = time.monotonic()

    def _paced(self) -> Iterator[CodedFrame]:
        """A file's frames, each at the time when a camera would have sent it."""
        due = time.monotonic()
        previous_s = None
        for number, coded in enumerate(read_coded(self._spec.location)):
            track, packet, _ = coded
            stamp_s = None if packet.dts is None else packet.dts * track.tick_s
            if number and not packet.is_discard:
                step_s = 0 if stamp_s is None or previous_s is None else stamp_s - previous_s
                due += step_s if 0 < step_s < 60 else 1 / track.rate  # a jump in the timestamps is no pause
            previous_s = stamp_s
            if self._stopping.wait(max(0, due - time.monotonic())):
                return
            yield coded
