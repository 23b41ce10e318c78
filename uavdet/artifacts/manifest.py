"""What travels with every model: its classes, input rules and provenance."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from pydantic import ConfigDict, Field, JsonValue, ValidationError, model_validator

from uavdet.artifacts.versioned import Versioned, first_fault, parse_versioned
from uavdet.errors import ModelError, OptionError
from uavdet.geometry import Framing, Size

METADATA_KEY = "uavdet"  # in safetensors and ONNX metadata

Precision = Literal["fp32", "fp16", "int8"]


class Manifest(Versioned):
    """Version 1 fixes the contract: `images`, uint8 RGB, N x H x W x 3, resized as `uavdet.geometry` says, give
    `boxes`, N x A x 4 (x1, y1, x2, y2 in input pixels), and `scores`, N x A x classes (0 to 1), both float32.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    classes: tuple[str, ...] = Field(min_length=1)
    architecture: dict[str, JsonValue] = Field(description="Rebuilds the PyTorch module, or marks an imported model.")
    input_size: int = Field(640, gt=0, description="The default long side of the network's input, in pixels.")
    size_multiple: int = Field(32, gt=0, description="The input's height and width are multiples of this.")
    canvas: Size | None = Field(
        default=None, description="If set, the graph takes only this size, one image at a time."
    )
    detr: bool = Field(
        default=False, description="Images are stretched to the canvas, and the rows have no fixed order."
    )
    bilinear: bool = Field(
        default=False, description="Images are shrunk bilinearly down to half size, which is faster than averaging."
    )
    conf: float = Field(default=0.25, ge=0, le=1, description="The default score threshold.")
    min_scale: float | None = Field(
        default=None, gt=0, le=1, description="An image that would be shrunk more is tiled. Null: none is, by default."
    )
    thermal: bool = Field(default=False, description="It was trained to read thermal pictures in any palette.")
    precision: Precision = "fp32"
    provenance: dict[str, JsonValue] = Field(default_factory=dict, description="Data, terms, training and scores.")

    @model_validator(mode="after")
    def _fill_min_scale(self) -> Manifest:
        """A file that does not record its scale takes a 1080p frame whole."""
        if "min_scale" not in self.model_fields_set:
            object.__setattr__(self, "min_scale", min(self.input_size / 1920, 1))
        return self

    def framing(self, size: int | tuple[int, int] | None = None) -> Framing:
        """The canvases for the size that a user asked for, if any."""
        if self.canvas is None:
            framing = Framing.of(self.input_size if size is None else size, self.size_multiple)
            return replace(framing, bilinear=self.bilinear)
        if size is not None and Framing.of(size, 1).limit not in (self.canvas, (self.input_size,) * 2):
            raise OptionError(f"{self.name} takes only {self.canvas}. For another size, export it again at that size.")
        return Framing(self.canvas, self.size_multiple, (self.canvas,), stretch=self.detr, bilinear=self.bilinear)

    @classmethod
    def parse(cls, text: str | bytes | None, origin: object) -> Manifest:
        """Read a manifest's JSON. `origin` names the file in errors."""
        if not text:
            raise ModelError(f"{origin} has no uavdet manifest. Models come from `uavdet train` or `export-engine`.")
        try:
            return parse_versioned(cls, text, origin)
        except ValidationError as error:
            raise ModelError(f"{origin} has a damaged manifest: {first_fault(error)}") from error
