"""The result of an evaluation. Every score is from 0 to 1, or None where there is no object to judge by."""

from dataclasses import asdict, astuple, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

_HEADINGS = ("class", "objects", "AP50", "AP50-95", "AP75", "APs", "APm", "APl", "precision", "recall")


@dataclass(frozen=True)
class ClassScores:
    objects: int
    ap50: float
    ap50_95: float
    ap75: float
    ap_small: float | None  # objects under 32 x 32 pixels of the full-size image
    ap_medium: float | None
    ap_large: float | None  # over 96 x 96
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class Scores:
    """Means over the classes that have objects."""

    map50: float
    map50_95: float
    ap75: float
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    precision: float
    recall: float
    conf: float  # the threshold with the best mean F1 at IoU 0.5; precision, recall and confusion are taken there
    images: int
    objects: int
    classes: dict[str, ClassScores]
    curves: dict[str, NDArray[np.float64]]  # precision at IoU 0.5, at 101 recalls from 0 to 1
    confusion_labels: tuple[str, ...]  # the data set's classes, then the background
    confusion: NDArray[np.int64]  # true x found

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        del fields["curves"]
        fields["confusion"] = {"labels": list(fields.pop("confusion_labels")), "counts": self.confusion.tolist()}
        return fields

    def table(self) -> str:
        """A row for each class, and one for all."""
        rows: list[tuple[Any, ...]] = [(name, *astuple(scores)) for name, scores in self.classes.items()]
        means = (self.map50, self.map50_95, self.ap75, self.ap_small, self.ap_medium, self.ap_large)
        rows.append(("all", self.objects, *means, self.precision, self.recall))
        cells: list[tuple[str, ...]] = [_HEADINGS]
        for name, objects, *values in rows:
            cells.append((name, f"{objects:,}", *map(_share, values)))
        return _aligned(cells)


@dataclass(frozen=True)
class Tally:
    """What a user would see in a detector's results as they are, at IoU 0.5."""

    objects: int
    recall: float | None  # the share of objects that are found with their own class
    wrong_class: float | None  # the share that are found with another
    false_alarms_per_image: float  # boxes on no labelled object
    classes: dict[str, "Tally"] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        for row in fields["classes"].values():
            del row["classes"]
        return fields

    def table(self) -> str:
        cells: list[tuple[str, ...]] = [("class", "objects", "recall", "wrong class", "false alarms an image")]
        for name, row in (*self.classes.items(), ("all", self)):
            shares = _share(row.recall), _share(row.wrong_class)
            cells.append((name, f"{row.objects:,}", *shares, f"{row.false_alarms_per_image:.2f}"))
        return _aligned(cells)


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _aligned(cells: list[tuple[str, ...]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells)
