"""What the operator gave as `--source NAME=URL`. The URL may hold a password, so nothing ever shows it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from uavdet.errors import OptionError

NETWORK_SCHEMES = ("rtsp", "rtsps", "udp", "tcp", "http", "https")


@dataclass(frozen=True)
class SourceSpec:
    name: str
    kind: str  # a network scheme, "v4l2" or "file"
    location: str = field(repr=False)
    options: dict[str, str] = field(default_factory=dict, repr=False)  # FFmpeg's

    @classmethod
    def parse(cls, text: str) -> "SourceSpec":
        name, _, location = (part.strip() for part in text.partition("="))
        if not location or not re.fullmatch(r"\w[\w .-]{0,63}", name):  # it names a route and a file
            raise OptionError("--source takes NAME=URL, where NAME is up to 64 letters, digits, spaces and _ . -")
        scheme, is_url, rest = location.partition("://")
        scheme = scheme.lower() if is_url else ""
        if scheme in NETWORK_SCHEMES:
            return cls(name, scheme, f"{scheme}://{rest}", _network_options(scheme, rest))
        if scheme not in ("", "file", "v4l2"):
            known = ", ".join(NETWORK_SCHEMES)
            raise OptionError(f"Source {name}: give a video file, /dev/videoN, or a URL of one of {known}.")
        path = unquote(rest) if scheme else location
        if scheme == "v4l2" or path.startswith(("/dev/video", "/dev/v4l/")):  # it may be plugged in later
            device, _, query = path.partition("?")
            return cls(name, "v4l2", device, dict(parse_qsl(query)))
        file = Path(path).expanduser()
        if not file.is_file():
            shown = "" if re.search(r"[:@=?]", path) else f" {path}"  # it may be a mistyped URL
            raise OptionError(f"Source {name}: there is no file{shown}. A stream's URL starts with rtsp://, udp://...")
        return cls(name, "file", str(file))


def _network_options(scheme: str, address: str) -> dict[str, str]:
    if scheme not in ("udp", "tcp"):
        return {}
    options = {"format_whitelist": "mpegts,h264,hevc"}  # anyone can send to a port, and a playlist could name files
    if scheme == "udp" and address.startswith(("127.0.0.1:", "localhost:")):
        options["localaddr"] = "127.0.0.1"  # or FFmpeg would listen on every interface
    return options
