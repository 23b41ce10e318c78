"""Settings of one detection. The flags, the Python keywords and the server's parameters all derive from `Options`."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from uavdet.errors import OptionError

MAX_DETECTIONS = 100_000
MIN_TILE = 64

Tile = Literal["auto", "off"] | Annotated[int, Field(ge=MIN_TILE)]


class Options(BaseModel):
    """Each value may also be given as text. A field's `title` says what it takes, for error messages."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    conf: float | None = Field(
        default=None,
        ge=0,
        le=1,
        title="a number from 0 to 1",
        description="Keep scores above this. The default is the model's own.",
    )
    iou: float = Field(
        default=0.6,
        ge=0,
        le=1,
        title="a number from 0 to 1",
        description="Of two boxes of one class that overlap more than this, the weaker is dropped.",
    )
    classes: tuple[str, ...] | None = Field(
        default=None,
        min_length=1,
        title="one or more names or ids",
        description="Names or ids to keep, with commas between. The default is all.",
    )
    max_detections: int = Field(
        default=3000,
        ge=1,
        le=MAX_DETECTIONS,
        title=f"a whole number from 1 to {MAX_DETECTIONS}",
        description="Keep at most this many objects.",
    )
    tile: Tile = Field(
        default="auto",
        title=f"auto, off or a side of at least {MIN_TILE} pixels",
        description="auto, off, or a tile's side in pixels of the full-size image.",
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise OptionError(self._explain(error, values)) from None

    def updated(self, **changes: Any) -> "Options":
        """A checked copy with these changes."""
        given = {name: getattr(self, name) for name in self.model_fields_set & Options.model_fields.keys()}
        return Options(**(given | changes))

    def as_query(self) -> dict[str, str]:
        """The server's query parameters for these options."""
        values = dict(self) | {"classes": self.classes and ",".join(self.classes)}
        return {name: str(value) for name, value in values.items() if value is not None}

    @field_validator("classes", mode="before")
    @classmethod
    def _split_classes(cls, value: Any) -> Any:
        if value is None:
            return None
        parts = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return tuple(name.strip() for part in parts for name in str(part).split(",") if name.strip())

    @classmethod
    def _explain(cls, error: ValidationError, values: dict[str, Any]) -> str:
        fault = error.errors()[0]
        name = str(fault["loc"][0]) if fault["loc"] else ""
        if fault["type"] == "extra_forbidden":
            return f"unknown option {name[:40]!r}: the options are {', '.join(cls.model_fields)}"
        if name in values and (expected := cls.model_fields[name].title):
            return f"{name} must be {expected}, not {values[name]!r:.40}"
        return f"{name}: {fault['msg']}"
