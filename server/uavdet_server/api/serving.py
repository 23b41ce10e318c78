"""Runs the routes under uvicorn: the socket, systemd's watchdog, and an orderly stop."""

from __future__ import annotations

import asyncio
import errno
import logging
import os
import socket
from contextlib import suppress
from types import FrameType

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from uavdet.errors import UavdetError
from uavdet.media.images import MAX_BYTES
from uavdet.systemd import notify_systemd
from uavdet_server.api.app import create_app
from uavdet_server.service import Service

log = logging.getLogger(__name__)

DRAIN_S = 7
_FIRST_REQUEST_S = 10
_TCP_OPTIONS = {
    "TCP_USER_TIMEOUT": 30_000,  # ms. Ends a connection whose peer has vanished, as pings then go unacknowledged
    "TCP_NOTSENT_LOWAT": 2**16,  # results for a slow reader wait where newer ones can replace them
}


def bind(host: str, port: int) -> socket.socket:
    """A socket that holds the port, but refuses connections until the server runs."""
    try:
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        listener = socket.socket(family, kind, protocol)
    except (OSError, UnicodeError) as error:
        raise UavdetError(f"Cannot listen on {host}: {error}. Give --host an address of this machine.") from error
    if os.name == "posix":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    for name, value in _TCP_OPTIONS.items():
        with suppress(AttributeError, OSError):  # not every system has them
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    try:
        listener.bind(address)
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            raise UavdetError(f"Port {port} is in use. Stop what holds it, or choose another with --port.") from error
        raise UavdetError(f"Cannot listen on {host}, port {port}: {error.strerror}. See --host and --port.") from error
    return listener


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        super().__init__(
            uvicorn.Config(
                create_app(service),
                http=_bounded_protocol(2 * service.settings.max_connections),
                ws="websockets-sansio",
                ws_max_size=MAX_BYTES,
                ws_per_message_deflate=False,
                ws_ping_interval=10,
                ws_ping_timeout=None,  # a pong can wait behind minutes of video that is being pushed back
                lifespan="off",
                log_config=None,
                log_level="error",  # below this, uvicorn logs query strings, which may hold the key
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=30,
                timeout_graceful_shutdown=1,
            )
        )
        self._service = service

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            host, port = listener.getsockname()[:2]
            log.info("Listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        self._service.start()
        notify_systemd("READY=1")

    async def on_tick(self, counter: int) -> bool:
        if counter % 5 == 0 and self._service.check_health():  # ticks are 0.1 s apart
            notify_systemd("WATCHDOG=1")
        return self._service.needs_restart or await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own raises the signal again afterwards, which would make a clean stop look like a crash."""
        self.force_exit = self.should_exit
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        notify_systemd("STOPPING=1")
        for server in self.servers:
            server.close()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._drain(), DRAIN_S)
        for connection in list(self.server_state.connections):
            connection.shutdown()
        await asyncio.sleep(0.1)
        for connection in list(self.server_state.connections):  # clients that neither read nor leave
            connection.transport.abort()
        await super().shutdown(sockets)

    async def _drain(self) -> None:
        await self._service.drain()
        while self.server_state.tasks and not self.force_exit:
            await asyncio.sleep(0.02)


def _bounded_protocol(max_sockets: int) -> type[HttpToolsProtocol]:
    class BoundedProtocol(HttpToolsProtocol):
        """uvicorn itself keeps any number of sockets that never send a request, for ever."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._deadline = self.loop.call_later(_FIRST_REQUEST_S, transport.abort)
            if len(self.connections) > max_sockets:
                transport.abort()

        def on_headers_complete(self) -> None:
            self._deadline.cancel()
            super().on_headers_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._deadline.cancel()
            super().connection_lost(exc)

    return BoundedProtocol
