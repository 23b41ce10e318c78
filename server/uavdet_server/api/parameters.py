"""The routes' query parameters."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import HTTPConnection

from uavdet.errors import OptionError
from uavdet.options import Options
from uavdet_server.models import Models, ServedModel


class ModelQuery(Options):
    model: str | None = Field(None, description="A name from /v1/models. The default is the first.")


class StreamQuery(ModelQuery):
    format: Literal["image", "h264", "hevc", "mpegts"] = Field("image", title="image, h264, hevc or mpegts")
    drop: bool = Field(True, title="true or false")
    api_key: str | None = Field(None, repr=False)  # the guard has checked it


class SubscriptionQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    pictures: bool = False
    api_key: str | None = Field(None, repr=False)


def requested(connection: HTTPConnection, query: ModelQuery, models: Models) -> tuple[ServedModel, Options]:
    given = connection.query_params
    for name in given:
        if name != "classes" and len(given.getlist(name)) > 1:  # FastAPI would take the last
            raise OptionError(f"{name} is given twice")
    model = models.get(query.model)
    return model, model.options({name: getattr(query, name) for name in given})
