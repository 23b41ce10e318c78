"""Query strings to options. They are read here and cached: a framework's validation would show on a GPU."""

from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import parse_qsl

from uavdet.errors import OptionError
from uavdet.options import Options

VIDEO_FORMATS = ("h264", "hevc", "mpegts")

_OPTIONS = Options.model_fields
_SWITCH = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class StreamParameters:
    options: Options
    video_format: str | None  # None for encoded images
    drop: bool


@lru_cache(maxsize=64)
def detect_options(query: bytes, defaults: Options) -> Options:
    return _options(_read(query, *_OPTIONS), defaults)


def stream_parameters(query: bytes, defaults: Options) -> StreamParameters:
    given = _read(query, *_OPTIONS, "format", "drop", "api_key")
    kind = given.get("format", "image")
    if kind not in ("image", *VIDEO_FORMATS):
        raise OptionError(f"format must be image, {', '.join(VIDEO_FORMATS)}, not {kind!r}")
    return StreamParameters(_options(given, defaults), None if kind == "image" else kind, _switch(given, "drop", True))


def wants_pictures(query: bytes) -> bool:
    return _switch(_read(query, "pictures", "api_key"), "pictures", False)


def _read(query: bytes, *known: str) -> dict[str, str]:
    given: dict[str, str] = {}
    for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        if name not in known:  # a misspelt threshold must not pass for the default
            raise OptionError(f"unknown parameter {name[:40]!r}: this route takes {', '.join(known)}")
        if name in given and name != "classes":
            raise OptionError(f"{name} is given twice")
        given[name] = f"{given[name]},{value}" if name in given else value
    return given


def _options(given: dict[str, str], defaults: Options) -> Options:
    return defaults.updated(**{name: given[name] for name in given.keys() & _OPTIONS.keys()})


def _switch(given: dict[str, str], name: str, default: bool) -> bool:
    if name not in given:
        return default
    if given[name].lower() not in _SWITCH:
        raise OptionError(f"{name} must be true or false, not {given[name][:40]!r}")
    return _SWITCH[given[name].lower()]
