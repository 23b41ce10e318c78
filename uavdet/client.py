"""Sends images and video files to a uavdet server. A fault of the file is an ImageError or a LimitError."""

from __future__ import annotations

import re
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import orjson
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from uavdet.errors import ImageError, LimitError, OptionError, UavdetError
from uavdet.media.images import MAX_BYTES
from uavdet.media.video import describe_loss
from uavdet.options import Options

_SILENCE_S = 120
_FAULT_OF_FILE = {400: ImageError, 1007: ImageError, 413: LimitError, 1009: LimitError}  # by status or close code


def detect_image(url: str, data: bytes, options: Options, api_key: str | None = None) -> dict[str, Any]:
    """The server's result for one encoded image."""
    if len(data) > MAX_BYTES:
        raise LimitError(f"the file is past the server's limit of {MAX_BYTES // 2**20} MiB")
    with _connect(url, options.as_query(), api_key) as socket:
        with suppress(ConnectionClosed):  # the receiver reports it
            socket.send(data)
        message = next(_receive(socket))
    if "detail" in message:
        raise _FAULT_OF_FILE.get(message["status"], UavdetError)(message["detail"])
    return {name: value for name, value in message.items() if name not in ("frame", "dropped", "age_ms")}


def stream_video(
    url: str, path: str | Path, options: Options, api_key: str | None = None, *, track: bool = False
) -> Iterator[dict[str, Any]]:
    """The server's message for each frame, in order. One with `detail` tells of a fault that the stream survived.

    H.264 and HEVC go as they are stored. Other video, and video that must be turned upright, goes as JPEG images.
    """
    from uavdet.media.remux import can_go_as_stored, jpeg_images, transport_stream  # which loads FFmpeg

    fields: dict[int, dict[str, Any]] = {}
    damaged = lost = frames = 0
    as_stored = can_go_as_stored(path)
    pieces = transport_stream(path) if as_stored else jpeg_images(path, fields)
    failures: list[Exception] = []
    query = options.as_query() | {"format": "mpegts" if as_stored else "image"}
    if track:
        query["track"] = "true"
    with _connect(url, query, api_key) as socket:
        sender = threading.Thread(target=_send, args=[socket, pieces, failures], name="send", daemon=True)
        sender.start()
        for message in _receive(socket):
            if "end" in message:
                frames, lost = message["frames"], message["dropped"]
            else:
                damaged += "damaged" in message
                yield message | fields.pop(message["frame"], {})
    sender.join()
    if failures:
        raise failures[0]
    if loss := describe_loss(frames, lost, damaged):
        raise ImageError(loss)


@contextmanager
def _connect(url: str, query: dict[str, str], api_key: str | None) -> Iterator[ClientConnection]:
    parts = re.fullmatch(r"(?:(?:http|ws)(s?)://)?([^/?#@]+)(/[^?#]*?)??(?:/v1/stream)?/?", url.strip(), re.IGNORECASE)
    if not parts:
        raise OptionError("Give the server as http://HOST:PORT, and its key in UAVDET_API_KEY.")
    secure, host, prefix = parts.groups("")
    query = query | {"drop": "false"}
    address = f"ws{secure.lower()}://{host}{prefix}/v1/stream?{urlencode(query)}"
    headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
    try:
        # No pings of our own: the server pushes back, so that one would wait behind the video.
        socket = connect(address, additional_headers=headers, compression=None, max_size=None, ping_interval=None)
    except InvalidStatus as error:
        raise UavdetError(f"{host} refused the stream: {_reason(error)}") from error
    except (OSError, ValueError, WebSocketException) as error:
        raise UavdetError(f"Cannot reach a uavdet server at {host}: {error}") from error
    with socket:
        yield socket


def _reason(error: InvalidStatus) -> str:
    if error.response.status_code == 401:
        return "set UAVDET_API_KEY to its key"
    with suppress(ValueError, KeyError, TypeError):
        return str(orjson.loads(error.response.body)["detail"])
    return f"HTTP {error.response.status_code}"


def _send(socket: ClientConnection, pieces: Generator[bytes, None, None], failures: list[Exception]) -> None:
    with suppress(ConnectionClosed):  # the receiver reports it
        try:
            for piece in filter(None, pieces):
                socket.send(piece)
        except (UavdetError, OSError) as error:
            failures.append(error)
        finally:
            pieces.close()
            socket.send("end")


def _receive(socket: ClientConnection) -> Iterator[dict[str, Any]]:
    message: dict[str, Any] = {}
    try:
        while "end" not in message:
            message = orjson.loads(socket.recv(_SILENCE_S))
            yield message
    except TimeoutError as error:
        raise UavdetError(f"The server has not answered for {_SILENCE_S} s.") from error
    except ConnectionClosed as error:
        kind = _FAULT_OF_FILE.get(error.rcvd.code if error.rcvd else 0, UavdetError)
        raise kind(f"the server ended the stream early: {message.get('detail', error)}") from error
