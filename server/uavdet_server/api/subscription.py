"""WS /v1/sources/{name}: a source's state and results, with the pictures that they belong to if asked."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from starlette.status import WS_1012_SERVICE_RESTART
from starlette.websockets import WebSocket, WebSocketDisconnect

from uavdet_server.feeds.events import LoadPixels, SourceEvent, SourceResult
from uavdet_server.feeds.mailbox import Mailbox, on_loop, send_json, until_first
from uavdet_server.feeds.sources import Source
from uavdet_server.pictures import to_base64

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


def _picture(picture: LoadPixels) -> str:
    return to_base64(picture(), PICTURE_SIDE, quality=75)
