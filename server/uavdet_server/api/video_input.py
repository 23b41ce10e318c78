"""A client's H.264, HEVC or MPEG-TS bytes, cut anywhere, to frames."""

from __future__ import annotations

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import chain
from typing import Any

import av

from uavdet.errors import ImageError, LimitError, UavdetError
from uavdet.media.backlog import Backlog
from uavdet.media.decoder import Decoder, Frame
from uavdet.media.demux import LIVE_OPTIONS, CodedFrame, demux_bytes
from uavdet.media.images import MAX_BYTES
from uavdet_server.errors import BusyError
from uavdet_server.feeds.mailbox import on_loop
from uavdet_server.feeds.replies import FrameInfo
from uavdet_server.scheduling.lanes import Load
from uavdet_server.scheduling.memory import MIB, VIDEO_BYTES_A_PIXEL, Budget, max_video_pixels

_CODECS = ("h264", "hevc", "mpeg2video", "mpeg4")
_SILENCE_S = 5


class VideoInput:
    """FFmpeg pulls its bytes, so it runs on a thread, at the far end of a socket pair. Callbacks run on the loop."""

    def __init__(
        self,
        video_format: str,
        memory: Budget,
        on_frame: Callable[[FrameInfo, Load], Coroutine[Any, Any, None]],
        on_warning: Callable[[str], None],
        *,
        live: bool,
    ) -> None:
        self._on_frame = on_frame
        self._warn = on_loop(on_warning)
        self._format = video_format
        self._memory = memory
        self._live = live
        self._loop = asyncio.get_running_loop()
        self._inlet, self._outlet = socket.socketpair()
        self._inlet.setblocking(False)
        self._reserved = 0
        self._unframed_bytes = 0
        self._fed = False
        self._had_picture = False
        self._silence_s = 0.0
        self._closed = False
        self.frames = 0  # decoded or not; known once it is done
        self.done: asyncio.Future[UavdetError | None] = self._loop.create_future()
        threading.Thread(target=self._run, name="decode", daemon=True).start()

    async def feed(self, data: bytes) -> None:
        self._fed |= bool(data)
        with suppress(ConnectionError):  # the decoder has given up, and `done` will say why
            await self._loop.sock_sendall(self._inlet, data)

    async def finish(self) -> None:
        """Decode the frames that are held back. Raises what stopped the decoder."""
        with suppress(OSError):
            self._inlet.shutdown(socket.SHUT_WR)
        error = await asyncio.shield(self.done)
        if error and self._fed:
            raise type(error)(str(error))

    def close(self) -> None:
        self._closed = True
        self._inlet.close()

    def read(self, size: int) -> bytes:
        """For FFmpeg, which would gather bytes for ever in search of the end of a frame."""
        data, asked = b"", time.monotonic()
        if self._unframed_bytes <= MAX_BYTES:
            with suppress(ConnectionError):
                data = self._outlet.recv(size)
        self._unframed_bytes += len(data)
        self._silence_s += min(time.monotonic() - asked, 1)  # a pause of the client's is no fault of its video
        if data and self._silence_s > _SILENCE_S:
            self._silence_s = 0
            self._warn(f"no picture for {_SILENCE_S} s: is this {self._format}, and does it have keyframes?")
        return data

    def _run(self) -> None:
        error: UavdetError | None = ImageError(f"no picture could be decoded: is this {self._format}, with a keyframe?")
        try:
            self._decode_stream()
            error = None if self._had_picture else error
        except (LimitError, BusyError) as refusal:
            error = type(refusal)(str(refusal))
        except (av.FFmpegError, ImageError):
            error = ImageError(f"the {self._format} stream is damaged") if self._had_picture else error
        except (CancelledError, RuntimeError):
            pass  # the server is stopping
        finally:
            if self._unframed_bytes > MAX_BYTES:
                error = LimitError(f"{MAX_BYTES // MIB} MiB came with no end of a frame: is this {self._format}?")
            self._memory.give_back(self._reserved)
            self._outlet.close()
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self.done.set_result, error)

    def _decode_stream(self) -> None:
        decoder = Decoder(max_video_pixels(self._memory))
        if not self._live:
            decoded = map(decoder.decode, chain(self._coded(), [None]))
            self._offer_all(decoder, decoded)
            return
        with Backlog(self._coded(), decoder) as backlog:
            try:
                self._offer_all(decoder, backlog)
            finally:
                with suppress(OSError):
                    self._outlet.shutdown(socket.SHUT_RDWR)  # ends the read that the backlog waits in

    def _coded(self) -> Iterator[CodedFrame]:
        track = None
        for coded in demux_bytes(self.read, self._format, LIVE_OPTIONS):
            if self._unframed_bytes > MAX_BYTES:
                return
            if coded.track is not track:
                track = coded.track
                if track.context.name not in _CODECS:
                    raise LimitError(f"the stream holds {track.context.name}, not one of {', '.join(_CODECS)}")
                if track.others:
                    self._warn(f"other video is not looked at: {', '.join(track.others)}")
            self._unframed_bytes = 0
            yield coded

    def _offer_all(self, decoder: Decoder, decoded: Iterable[Iterable[Frame]]) -> None:
        was_damaged = False
        for frames in decoded:
            if self._closed:
                return
            for frame in frames:
                if frame.damaged and not was_damaged:
                    self._warn("the video is damaged here: results are marked until the picture is whole again")
                was_damaged = frame.damaged
                self._offer(frame)
        self.frames = decoder.frames

    def _offer(self, frame: Frame) -> None:
        more = frame.picture.width * frame.picture.height * VIDEO_BYTES_A_PIXEL - self._reserved
        if more > 0:
            if not self._memory.take(more):
                raise BusyError("the server's memory for video is in use: see --max-video-mb")
            self._reserved += more
        self._had_picture, self._silence_s = True, 0
        offer = self._on_frame(FrameInfo(frame.index, frame.arrived, frame.time_s, frame.damaged), lambda: frame.pixels)
        asyncio.run_coroutine_threadsafe(offer, self._loop).result()
