"""WS /v1/stream: a client's images or video in, results out."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from starlette import status
from starlette.websockets import WebSocket, WebSocketDisconnect

from uavdet.errors import LimitError, UavdetError
from uavdet_server.api.parameters import StreamParameters
from uavdet_server.errors import BusyError
from uavdet_server.feeds.mailbox import Mailbox, send_json, until_first
from uavdet_server.feeds.replies import Reply, Tally
from uavdet_server.scheduling.lanes import Lane, Load, Outcome
from uavdet_server.service import Service

if TYPE_CHECKING:
    from uavdet_server.api.video_input import VideoInput

END = "end"


@dataclass(frozen=True)
class _Close:
    code: int


class StreamSession:
    """It always reads on, unless asked to answer every frame: frames that waited in TCP's buffers would be stale."""

    def __init__(self, socket: WebSocket, service: Service, parameters: StreamParameters) -> None:
        self._socket = socket
        self._service = service
        self._parameters = parameters
        self._lane = Lane(live=parameters.drop)
        self._mailbox = Mailbox[Reply | str | _Close]()
        self._tally = Tally(service.metrics.stream_answered, service.metrics.stream_dropped)
        self._room = asyncio.Semaphore(service.scheduler.lookahead + 1)  # when no frame may be dropped
        self._pending: set[asyncio.Future[Outcome]] = set()
        self._video: VideoInput | None = None
        self._closed = False
        self.frames = 0

    async def run(self) -> None:
        try:
            if self._parameters.video_format:
                self._video = await self._open_video(self._parameters.video_format)
            with suppress(WebSocketDisconnect):
                await until_first(asyncio.create_task(self._write()), asyncio.create_task(self._read_to_the_end()))
        finally:
            self._closed = True
            self._room.release()
            for outcome in list(self._pending):
                outcome.cancel()
            self._mailbox.clear()
            if self._video:
                self._video.close()
                self._video = None  # it refers to this session, and its decoder must not wait for the collector
            self._tally.settle(self.frames)

    async def offer(self, frame: int, load: Load, arrived: float, time_s: float | None = None, size: int = 0) -> None:
        """`size` bytes count against the limit on uploads until the frame is answered or dropped."""
        self.frames = max(self.frames, frame + 1)
        if not self._lane.live and not self._closed:
            await self._room.acquire()
        if self._closed:
            return
        uploads = self._service.uploads
        fits = uploads.take(size)
        outcome = self._service.scheduler.submit(self._lane, load if fits else _refuse, self._parameters.options)
        if fits:
            outcome.add_done_callback(lambda _: uploads.give_back(size))
        reply = Reply(frame, outcome, arrived, time_s)
        self._pending.add(outcome)
        outcome.add_done_callback(self._pending.discard)
        if self._lane.live:
            outcome.add_done_callback(
                lambda _: None if outcome.cancelled() else self._mailbox.put(reply, perishable=True)
            )
        else:
            self._mailbox.put(reply)

    def warn(self, detail: str) -> None:
        """Tell the client of a fault that belongs to no one frame."""
        self._mailbox.put(detail)

    async def _open_video(self, video_format: str) -> VideoInput:
        def load() -> type[VideoInput]:
            from uavdet_server.api.video_input import VideoInput

            return VideoInput

        # FFmpeg's libraries take a while to load, and other clients must not wait for that.
        video_input = await asyncio.to_thread(load)
        return video_input(self, video_format, self._service.video_memory, live=self._lane.live)

    async def _read_to_the_end(self) -> None:
        """Raises if the client has gone. Otherwise it never returns: the writer ends the session."""
        draining = self._service.draining
        steps: list[asyncio.Future[Any]] = [asyncio.create_task(self._read()), asyncio.create_task(draining.wait())]
        try:
            await until_first(*steps, *([asyncio.shield(self._video.done)] if self._video else []))
            if self._video and not draining.is_set():
                await self._video.finish()
            code = status.WS_1012_SERVICE_RESTART if draining.is_set() else status.WS_1000_NORMAL_CLOSURE
            fault = None
        except UavdetError as error:
            code, fault = _close_code(error), str(error)
        if self._pending:
            await asyncio.wait(self._pending)
        if fault:
            self.warn(fault)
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
                self.warn(f"send images and video as binary messages; the only text is '{END}'")
            elif self._video:
                await self._video.feed(data)
            else:
                await self._offer_image(data)
            del message, data  # an idle stream must not keep its last image

    async def _offer_image(self, data: bytes) -> None:
        await self.offer(self.frames, lambda: data, time.monotonic(), size=len(data))

    async def _write(self) -> None:
        while not isinstance(item := await self._mailbox.get(), _Close):
            if isinstance(item, str):
                position = {"frame": self._tally.answered + self._tally.dropped, "dropped": self._tally.dropped}
                await send_json(self._socket, position | {"detail": item})
                continue
            await item.outcome
            await send_json(self._socket, self._tally.message(item))
            if not self._lane.live:
                self._room.release()
        self._tally.settle(self.frames)
        if item.code == status.WS_1000_NORMAL_CLOSURE:
            counts = {"frames": self.frames, "answered": self._tally.answered, "dropped": self._tally.dropped}
            await send_json(self._socket, {"end": True, **counts})
        await self._socket.close(item.code)


def _refuse() -> bytes:
    raise BusyError("the server holds too many uploads")


def _close_code(error: UavdetError) -> int:
    if isinstance(error, BusyError):
        return status.WS_1013_TRY_AGAIN_LATER
    return (
        status.WS_1009_MESSAGE_TOO_BIG if isinstance(error, LimitError) else status.WS_1007_INVALID_FRAME_PAYLOAD_DATA
    )
