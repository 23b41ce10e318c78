"""WS /v1/sources/{name}: a source's state and results, with the pictures that they belong to if asked."""

from __future__ import annotations

import asyncio
import base64
from contextlib import suppress

import cv2
import simplejpeg
from starlette.status import WS_1012_SERVICE_RESTART
from starlette.websockets import WebSocket, WebSocketDisconnect

from uavdet_server.feeds.mailbox import Mailbox, on_loop, send_json, until_first
from uavdet_server.feeds.sources import Picture, Source, SourceEvent, SourceResult

PICTURE_SIDE = 1280


async def subscribe(socket: WebSocket, source: Source, *, pictures: bool) -> None:
    mailbox = Mailbox[SourceEvent]()
    subscriber = on_loop(lambda event: mailbox.put(event, "result" if isinstance(event, SourceResult) else "notice"))
    source.subscribe(subscriber)
    try:
        with suppress(WebSocketDisconnect):
            await until_first(
                asyncio.create_task(_forward(socket, mailbox, pictures)), asyncio.create_task(_left(socket))
            )
    finally:
        source.unsubscribe(subscriber)
        mailbox.clear()


async def _forward(socket: WebSocket, mailbox: Mailbox[SourceEvent], pictures: bool) -> None:
    while (event := await mailbox.get()) is not None:
        if isinstance(event, SourceResult):
            discarded = mailbox.discarded["result"]
            picture = {"picture": await asyncio.to_thread(_picture, event.picture)} if pictures else {}
            await send_json(socket, event.to_dict(discarded) | picture)
            continue
        await send_json(socket, event.to_dict())
        if event.state == "ended":
            await socket.close()
            return
    await socket.close(WS_1012_SERVICE_RESTART)


async def _left(socket: WebSocket) -> None:
    while (await socket.receive())["type"] != "websocket.disconnect":
        pass


def _picture(picture: Picture) -> str:
    pixels = picture()
    scale = PICTURE_SIDE / max(pixels.shape)
    size = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    small = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) if scale < 1 else pixels
    return base64.b64encode(simplejpeg.encode_jpeg(small, quality=75, colorsubsampling="420")).decode()
