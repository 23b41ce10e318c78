"""A run's history as a table and a picture."""

import csv
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from uavdet.files import atomic_path
from uavdet.training.settings import HistoryPoint


def write_curves(folder: Path, history: Sequence[HistoryPoint]) -> None:
    rows = [
        record.model_dump(exclude={"losses"}) | {f"{name}_loss": value for name, value in record.losses.items()}
        for record in history
    ]
    with atomic_path(folder / "history.csv") as scratch, scratch.open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)
    with atomic_path(folder / "curves.png") as scratch:
        _plot(history).savefig(scratch, format="png")


def _plot(history: Sequence[HistoryPoint]) -> Figure:
    figure = Figure((10, 4))
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.13)
    losses, scores = figure.subplots(1, 2, sharex=True)
    for name in history[0].losses:
        losses.plot([record.epoch for record in history], [record.losses[name] for record in history], ".-", label=name)
    scored = [record for record in history if record.map50 is not None]
    for label, field in (("mAP50", "map50"), ("mAP50-95", "map50_95")):
        scores.plot(
            [record.epoch for record in scored], [getattr(record, field) for record in scored], ".-", label=label
        )
    for axes, title in ((losses, "Training loss"), (scores, "Validation" if scored else "No validation")):
        axes.set(title=title, xlabel="epoch", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    return figure
