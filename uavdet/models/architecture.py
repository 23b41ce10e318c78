"""The settings that define a network, and the named presets. Checkpoints store these fields, so none may be renamed."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PositiveInt, TypeAdapter, ValidationError

from uavdet.errors import ModelError

Width = Annotated[int, Field(gt=0, multiple_of=16)]
Stages = tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
FusionKind = Literal["add", "concat", "interleave", "context", "reduced", "attention"]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class MobileArchitecture(_Settings):
    """A pretrained backbone under a light pyramid."""

    family: Literal["mobile"] = "mobile"
    backbone: Literal["mobilenet", "convnext"] = "mobilenet"
    pyramid_width: Width = Field(default=64, description="The channels of the pyramid and the head.")


class _PaperSettings(_Settings):
    widths: tuple[Width, Width, Width, Width] = Field(
        default=(32, 64, 128, 256), description="At strides 4, 8, 16 and 32."
    )


class FaArchitecture(_PaperSettings):
    """The C2f-FA paper's network. With its four switches off, it is that paper's baseline."""

    family: Literal["fa"] = "fa"
    depths: Stages = (1, 2, 2, 1)
    faster_blocks: bool = True
    fa_blocks: bool = True
    tiny_layer: bool = True
    carafe: bool = True


class HybridArchitecture(_PaperSettings):
    """The hybrid paper's backbone, under RetinaNet or under the C2f-FA paper's neck and head."""

    family: Literal["hybrid"] = "hybrid"
    depths: Stages = (1, 1, 3, 1)
    branches: Literal["both", "cnn", "transformer"] = "both"
    fusion: FusionKind = "attention"
    grid: PositiveInt | None = Field(default=None, description="Regions along an axis; None makes each 64 pixels wide.")
    top_k: PositiveInt = 3
    head: Literal["dense", "retina"] = "dense"
    pyramid_width: Width = Field(default=256, description="RetinaNet's channels.")
    anchor_size: float = Field(
        default=32, gt=0, description="The side of RetinaNet's smallest anchor, in input pixels."
    )


Architecture = MobileArchitecture | FaArchitecture | HybridArchitecture
_ADAPTER: TypeAdapter[Architecture] = TypeAdapter(Annotated[Architecture, Field(discriminator="family")])

PRESETS: dict[str, Architecture] = {
    "mobile-n": MobileArchitecture(),
    "fa-n": FaArchitecture(),
    "fa-s": FaArchitecture(widths=(64, 128, 256, 512)),
    "hybrid-n": HybridArchitecture(),
    "hybrid-retina": HybridArchitecture(widths=(64, 128, 256, 512), depths=(4, 4, 18, 4), grid=7, head="retina"),
}


def parse(settings: Mapping[str, object]) -> Architecture:
    try:
        return _ADAPTER.validate_python(settings)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"][1:])) or "family"
        reason = "this family has no such setting" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise ModelError(f"Bad architecture setting '{field}': {reason}.") from error


def preset(name: str, /, **switches: object) -> dict[str, JsonValue]:
    """A preset's settings as JSON values, with `switches` replacing some of them."""
    if name not in PRESETS:
        raise ModelError(f"No architecture '{name}': choose from {', '.join(PRESETS)}.")
    return parse(PRESETS[name].model_dump() | switches).model_dump(mode="json")
