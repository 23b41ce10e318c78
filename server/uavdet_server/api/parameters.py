"""The routes' query parameters."""

from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from starlette.datastructures import QueryParams

from uavdet.errors import OptionError
from uavdet.options import Options
from uavdet_server.models import Models, ServedModel

FULL_SIDE = 8192  # browsers cannot draw much larger pictures


class ModelQuery(Options):
    model: str | None = Field(None, description="A name from /v1/models. The default is the first.")


class DetectQuery(ModelQuery):
    picture: bool = Field(False, title="true or false", description="Add the picture as the server read it.")


class StreamQuery(ModelQuery):
    format: Literal["image", "h264", "hevc", "mpegts"] = Field("image", title="image, h264, hevc or mpegts")
    track: bool = Field(False, title="true or false")
    drop: bool = Field(True, title="true or false")
    api_key: str | None = Field(None, repr=False)  # the guard has checked it


class SubscriptionQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    pictures: bool = False
    api_key: str | None = Field(None, repr=False)


class ViewQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    after: int | None = Field(None, description="The frame that the client has. The reply waits up to 1 s for another.")
    frame: int | None = Field(None, description="One of the last frames that were sent, to get it again.")
    side: int = Field(1280, ge=1, le=FULL_SIDE, description="The most pixels on the picture's long side.")
    max_bytes: int = Field(100_000, ge=0, description="The picture is shrunk to fit. 0 asks for the status alone.")
    left: int = Field(0, ge=0, description="With top, right and bottom: the part of the frame to send.")
    top: int = Field(0, ge=0)
    right: int | None = Field(None, ge=0)
    bottom: int | None = Field(None, ge=0)
    crops: bool = Field(False, description="Add a strip with a square for each of the best 12 objects.")


def requested(given: QueryParams, query: ModelQuery, models: Models) -> tuple[ServedModel, Options]:
    for name in given:
        if name != "classes" and len(given.getlist(name)) > 1:  # FastAPI would take the last
            raise OptionError(f"{name} is given twice")
    model = models.get(query.model)
    return model, model.options({name: getattr(query, name) for name in given})


@lru_cache(maxsize=64)
def read_detect_query(text: bytes, models: Models) -> tuple[DetectQuery, ServedModel, Options]:
    """Cached, as a client sends the same query again and again."""
    given = QueryParams(text)
    values: dict[str, Any] = {name: given.getlist(name) if name == "classes" else given[name] for name in given}
    query = DetectQuery(**values)
    return query, *requested(given, query, models)


def describe_detect_query() -> list[dict[str, Any]]:
    fields = DetectQuery.model_json_schema()["properties"]
    return [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
