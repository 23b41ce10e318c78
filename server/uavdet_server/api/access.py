"""Who may call: the API key, the page's origin, the Host header, and the number of connections."""

import hmac
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import parse_qs

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from uavdet.errors import UavdetError
from uavdet_server.errors import BusyError, RefusedError, error_response
from uavdet_server.settings import Settings, is_loopback

PROBES = ("/healthz", "/readyz")


class Guard:
    """ASGI middleware. `locked_page` is what a browser gets at `/` until it gives the key."""

    def __init__(self, app: ASGIApp, settings: Settings, locked_page: Callable[[], Response]) -> None:
        self._app = app
        self._locked_page = locked_page
        self._key = settings.api_key.encode() if settings.api_key else None
        self._origins = set(settings.allow_origin)
        self._hosts = {_host_name(origin.partition("://")[2]) for origin in settings.allow_origin}
        self._checks_host = not settings.api_key and is_loopback(settings.host)
        self._max_connections = settings.max_connections
        self._max_streams = settings.max_streams
        self._open = {"http": 0, "websocket": 0}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        kind = scope["type"]
        if kind == "lifespan" or (kind == "http" and scope["path"] in PROBES):
            await self._app(scope, receive, send)
            return
        try:
            self._check(scope)
        except UavdetError as error:
            response = error_response(error)
            if scope["path"] == "/" and response.status_code == HTTPStatus.UNAUTHORIZED:
                response = self._locked_page()
            await response(scope, receive, send)
            return
        self._open[kind] += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._open[kind] -= 1

    def _check(self, scope: Scope) -> None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        if self._checks_host and not self._is_ours(_host_name(host)):  # a page can point its own name at 127.0.0.1
            raise RefusedError(403, "with no API key, this server answers only as localhost: see --allow-origin")
        origin = headers.get(b"origin", b"").decode("latin-1").lower()
        if origin and origin.partition("://")[2] != host and origin not in self._origins:
            raise RefusedError(403, "pages of another origin may not call this server: see --allow-origin")
        is_asset = scope["path"].startswith("/viewer/")  # the script that asks for the key
        if self._key and not is_asset and not hmac.compare_digest(_given_key(scope, headers), self._key):
            raise RefusedError(401, "the API key is missing or wrong: send the header Authorization: Bearer KEY")
        if sum(self._open.values()) >= self._max_connections:
            raise BusyError(f"the server is at its limit of {self._max_connections} connections")
        if scope["type"] == "websocket" and self._open["websocket"] >= self._max_streams:
            raise BusyError(f"the server is at its limit of {self._max_streams} streams")

    def _is_ours(self, name: str) -> bool:
        return name in ("127.0.0.1", "localhost") or name in self._hosts or is_loopback(name)


def _host_name(authority: str) -> str:
    return authority[1:].partition("]")[0] if authority.startswith("[") else authority.partition(":")[0]


def _given_key(scope: Scope, headers: dict[bytes, bytes]) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return token.strip()
    if b"x-api-key" in headers or scope["type"] == "http":
        return headers.get(b"x-api-key", b"")
    query: str = scope["query_string"].decode(errors="replace")  # a browser's WebSocket can set no header
    return parse_qs(query).get("api_key", [""])[0].encode(errors="replace")
