"""GET /v1/sources/{name}/view: a source's newest result with its picture, for a client that sets its own pace."""

import asyncio
import secrets
import time
from collections import deque
from contextlib import suppress

import orjson
from starlette.responses import Response

from uavdet.detections import Detections
from uavdet_server.api.parameters import ViewQuery
from uavdet_server.feeds.events import SourceResult
from uavdet_server.feeds.mailbox import on_loop
from uavdet_server.feeds.sources import Source
from uavdet_server.pictures import crop_strip, fitted_jpeg

WAIT_S = 1
_FRAMES_KEPT = 3
_CROPS = 12
_CROP_SIDE = 64

Region = tuple[int, int, int, int]


class SourceView:
    """Nothing is sent unasked, so no picture grows old in a buffer on the way."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._shown: deque[SourceResult] = deque(maxlen=_FRAMES_KEPT)  # for a client that pauses on one

    async def respond(self, query: ViewQuery) -> Response:
        began = time.monotonic()
        result = await self._result(query) if query.max_bytes else None
        parts: dict[str, bytes] = {}
        region = None
        if result and isinstance(found := result.reply.outcome, Detections):
            region = _inside(query, found)
            parts = await asyncio.to_thread(_pictures, result, found, region, query)
        message = {
            "status": self._source.status().model_dump(),
            "result": result and result.to_dict(),
            "region": region,
            "waited_ms": round(1000 * (time.monotonic() - began), 2),
        }
        return _form({"message": orjson.dumps(message)} | parts)

    async def _result(self, query: ViewQuery) -> SourceResult | None:
        for shown in self._shown:
            if shown.reply.frame.index == query.frame:
                return shown
        if self._newer(query.after) is None:
            await self._wait(query.after)
        result = self._newer(query.after)
        if result and not any(shown is result for shown in self._shown):
            self._shown.append(result)
        return result

    def _newer(self, after: int | None) -> SourceResult | None:
        newest = self._source.newest
        return newest if newest and newest.reply.frame.index != after else None

    async def _wait(self, after: int | None) -> None:
        events: asyncio.Queue[object] = asyncio.Queue()
        subscriber = on_loop(events.put_nowait)
        self._source.subscribe(subscriber)
        try:
            await events.get()  # the present state
            with suppress(asyncio.TimeoutError):
                if self._newer(after) is None:
                    await asyncio.wait_for(events.get(), WAIT_S)
        finally:
            self._source.unsubscribe(subscriber)


def _inside(query: ViewQuery, found: Detections) -> Region:
    """The part of the frame that was asked for, or all of it if that lies outside."""
    right = min(query.right or found.width, found.width)
    bottom = min(query.bottom or found.height, found.height)
    if query.left < right and query.top < bottom:
        return query.left, query.top, right, bottom
    return 0, 0, found.width, found.height


def _pictures(result: SourceResult, found: Detections, region: Region, query: ViewQuery) -> dict[str, bytes]:
    left, top, right, bottom = region
    pixels = result.picture()
    parts = {"picture": fitted_jpeg(pixels[top:bottom, left:right], query.side, query.max_bytes)}
    if query.crops and len(found):
        parts["crops"] = crop_strip(pixels, found.boxes[:_CROPS], _CROP_SIDE)
    return parts


def _form(parts: dict[str, bytes]) -> Response:
    """Browsers parse multipart/form-data themselves, and it is a quarter smaller than base64."""
    boundary = secrets.token_hex(16)
    head = '--{0}\r\nContent-Disposition: form-data; name="{1}"; filename="{1}"\r\n\r\n'
    body = b"".join(head.format(boundary, name).encode() + data + b"\r\n" for name, data in parts.items())
    media_type = f"multipart/form-data; boundary={boundary}"
    return Response(body + f"--{boundary}--\r\n".encode(), 200, {"Cache-Control": "no-store"}, media_type)
