"""The routes' query parameters."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import HTTPConnection

from uavdet.errors import OptionError
from uavdet.options import Options


class StreamQuery(Options):
    format: Literal["image", "h264", "hevc", "mpegts"] = Field("image", title="image, h264, hevc or mpegts")
    drop: bool = Field(True, title="true or false")
    api_key: str | None = Field(None, repr=False)  # the guard has checked it


class SubscriptionQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    pictures: bool = False
    api_key: str | None = Field(None, repr=False)


def requested_options(connection: HTTPConnection, query: Options, defaults: Options) -> Options:
    """The server's defaults, with what the request gives in their place."""
    given = connection.query_params
    for name in given:
        if name != "classes" and len(given.getlist(name)) > 1:  # FastAPI would take the last
            raise OptionError(f"{name} is given twice")
    return defaults.updated(**{name: getattr(query, name) for name in given if name in Options.model_fields})
