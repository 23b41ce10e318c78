"""Flags, each of which can also be a UAVDET_* variable."""

import ipaddress
import math
import re
import shlex
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NoReturn

from uavdet.cli import add_model_arguments, add_option_arguments
from uavdet.errors import OptionError
from uavdet.media.source_spec import SourceSpec

_TRUE, _FALSE = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


@dataclass(frozen=True, repr=False)  # it holds the key
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = None
    no_api_key: bool = False
    allow_origin: Sequence[str] = ()
    source: Sequence[SourceSpec] = ()
    record: Path | None = None
    stall_timeout: float = 3
    first_frame_timeout: float = 5
    hang_timeout: float = 30
    max_queue: int = 64
    max_streams: int = 64
    max_connections: int = 256
    max_upload_mb: int = 512
    max_decode_mb: int = 2048
    max_video_mb: int = 1024

    def __post_init__(self) -> None:
        if not 0 <= self.port <= 65535:
            raise OptionError(f"--port must be from 0 to 65535, not {self.port}")
        for name in _NUMBERS:
            if not 0 < getattr(self, name) < math.inf:
                raise OptionError(f"{_flag(name)} must be above 0, not {getattr(self, name)}")
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise OptionError("The API key must be letters, digits or punctuation, with no spaces.")
        if not (self.api_key or self.no_api_key or is_loopback(self.host)):
            raise OptionError(f"To listen on {self.host}, set UAVDET_API_KEY, or pass --no-api-key to let anyone in.")
        if len({spec.name.casefold() for spec in self.source}) < len(self.source):
            raise OptionError("Two sources have the same name.")
        if self.record and not self.source:
            raise OptionError("--record keeps the results of sources: add --source NAME=URL.")

    @classmethod
    def of(cls, args: Namespace) -> "Settings":
        given = {field.name: getattr(args, field.name) for field in fields(cls)}
        given["source"] = [SourceSpec.parse(text) for text in args.source or ()]
        return cls(**{name: value for name, value in given.items() if value is not None})


_NUMBERS = {
    "stall_timeout": "seconds without a picture, after which a source is stalled",
    "first_frame_timeout": "seconds of data without a picture, after which a source is reopened",
    "hang_timeout": "seconds in one step of detection, after which the server is unhealthy",
    "max_queue": "REST requests in hand",
    "max_streams": "open WebSockets",
    "max_connections": "requests and WebSockets in all",
    "max_upload_mb": "MiB of encoded images held",
    "max_decode_mb": "MiB of all image decodes under way",
    "max_video_mb": "MiB of all clients' video decoders",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def parse_arguments(argv: Sequence[str], environment: Mapping[str, str]) -> Namespace:
    """A flag overrides its variable."""
    parser = _Parser("uavdet-server", conflict_handler="resolve")
    parser.description = "Serve object detection over REST and WebSocket."
    parser.epilog = "Each flag is also a variable: --max-queue is UAVDET_MAX_QUEUE. Spaces separate repeated values."
    _add_arguments(parser)
    given = parser.parse_args(argv)
    inherited = [
        argument
        for action in parser.flags
        if not isinstance(getattr(given, action.dest), list)  # repeated flags replace their variable
        for argument in _from_variable(action, environment)
    ]
    return parser.parse_args([*inherited, *argv])


def _add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_model_arguments(parser)
    add_option_arguments(parser)
    add("--tile", metavar="auto|off|N", help="N is a tile's side (default: auto for stills, off for live video)")
    add("--host", default=Settings.host, help="address to listen on (default: %(default)s)")
    add("--port", type=int, default=Settings.port, help="0 picks a free one (default: %(default)s)")
    add("--api-key", metavar="KEY", help="prefer UAVDET_API_KEY: other users can read a command line")
    add("--no-api-key", action="store_true", help="listen beyond loopback with no key")
    add("--allow-origin", action="append", type=_origin, metavar="URL", help="a site whose pages may call this server")
    add("--source", action="append", metavar="NAME=URL", help="an RTSP or UDP stream, /dev/videoN or a video file")
    add("--record", type=lambda text: Path(text).expanduser(), metavar="DIR", help="append sources' results here")
    for name, meaning in _NUMBERS.items():
        kind = float if name.endswith("timeout") else int
        add(_flag(name), type=kind, metavar="N", help=f"{meaning} (default: {getattr(Settings, name)})")


def _from_variable(action: Action, environment: Mapping[str, str]) -> list[str]:
    variable, flag = f"UAVDET_{action.dest.upper()}", _flag(action.dest)
    value = environment.get(variable, "").strip()
    if not value:
        return []
    if action.nargs == 0:
        if value.lower() not in _TRUE + _FALSE:
            raise OptionError(f"{variable} must be 1 or 0, not {value!r}")
        return [flag] if value.lower() in _TRUE else []
    try:
        return [
            f"{flag}={part}" for part in (shlex.split(value) if flag in ("--source", "--allow-origin") else [value])
        ]
    except ValueError as error:
        raise OptionError(f"{variable} cannot be read: {error}") from None


def _origin(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+/?", text):
        raise ArgumentTypeError("give a scheme and host, such as http://ground-station:3000")
    return text.rstrip("/").lower()


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class _Parser(ArgumentParser):
    @property
    def flags(self) -> list[Action]:
        return [action for action in self._actions if action.dest != "help"]

    def error(self, message: str) -> NoReturn:
        """Names flags only: a stray argument may be a key, or a URL with a password."""
        if message.startswith(("unrecognized", "ambiguous")):
            unknown = re.findall(r"(?<= )--[\w-]+", message)
            message = f"unknown flag {unknown[0]}" if unknown else "an argument follows no flag"
        raise OptionError(f"{message}. See uavdet-server --help.")
