"""The server's flags, each of which can also be a UAVDET_* variable."""

import ipaddress
import re
import shlex
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NoReturn, get_origin

from pydantic import Field, PositiveInt, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from uavdet.artifacts.catalog import BACKENDS, DEFAULT_MODEL, PRECISIONS, bundled_names
from uavdet.cli import parse_class_names, parse_size, split_models
from uavdet.errors import OptionError
from uavdet.media.source_spec import SourceSpec
from uavdet.options import Options

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class SourceOptions(Options):
    """What `--source-option` can set."""

    model: str | None = None
    track: bool | None = Field(None, title="true or false")
    rotate: int = Field(0, ge=0, le=270, multiple_of=90, title="0, 90, 180 or 270 degrees clockwise")


class Settings(Options, BaseSettings):
    """The fields of `Options` are the defaults of requests and sources. A `Sequence` is a flag that may be repeated."""

    model_config = SettingsConfigDict(env_prefix="UAVDET_", env_ignore_empty=True, enable_decoding=False)

    model: Sequence[str] = Field(
        (DEFAULT_MODEL,),
        min_length=1,
        description=f"{', '.join(bundled_names())}, or a model file; NAME=MODEL names it. The first is the default.",
    )
    size: int | tuple[int, int] | None = Field(None, description="Network input, N or WxH. The default is the model's.")
    backend: str = Field("auto", description=f"One of {', '.join(BACKENDS)}.")
    precision: str = Field("auto", description=f"One of {', '.join(PRECISIONS)}.")
    class_names: tuple[str, ...] = Field((), description="A,B or a file: the classes of an ONNX file that names none.")
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="0 picks a free one.")
    api_key: str | None = Field(None, repr=False, description="Prefer UAVDET_API_KEY: others can read a command line.")
    no_api_key: bool = Field(False, description="Listen beyond loopback with no key.")
    allow_origin: Sequence[str] = Field((), description="A site whose pages may call this server.")
    source: Sequence[SourceSpec] = Field((), description="NAME=URL of a stream, /dev/videoN or a video file.")
    source_option: Sequence[str] = Field(
        (), description=f"NAME.KEY=VALUE, for one source. The keys are {', '.join(SourceOptions.model_fields)}."
    )
    track: bool = Field(False, description="Give the objects of sources track ids. --record does so too.")
    record: Path | None = Field(None, description="A folder for the results of sources, and a crop of each track.")
    max_crops_mb: PositiveInt = Field(1024, description="MiB of each source's crops under --record.")
    stall_timeout: Seconds = Field(3, description="Seconds without a picture, after which a source is stalled.")
    first_frame_timeout: Seconds = Field(5, description="Seconds of data with no picture, before a source is reopened.")
    hang_timeout: Seconds = Field(30, description="Seconds in one step of detection, before the server is unhealthy.")
    max_queue: PositiveInt = Field(64, description="REST requests queued or under way.")
    max_streams: PositiveInt = Field(64, description="Open WebSockets.")
    max_connections: PositiveInt = Field(256, description="Requests and WebSockets in all.")
    max_upload_mb: PositiveInt = Field(512, description="MiB of encoded images held.")
    max_decode_mb: PositiveInt = Field(2048, description="MiB of all image decodes under way.")
    max_video_mb: PositiveInt = Field(1024, description="MiB of all clients' video decoders.")

    def options_of(self, source: str) -> SourceOptions:
        options = map(_split_option, self.source_option)
        given: dict[str, Any] = {key: value for name, key, value in options if name == source}
        try:
            return SourceOptions(**given)
        except OptionError as error:
            raise OptionError(f"Source {source}: {error}") from None

    @model_validator(mode="before")
    @classmethod
    def _strip(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A file of variables that was saved on Windows ends each, even an empty one, with a carriage return."""
        texts = {name: value.strip() for name, value in values.items() if isinstance(value, str) and value}
        return {name: value for name, value in (values | texts).items() if texts.get(name) != ""}

    @field_validator("size", mode="before")
    @classmethod
    def _parse_size(cls, value: Any) -> Any:
        try:
            return parse_size(value) if isinstance(value, str) else value
        except ArgumentTypeError as error:
            raise ValueError(str(error)) from None

    @field_validator("class_names", mode="before")
    @classmethod
    def _parse_class_names(cls, value: Any) -> Any:
        try:
            return parse_class_names(value) if isinstance(value, str) else value
        except ArgumentTypeError as error:
            raise ValueError(str(error)) from None

    @field_validator("model", mode="before")
    @classmethod
    def _split_models(cls, value: Any) -> list[str]:
        return split_models(value) if isinstance(value, str) else list(value)

    @field_validator("source_option", mode="before")
    @classmethod
    def _split_options(cls, value: Any) -> list[str]:
        return _repeated(value)

    @field_validator("source", mode="before")
    @classmethod
    def _parse_sources(cls, value: Any) -> list[SourceSpec]:
        return [SourceSpec.parse(item) if isinstance(item, str) else item for item in _repeated(value)]

    @field_validator("allow_origin", mode="before")
    @classmethod
    def _parse_origins(cls, value: Any) -> list[str]:
        if not all(re.fullmatch(r"https?://[\w.:\[\]-]+/?", origin) for origin in _repeated(value)):
            raise ValueError("give a scheme and host, such as http://ground-station:3000")
        return [origin.rstrip("/").lower() for origin in _repeated(value)]

    @field_validator("record")
    @classmethod
    def _expand_home(cls, value: Path | None) -> Path | None:
        return value and value.expanduser()

    @model_validator(mode="after")
    def _check(self) -> "Settings":
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise OptionError("The API key must be letters, digits or punctuation, with no spaces.")
        if not (self.api_key or self.no_api_key or is_loopback(self.host)):
            raise OptionError(f"To listen on {self.host}, set UAVDET_API_KEY, or pass --no-api-key to let anyone in.")
        if len({spec.name.casefold() for spec in self.source}) < len(self.source):
            raise OptionError("Two sources have the same name.")
        for name, _, _ in map(_split_option, self.source_option):
            if name not in (spec.name for spec in self.source):
                raise OptionError(f"--source-option names {name!r}, but there is no such --source.")
            self.options_of(name)
        if self.record and not self.source:
            raise OptionError("--record keeps the results of sources: add --source NAME=URL.")
        return self

    @classmethod
    def _explain(cls, error: ValidationError, values: dict[str, Any]) -> str:
        """Quotes no value, as it may be a key, or a URL with a password."""
        fault = error.errors()[0]
        cause = fault.get("ctx", {}).get("error")
        if isinstance(cause, OptionError):
            return str(cause)
        name = str(fault["loc"][0])
        expected = cls.model_fields[name].title
        return f"{_flag(name)} (UAVDET_{name.upper()}): {f'give {expected}' if expected else cause or fault['msg']}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_settings(argv: Sequence[str]) -> Settings:
    """A flag overrides its variable."""
    parser = _Parser("uavdet-server", argument_default=SUPPRESS)
    parser.description = "Serve object detection over REST and WebSocket. Live video is tiled only if --tile is given."
    parser.epilog = "Each flag is also a variable: --max-queue is UAVDET_MAX_QUEUE. Spaces separate repeated values."
    for name, field in Settings.model_fields.items():
        repeats = get_origin(field.annotation) is Sequence
        action = "store_true" if field.annotation is bool else "append" if repeats else "store"
        default = f" Default: {field.default[0] if repeats else field.default}." if field.default else ""
        parser.add_argument(_flag(name), action=action, help=f"{field.description}{default}")
    return Settings(**vars(parser.parse_args(argv)))


def _split_option(text: str) -> tuple[str, str, str]:
    parts = re.fullmatch(r"([\w .-]+)\.([\w-]+)=(.*)", text)
    if not parts:
        raise OptionError("--source-option takes NAME.KEY=VALUE, such as belly.rotate=180")
    return parts[1], parts[2].replace("-", "_"), parts[3]


def _repeated(value: Any) -> list[Any]:
    return shlex.split(value) if isinstance(value, str) else list(value)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Names flags only: a stray argument may be a key, or a URL with a password."""
        if message.startswith(("unrecognized", "ambiguous")):
            unknown = re.findall(r"(?<= )--[\w-]+", message)
            message = f"unknown flag {unknown[0]}" if unknown else "an argument follows no flag"
        raise OptionError(f"{message}. See uavdet-server --help.")
