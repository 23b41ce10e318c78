"""What a user chooses about a run, and where a run stands. Both are stored with it, so that it can resume."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from uavdet.artifacts.catalog import DEFAULT_MODEL
from uavdet.artifacts.manifest import Manifest
from uavdet.errors import OptionError
from uavdet.geometry import MAX_SIDE

Recipe = Literal["muon", "sgd"]
Acceleration = Literal["auto", "off", "graph", "compile"]

HUB = "hub"  # in place of a file, for --backbone
DEFAULT_EPOCHS = 100
MIN_DEFAULT_STEPS = 1000  # a handful of images needs more than DEFAULT_EPOCHS
MIN_CROP = 64


class TrainSettings(BaseModel):
    """Each field is a flag of `uavdet train`. None is filled in from the model, the data and the device."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str = DEFAULT_MODEL
    start_from: str | None = None
    teacher: str | None = None
    scratch: bool = False
    backbone: str | None = None
    switches: dict[str, Any] = Field(default_factory=dict)
    name: str | None = None
    epochs: int | None = Field(default=None, gt=0)
    minutes: float | None = Field(default=None, gt=0)
    size: int | None = Field(default=None, ge=MIN_CROP, le=MAX_SIDE)
    crop: int | None = Field(default=None, ge=MIN_CROP, le=MAX_SIDE)
    batch: int | None = Field(default=None, ge=2, le=4096)
    optimizer: Recipe = "muon"
    lr: float | None = Field(default=None, gt=0)
    weight_decay: float | None = Field(default=None, ge=0)
    freeze_norm: bool = False
    mixup: float = Field(default=0, ge=0, le=1)
    turns: float = Field(default=0.25, ge=0, le=1)
    thermal: bool | None = None
    holdout: float = Field(default=0.1, ge=0, le=0.5)
    seed: int = Field(default=0, ge=0, lt=2**63)

    @classmethod
    def of(cls, **chosen: Any) -> TrainSettings:
        """Check flags' values, and name the flag that is wrong."""
        try:
            return cls(**chosen)
        except ValidationError as error:
            fault = error.errors()[0]
            flag = str(fault["loc"][0]).replace("_", "-")
            raise OptionError(f"--{flag} {fault['msg'].removeprefix('Input ')}, not {fault['input']}") from None

    def resumed_with(self, given: TrainSettings) -> TrainSettings:
        """These stored settings with the flags of a resuming command, which may change the length and batch only."""
        changes = {key: getattr(given, key) for key in given.model_fields_set}
        for key in sorted(changes.keys() - {"epochs", "minutes", "batch"}):
            if changes[key] != getattr(self, key):
                flag = f"--{key.replace('_', '-')}"
                raise OptionError(f"This run began with {flag} {getattr(self, key)}. To change that, use a new --out.")
        if changes.keys() & {"epochs", "minutes"}:
            changes = {"epochs": None, "minutes": None, **changes}
        return self.model_copy(update=changes)


class HistoryPoint(BaseModel):
    """One point of the curves."""

    step: int
    epoch: float
    seconds: float
    lr: float
    losses: dict[str, float]
    map50: float | None = None
    map50_95: float | None = None


class RunState(BaseModel):
    """All of a run that is not a tensor."""

    settings: TrainSettings
    manifest: Manifest
    step: int = 0
    epoch: float = 0
    seconds: float = 0
    best: HistoryPoint | None = None
    history: list[HistoryPoint] = Field(default_factory=list)

    @property
    def progress(self) -> float:
        """From 0 to 1."""
        if self.settings.minutes:
            return min(self.seconds / (60 * self.settings.minutes), 1)
        return min(round(self.epoch / (self.settings.epochs or DEFAULT_EPOCHS), 9), 1)
