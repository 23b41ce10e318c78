"""WS /v1/stream: a client's images or video in, results out."""

from __future__ import annotations

import asyncio
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from starlette import status
from starlette.websockets import WebSocket, WebSocketDisconnect

from uavdet.detections import Detections
from uavdet.detector import Detector
from uavdet.errors import LimitError, UavdetError
from uavdet.frames import FrameStep
from uavdet.options import Options
from uavdet_server.api.parameters import StreamQuery
from uavdet_server.errors import BusyError
from uavdet_server.feeds.mailbox import Mailbox, on_loop, send_json, until_first
from uavdet_server.feeds.replies import FrameCounts, FrameInfo, FrameLane, Reply
from uavdet_server.scheduling.lanes import Load
from uavdet_server.service import Service

if TYPE_CHECKING:
    from uavdet_server.api.video_input import VideoInput

END = "end"


@dataclass(frozen=True)
class _Close:
    code: int


class StreamSession:
    """It always reads on, unless asked to answer every frame: frames that waited in TCP's buffers would be stale."""

    def __init__(
        self, socket: WebSocket, service: Service, detector: Detector, options: Options, query: StreamQuery
    ) -> None:
        self._socket = socket
        self._service = service
        self._detector = detector
        self._format = query.format
        self._drop = query.drop
        step = FrameStep(options, live=True, track=query.track)
        self._lane = FrameLane(service.scheduler, detector, step, drop=query.drop)
        self._mailbox = Mailbox[Reply | str | _Close]()
        self._counts = FrameCounts(service.metrics.stream_answered, service.metrics.stream_dropped)
        self._room = asyncio.Semaphore(service.scheduler.lookahead + 1)  # when no frame may be dropped
        self._pending: set[Future[Detections]] = set()
        self._all_answered = asyncio.Event()
        self._video: VideoInput | None = None
        self._closed = False
        self._frames = 0
        self._warning: str | None = None

    async def run(self) -> None:
        try:
            if self._format != "image":
                self._video = await self._open_video()
            with suppress(WebSocketDisconnect):
                await until_first(asyncio.create_task(self._write()), asyncio.create_task(self._read_to_the_end()))
        finally:
            self._closed = True
            self._room.release()
            for future in self._pending:
                future.cancel()
            self._mailbox.clear()
            if self._video:
                self._video.close()
                self._video = None  # it refers to this session, and its decoder must not wait for the collector
            self._counts.drop_unanswered(self._frames)

    async def _offer(self, frame: FrameInfo, load: Load, size: int = 0) -> None:
        """`size` bytes count against the limit on uploads until the frame is answered or dropped."""
        self._frames = max(self._frames, frame.index + 1)
        if not self._drop and not self._closed:
            await self._room.acquire()
        if self._closed:
            return
        if not self._service.uploads.take(size):
            load, size = _refuse, 0
        future = self._lane.submit(frame, load)
        self._pending.add(future)
        self._all_answered.clear()
        future.add_done_callback(on_loop(partial(self._on_done, frame, size)))

    def _on_done(self, frame: FrameInfo, size: int, future: Future[Detections]) -> None:
        self._service.uploads.give_back(size)
        if not future.cancelled():
            self._mailbox.put(Reply.of(frame, future), "result" if self._drop else None)
        self._pending.remove(future)
        if not self._pending:
            self._all_answered.set()

    def _warn(self, detail: str) -> None:
        """Tell the client of a fault that belongs to no one frame."""
        self._mailbox.put(detail, "notice")

    async def _open_video(self) -> VideoInput:
        def load() -> type[VideoInput]:
            from uavdet_server.api.video_input import VideoInput

            return VideoInput

        # FFmpeg's libraries take a while to load, and other clients must not wait for that.
        video_input = await asyncio.to_thread(load)
        return video_input(self._format, self._service.video_memory, self._offer, self._warn, live=self._drop)

    async def _read_to_the_end(self) -> None:
        """Raises if the client has gone. Otherwise it never returns: the writer ends the session."""
        draining = self._service.draining
        steps: list[asyncio.Future[Any]] = [asyncio.create_task(self._read()), asyncio.create_task(draining.wait())]
        try:
            await until_first(*steps, *([asyncio.shield(self._video.done)] if self._video else []))
            if self._video and not draining.is_set():
                await self._video.finish()
                self._frames = self._video.frames
            code = status.WS_1012_SERVICE_RESTART if draining.is_set() else status.WS_1000_NORMAL_CLOSURE
            fault = None
        except UavdetError as error:
            code, fault = _close_code(error), str(error)
        if self._pending:
            await self._all_answered.wait()
        if fault:
            self._warn(fault)
        self._mailbox.put(_Close(code))
        await asyncio.Future()

    async def _read(self) -> None:
        while True:
            message = await self._socket.receive()
            if message["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            data = message.get("bytes")
            if data is None and message["text"].strip() == END:
                return
            if data is None:
                self._warn(f"send images and video as binary messages; the only text is '{END}'")
            elif self._video:
                await self._video.feed(data)
            else:
                await self._offer_image(data)
            del message, data  # an idle stream must not keep its last image

    async def _offer_image(self, data: bytes) -> None:
        await self._offer(FrameInfo(self._frames, time.monotonic()), lambda: data, len(data))

    async def _write(self) -> None:
        while not isinstance(item := await self._mailbox.get(), _Close):
            if isinstance(item, str):
                position = {"frame": self._counts.answered + self._counts.dropped, "dropped": self._counts.dropped}
                await send_json(self._socket, position | {"detail": item})
                continue
            self._counts.count(item)
            await send_json(self._socket, item.to_dict(self._counts.dropped) | self._new_warning(item))
            if not self._drop:
                self._room.release()
        self._counts.drop_unanswered(self._frames)
        if item.code == status.WS_1000_NORMAL_CLOSURE:
            counts = {"frames": self._frames, "answered": self._counts.answered, "dropped": self._counts.dropped}
            await send_json(self._socket, {"end": True, **counts})
        await self._socket.close(item.code)

    def _new_warning(self, reply: Reply) -> dict[str, str]:
        """A field of the result, as a message of its own would upset clients that expect one for each frame."""
        if not isinstance(reply.outcome, Detections):
            return {}
        before, self._warning = self._warning, self._detector.scale_warning(reply.outcome)
        return {"warning": self._warning} if self._warning and self._warning != before else {}


def _refuse() -> bytes:
    raise BusyError("the server holds too many uploads")


def _close_code(error: UavdetError) -> int:
    if isinstance(error, BusyError):
        return status.WS_1013_TRY_AGAIN_LATER
    if isinstance(error, LimitError):
        return status.WS_1009_MESSAGE_TOO_BIG
    return status.WS_1007_INVALID_FRAME_PAYLOAD_DATA
