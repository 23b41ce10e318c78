"""A data set as training and evaluation see it, whatever its format on disk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from uavdet.errors import OptionError
from uavdet.names import class_key

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Sample:
    """One image and its labels, in pixels of the upright image."""

    path: Path
    width: int
    height: int
    boxes: NDArray[np.float32]  # N x 4: x1, y1, x2, y2, inside the image and never empty
    class_ids: NDArray[np.int64]  # N, indices into the data set's classes
    ignored: NDArray[np.float32]  # M x 4: regions that count neither as object nor as background


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: tuple[str, ...]
    samples: list[Sample]
    format: str = "in memory"
    split: Split | None = None
    notes: dict[str, int] = field(default_factory=dict)  # what was skipped or fixed, and how often

    def __len__(self) -> int:
        return len(self.samples)

    def only(self, names: Sequence[str]) -> Dataset:
        """The same images, with the objects of the other classes left out."""
        keys = [class_key(name) for name in self.classes]
        if unknown := [name for name in names if class_key(name) not in keys]:
            raise OptionError(f"The data set has no class {unknown[0]!r}. It has: {', '.join(self.classes)}")
        wanted = np.isin(keys, [class_key(name) for name in names])
        kept = ((sample, wanted[sample.class_ids]) for sample in self.samples)
        samples = [replace(sample, boxes=sample.boxes[rows], class_ids=sample.class_ids[rows]) for sample, rows in kept]
        return replace(self, samples=samples)

    def summary(self) -> str:
        """What was loaded and, on a second line, what was skipped or fixed."""
        counts = {
            ("image", "images"): len(self.samples),
            ("box", "boxes"): sum(len(sample.boxes) for sample in self.samples),
            ("class", "classes"): len(self.classes),
            ("ignored region", "ignored regions"): sum(len(sample.ignored) for sample in self.samples),
        }
        title = f"{self.format} data set" + (f", {self.split} split" if self.split else "")
        lines = [f"{title}: " + ", ".join(f"{count:,} {noun[count > 1]}" for noun, count in counts.items() if count)]
        if self.notes:
            lines.append("  " + "; ".join(f"{what}: {count:,}" for what, count in self.notes.items()))
        return "\n".join(lines)
