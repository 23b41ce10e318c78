"""Reads one of the server's own sources, and opens it again for as long as the server runs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import av
from av.container import InputContainer

from uavdet.errors import ImageError, UavdetError
from uavdet.media.backlog import LIVE_OPTIONS, Backlog
from uavdet.media.decoder import Decoder, Frame, open_container, video_stream
from uavdet.media.source_spec import SourceSpec
from uavdet.media.video import open_video, read_packets

_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 1.5  # short, as a pause is time for which a link that has come back goes unseen
_NETWORK_OPTIONS = LIVE_OPTIONS | {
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
            with self._open() as container:
                self._read(container)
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
        if spec.kind == "file":
            return open_video(spec.location)
        if spec.kind == "v4l2":
            options = LIVE_OPTIONS | {"probesize": "32"} | spec.options
            return open_container(spec.location, options, format="v4l2", timeout=timeout)
        return open_container(spec.location, _NETWORK_OPTIONS | spec.options, timeout=timeout)

    def _read(self, container: InputContainer) -> None:
        is_file = self._spec.kind == "file"
        decoder = Decoder(video_stream(container), self._max_pixels)
        last_picture = time.monotonic()
        try:
            with Backlog(self._paced(container) if is_file else self._timely(container)) as backlog:
                for packet, arrived, skipped in backlog:
                    if skipped:
                        decoder.skip(skipped)
                    for frame in decoder.decode(packet):
                        last_picture, self._pause_s = time.monotonic(), _FIRST_PAUSE_S
                        frame.index += self.frames
                        self._on_frame(frame, arrived)
                    if not is_file and time.monotonic() - last_picture > self._first_frame_timeout:
                        raise ImageError(f"data but no picture for {self._first_frame_timeout:g} s")
        finally:
            self.frames += decoder.frames
        if is_file and decoder.faults:
            raise ImageError("parts of the video are damaged or cut off")

    def _timely(self, container: InputContainer) -> Iterator[av.Packet[Any]]:
        """Packets, but for the last: when a link fails, FFmpeg gives out what it held, which is old or in part."""
        asked = time.monotonic()
        for packet in container.demux(video_stream(container)):
            if self._stopping.is_set():
                return
            if time.monotonic() - asked >= self._stall_timeout:
                raise TimeoutError
            if packet.size:
                yield packet
            asked = time.monotonic()

    def _paced(self, container: InputContainer) -> Iterable[av.Packet[Any] | None]:
        """A file's packets, each at the time when a camera would have sent it."""
        interval = 1 / float(video_stream(container).guessed_rate or 25)
        due, previous = time.monotonic() - interval, None
        for packet in read_packets(container):
            if packet is not None and not packet.is_discard:
                stamp = None if packet.dts is None else float(packet.dts * (packet.time_base or 0))
                step = stamp - previous if stamp is not None and previous is not None else 0
                due += step if 0 < step < 60 else interval  # a jump in the timestamps is no pause
                previous = stamp
            if self._stopping.wait(max(0, due - time.monotonic())):
                return
            yield packet
