"""What waits to be sent to one WebSocket client. Putting never blocks, so a slow reader holds up nobody."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, Literal, TypeVar

import orjson
from starlette.websockets import WebSocket

Item = TypeVar("Item")

Kind = Literal["result", "notice"]

_NEWEST_KEPT: dict[Kind, int] = {"result": 4, "notice": 64}


class Mailbox(Generic[Item]):
    def __init__(self) -> None:
        self._items: deque[tuple[Item, Kind | None]] = deque()
        self._filled = asyncio.Event()
        self.discarded = Counter[Kind]()

    def put(self, item: Item, kind: Kind | None = None) -> None:
        """Of each kind, only the newest are kept. Items of no kind are all kept, so the caller must bound them."""
        if kind:
            unread = [index for index, (_, other) in enumerate(self._items) if other == kind]
            if len(unread) >= _NEWEST_KEPT[kind]:
                del self._items[unread[0]]
                self.discarded[kind] += 1
        self._items.append((item, kind))
        self._filled.set()

    async def get(self) -> Item:
        while not self._items:
            self._filled.clear()
            await self._filled.wait()
        return self._items.popleft()[0]

    def clear(self) -> list[Item]:
        items = [item for item, _ in self._items]
        self._items.clear()
        return items


def on_loop(callback: Callable[..., None]) -> Callable[..., None]:
    """A function for any thread, which has the running event loop make the call."""
    loop = asyncio.get_running_loop()

    def call(*arguments: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(callback, *arguments)

    return call


async def send_json(socket: WebSocket, message: dict[str, Any]) -> None:
    await socket.send_text(orjson.dumps(message).decode())


async def until_first(*steps: "asyncio.Future[Any]") -> None:
    """Wait for one of `steps`, then cancel the others. An error in one is raised."""
    try:
        await asyncio.wait(steps, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for step in steps:
            step.cancel()
        outcomes = await asyncio.gather(*steps, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
