"""Reads one of the server's own sources, and opens it again for as long as the server runs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

import av

from uavdet.errors import ImageError, UavdetError
from uavdet.media.backlog import Backlog
from uavdet.media.decoder import Decoder, Frame
from uavdet.media.links import Link
from uavdet.media.source_spec import SourceSpec
from uavdet.media.video import decoding_fault

_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 1.5  # short, as a pause is time for which a link that has come back goes unseen


class Capture:
    """Its callbacks are called on its own thread. Frames are numbered on across connections."""

    def __init__(
        self,
        spec: SourceSpec,
        stall_timeout: float,
        first_frame_timeout: float,
        max_pixels: int,
        on_frame: Callable[[Frame], None],
        on_lost: Callable[[str], None],
        on_end: Callable[[str | None], None],
    ) -> None:
        self._spec = spec
        self._stall_timeout = stall_timeout
        self._first_frame_timeout = first_frame_timeout
        self._max_pixels = max_pixels
        self._on_frame = on_frame
        self._on_lost = on_lost
        self._on_end = on_end
        self._stopping = threading.Event()
        self._pause_s = _FIRST_PAUSE_S
        self.frames = 0  # in earlier connections
        self.thread = threading.Thread(target=self._run, name=f"source {spec.name}", daemon=True)

    def stop(self) -> None:
        self._stopping.set()

    def _run(self) -> None:
        while not self._stopping.is_set():
            began = time.monotonic()
            fault = self._connect_and_read()
            if self._spec.kind == "file":
                self._on_end(fault)
                return
            self._on_lost(fault or "the stream was closed")
            waited_s = time.monotonic() - began if self._spec.listens else 0  # a closed port loses what is sent to it
            self._stopping.wait(max(0, self._pause_s - waited_s))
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

    def _read(self) -> None:
        is_file = self._spec.kind == "file"
        link = Link(self._spec, self._stall_timeout, self._first_frame_timeout, self._stopping)
        decoder = Decoder(self._max_pixels)
        waiting_since = None
        try:
            with Backlog(link, decoder) as backlog:
                for frames in backlog:
                    if self._stopping.is_set():
                        return
                    for frame in frames:
                        frame.index += self.frames
                        self._pause_s = _FIRST_PAUSE_S
                        self._on_frame(frame)
                    if frames or waiting_since is None:
                        waiting_since = time.monotonic()
                    elif not is_file and time.monotonic() - waiting_since > self._first_frame_timeout:
                        cause = "no keyframe or whole cycle of refresh could be decoded"
                        raise ImageError(f"data but no picture for {self._first_frame_timeout:g} s: {cause}")
        finally:
            self.frames += decoder.frames
        if is_file and (fault := decoding_fault(decoder)):
            raise ImageError(fault)
