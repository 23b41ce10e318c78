"""A camera and a slow link on loopback, for watching the viewer as an operator does."""

import asyncio
import itertools
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import av
import numpy as np
from numpy.typing import NDArray

from benchmarks.loopback import encode_video

_CHUNK = 4096


class ThinLink:
    """A TCP proxy. What the server sends, on all connections, shares one buffer that drains at a fixed rate."""

    def __init__(self, server_port: int, bits_a_second: float = 2e6, buffer_bytes: int = 10**6) -> None:
        self.server_port = server_port
        self._rate = bits_a_second / 8
        self._buffer: asyncio.Queue[tuple[asyncio.StreamWriter, bytes]] = asyncio.Queue(buffer_bytes // _CHUNK)
        self._generation = 0
        self._down = False
        self._stopping = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._thread = threading.Thread(target=asyncio.run, args=[self._run()], daemon=True)

    def cut(self) -> None:
        """As a radio out of range: nothing passes, and nothing is closed. Open connections never work again."""
        self._down = True
        self._generation += 1

    def restore(self) -> None:
        self._generation += 1
        self._down = False

    def __enter__(self) -> "ThinLink":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    async def _run(self) -> None:
        server = await asyncio.start_server(self._relay, sock=self._listener)
        draining = asyncio.create_task(self._drain())
        await asyncio.to_thread(self._stopping.wait)
        draining.cancel()
        server.close()

    async def _drain(self) -> None:
        due = 0.0
        while True:
            client, data = await self._buffer.get()
            due = max(due, time.monotonic() - 0.01) + len(data) / self._rate
            await asyncio.sleep(due - time.monotonic())
            if not data:
                client.close()
            elif not client.is_closing():
                client.write(data)

    async def _relay(self, from_client: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        generation = self._generation

        def works() -> bool:
            return generation == self._generation and not self._down

        async def download() -> None:
            with suppress(OSError):
                while (data := await from_server.read(_CHUNK)) and works():
                    await self._buffer.put((client, data))
            if works():
                await self._buffer.put((client, b""))

        with suppress(OSError, asyncio.CancelledError):
            from_server, server = await asyncio.open_connection("127.0.0.1", self.server_port)
            downloading = asyncio.create_task(download())
            try:
                while data := await from_client.read(2**16):
                    if works():
                        server.write(data)
            finally:
                downloading.cancel()
                server.close()
                client.close()
        client.close()


class LoopCamera:
    """Sends pictures over and over, as H.264 over TCP. `sent` holds the time of each frame of the last connection."""

    def __init__(self, pictures: Sequence[NDArray[np.uint8]], rate: int = 15) -> None:
        parser = av.CodecContext.create("h264", "r")
        packets = parser.parse(encode_video(pictures, keyframes=len(pictures))) + parser.parse(None)
        self._packets = [bytes(packet) for packet in packets]
        self._interval = 1 / rate
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(0.1)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.url = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self.silent = False
        self.sent: list[float] = []

    def __enter__(self) -> "LoopCamera":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._listener.close()

    def _run(self) -> None:
        while not self._stopping.is_set():
            with suppress(OSError), self._listener.accept()[0] as link:
                self.sent = []
                for packet in itertools.cycle(self._packets):
                    if self._stopping.wait(self._interval) or self.silent:
                        break
                    link.sendall(packet)
                    self.sent.append(time.time())
