"""The OpenAPI description of what the routes take and give. It is built when first asked for."""

from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic.json_schema import models_json_schema

from uavdet.artifacts.manifest import Manifest
from uavdet.options import MAX_DETECTIONS, MIN_TILE, Options
from uavdet_server.feeds.sources import State


class Detection(BaseModel):
    box: list[float] = Field(min_length=4, max_length=4, description="x1, y1, x2, y2 in pixels of the upright image.")
    score: float = Field(ge=0, le=1)
    class_id: int
    label: str


class Result(BaseModel):
    width: int
    height: int
    truncated: bool = Field(description="A cap left objects out.")
    timing_ms: dict[str, float]
    detections: list[Detection]


class Error(BaseModel):
    detail: str


class Health(BaseModel):
    status: Literal["ok"]


class Model(Manifest):
    """The model's manifest, with `precision` being the arithmetic in use."""

    precision: str  # type: ignore[assignment]
    backend: str
    device: str
    size: list[int] = Field(description="The largest width and height of the network's input.")
    batch: int


class SourceStatus(BaseModel):
    name: str
    kind: str
    state: State
    reason: str | None = Field(description="Why the source is not live.")
    conf: float = Field(description="Its results hold the scores above this.")
    answered: int
    dropped: int
    reconnects: int
    last_picture_s: float | None = Field(description="Seconds since the last picture.")
    recording_error: str | None


class Sources(BaseModel):
    sources: list[SourceStatus]


_ERRORS = {
    400: "The body is empty, cut off, or no image.",
    401: "The API key is missing or wrong.",
    403: "The origin or host is not allowed.",
    408: "The upload stalled.",
    413: "Past a limit on bytes, pixels, tiles or memory.",
    422: "A parameter makes no sense.",
    503: "The server is busy, or detection does not work. See Retry-After.",
}
_ANSWERS: dict[str, tuple[type[BaseModel] | None, tuple[int, ...]]] = {
    "/v1/detect": (Result, tuple(_ERRORS)),
    "/v1/model": (Model, (401, 403, 503)),
    "/v1/sources": (Sources, (401, 403, 503)),
    "/metrics": (None, (401, 403, 503)),
    "/healthz": (Health, (503,)),
    "/readyz": (Health, (503,)),
}
_FILE = {"type": "string", "format": "binary"}
_BODY = {
    "required": True,
    "description": "A JPEG, PNG, WebP, BMP or TIFF image.",
    "content": {
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}},
    },
}


def complete(document: dict[str, Any], defaults: Options, *, keyed: bool) -> dict[str, Any]:
    """Add what FastAPI cannot see, as the routes read and write their bytes themselves."""
    models: list[type[BaseModel]] = [Error, *{model for model, _ in _ANSWERS.values() if model}]
    template = "#/components/schemas/{model}"
    _, schemas = models_json_schema([(model, "serialization") for model in models], ref_template=template)
    document["components"] = {"schemas": schemas["$defs"]}
    if keyed:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, (model, errors) in _ANSWERS.items():
        (operation,) = document["paths"][path].values()
        operation["responses"] = {
            "200": {"description": "OK", "content": _json(model) if model else {"text/plain": {}}},
            **{str(code): {"description": _ERRORS[code], "content": _json(Error)} for code in errors},
        }
        if keyed and 401 in errors:
            operation["security"] = [{"key": []}]
    document["paths"]["/v1/detect"]["post"] |= {"parameters": _parameters(defaults), "requestBody": _BODY}
    return document


def _json(model: type[BaseModel]) -> dict[str, Any]:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}}


def _parameters(defaults: Options) -> list[dict[str, Any]]:
    fraction = {"type": "number", "minimum": 0, "maximum": 1}
    count = {"type": "integer", "minimum": 1, "maximum": MAX_DETECTIONS}
    tile = {"anyOf": [{"type": "string", "enum": ["auto", "off"]}, {"type": "integer", "minimum": MIN_TILE}]}
    described: list[tuple[str, dict[str, Any], str]] = [
        ("conf", fraction | {"default": defaults.conf}, "Keep scores above this."),
        ("iou", fraction | {"default": defaults.iou}, "Of two boxes of one class that overlap more, the weaker goes."),
        ("classes", {"type": "string", "minLength": 1}, "Names or ids to keep, with commas between."),
        ("max_detections", count | {"default": defaults.max_detections}, "Keep at most this many."),
        ("tile", tile | {"default": defaults.tile}, "A number is a tile's side in pixels."),
    ]
    return [{"name": name, "in": "query", "schema": schema, "description": text} for name, schema, text in described]
