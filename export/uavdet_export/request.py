"""What the user asked to export, checked before any slow work starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from uavdet.errors import OptionError
from uavdet.quantization.accuracy import MAX_DROP

MAX_BATCH = 64


@dataclass(frozen=True)
class ExportRequest:
    model: str
    out: Path
    target: Literal["tensorrt", "tensorrt-rtx", "onnx"] | None = None
    precision: Literal["fp32", "fp16", "int8"] | None = None
    sizes: Sequence[int | tuple[int, int]] = ()
    batch: int | None = None
    class_names: Sequence[str] = ()
    calibration: Path | None = None
    min_agreement: float | None = None  # None: MIN_AGREEMENT, unless the data set decides
    dataset: Path | None = None
    max_drop: float = MAX_DROP

    def __post_init__(self) -> None:
        if self.batch is not None and not 1 <= self.batch <= MAX_BATCH:
            raise OptionError(f"--batch must be from 1 to {MAX_BATCH}, not {self.batch}")
        if self.min_agreement is not None and not 0 <= self.min_agreement <= 1:
            raise OptionError(f"--min-agreement must be from 0 to 1, not {self.min_agreement}")
        if not 0 <= self.max_drop <= 100:
            raise OptionError(f"--max-drop must be from 0 to 100 points, not {self.max_drop}")
        if self.calibration and self.precision != "int8":
            raise OptionError("--calibration is for --precision int8")
        if self.out.exists() and not self.out.is_dir():
            raise OptionError(f"--out must be a folder, and {self.out} is a file")
