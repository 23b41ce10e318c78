"""What the operator gave as `--source NAME=URL`. The URL may hold a password, so nothing ever shows it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from uavdet.errors import OptionError

NETWORK_SCHEMES = ("rtsp", "rtsps", "rtmp", "udp", "tcp", "http", "https")
_UDP_QUEUE_BYTES = 2**21  # room for a 4K keyframe, and little more: time spent there is not counted in an age


@dataclass(frozen=True)
class SourceSpec:
    name: str
    kind: str  # a network scheme, "v4l2" or "file"
    location: str = field(repr=False)
    options: dict[str, str] = field(default_factory=dict, repr=False)  # FFmpeg's

    @property
    def listens(self) -> bool:
        """Whether it waits for a sender, and connects to nothing."""
        return self.kind == "udp" or "listen" in self.options

    @classmethod
    def parse(cls, text: str) -> "SourceSpec":
        name, _, location = (part.strip() for part in text.partition("="))
        if not location or not re.fullmatch(r"\w[\w .-]{0,63}", name):  # it names a route and a file
            raise OptionError("--source takes NAME=URL, where NAME is up to 64 letters, digits, spaces and _ . -")
        scheme, is_url, rest = location.partition("://")
        scheme = scheme.lower() if is_url else ""
        if scheme == "rtp":  # which a UDP port recognises
            scheme = "udp"
        if scheme == "rtmp":
            return cls(name, scheme, *_rtmp(rest))
        if scheme == "srt":
            raise OptionError(
                f"Source {name}: SRT is not read directly. Let MediaMTX receive it, and give its rtsp:// URL."
            )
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


def _rtmp(address: str) -> tuple[str, dict[str, str]]:
    plain = re.sub(r"\?listen(=1)?$", "", address)
    listens = plain != address or address.startswith(("0.0.0.0", "[::]"))
    return f"rtmp://{plain}", {"listen": "1"} if listens else {"rtmp_live": "live"}


def _network_options(scheme: str, address: str) -> dict[str, str]:
    if scheme != "udp":
        return {}
    options = {"overrun_nonfatal": "1", "buffer_size": str(_UDP_QUEUE_BYTES), "fifo_size": str(_UDP_QUEUE_BYTES // 188)}
    if address.startswith(("127.0.0.1:", "localhost:")):
        options["localaddr"] = "127.0.0.1"  # or FFmpeg would listen on every interface
    return options
