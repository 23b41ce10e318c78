"""What the routes take and give, for the OpenAPI description."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from uavdet.artifacts.manifest import Manifest
from uavdet_server.feeds.events import SourceStatus
from uavdet_server.models import ServedModel


class Detection(BaseModel):
    box: list[float] = Field(min_length=4, max_length=4, description="x1, y1, x2, y2 in pixels of the upright image.")
    score: float = Field(ge=0, le=1)
    class_id: int
    label: str


class Result(BaseModel):
    width: int
    height: int
    scale: float = Field(description="Network pixels for each pixel of the image, in the finest view.")
    truncated: bool = Field(description="A cap left objects out.")
    timing_ms: dict[str, float]
    detections: list[Detection]
    picture: str | None = Field(None, description="If asked for: a base64 JPEG.")


class Error(BaseModel):
    detail: str


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Model(Manifest):
    """The model's manifest, with its `name`, `conf` and `precision` on this server."""

    precision: str  # type: ignore[assignment]
    backend: str
    device: str
    size: list[int] = Field(description="The largest width and height of the network's input.")
    batch: int


class ModelSummary(BaseModel):
    name: str
    conf: float | None = Field(description="The default threshold.")
    backend: str
    precision: str
    device: str

    @classmethod
    def of(cls, model: ServedModel) -> "ModelSummary":
        detector = model.detector
        running = {"backend": detector.backend, "precision": detector.precision, "device": detector.device}
        return cls(name=model.name, conf=model.defaults.conf, **running)


class ModelList(BaseModel):
    models: list[ModelSummary]


class Sources(BaseModel):
    sources: list[SourceStatus]


_ERRORS = {
    400: "The body is empty, cut off, or no image.",
    401: "The API key is missing or wrong.",
    403: "The origin or host is not allowed.",
    404: "There is no such source.",
    408: "The upload stalled.",
    413: "Past a limit on bytes, pixels, tiles or memory.",
    422: "A parameter makes no sense.",
    503: "The server is busy, or detection does not work. See Retry-After.",
}
_FILE = {"type": "string", "format": "binary"}

IMAGE_BODY = {
    "required": True,
    "description": "A JPEG, PNG, WebP, BMP or TIFF image.",
    "content": {
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}},
    },
}


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"description": _ERRORS[status], "model": Error} for status in statuses}
