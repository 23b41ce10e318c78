"""Accuracy against latency, by input size and by tile size: the evidence for the defaults."""

import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.figure import Figure

from uavdet import Detector, datasets, evaluation
from uavdet.datasets import Dataset, Sample
from uavdet.options import Tile

SIZES = (480, 640, 800, 1080, 1280)
TILES: tuple[Tile, ...] = ("off", 1920, "auto", 960)
GRID = 3  # frames along each side of a still


class Point(NamedTuple):
    setting: str
    ms: float
    map50: float


def measure(detector: Detector, dataset: Dataset, tile: Tile, setting: str) -> Point:
    """Accuracy at the scoring threshold; time at the default one."""
    scoring = evaluation.OPTIONS.updated(tile=tile)
    map50 = evaluation.score(dataset, detector.stream((sample.path for sample in dataset.samples), scoring)).map50
    times = []
    for sample in dataset.samples[:: max(len(dataset.samples) // 20, 1)]:
        began = time.perf_counter()
        detector(sample.path, tile=tile)
        times.append(1e3 * (time.perf_counter() - began))
    point = Point(setting, median(times), map50)
    print(f"| {detector.manifest.name} | {setting} | {point.map50:.3f} | {point.ms:.0f} |", flush=True)
    return point


def stills(dataset: Dataset, folder: Path) -> Dataset:
    """Frames of the commonest size, joined with their labels. Sparse ones, so that the protocol's cap does not bite."""
    [((width, height), _)] = Counter((sample.width, sample.height) for sample in dataset.samples).most_common(1)
    frames = [one for one in dataset.samples if (one.width, one.height) == (width, height) and len(one.boxes) < 70]
    shifts = np.float32([[cell % GRID * width, cell // GRID * height] * 2 for cell in range(GRID**2)])
    count, joined = len(frames) // GRID**2, []
    for index in range(count):
        group, path = frames[index::count][: GRID**2], folder / f"{index}.jpg"
        pictures = [cv2.imread(str(sample.path)) for sample in group]
        rows = [np.hstack(pictures[row * GRID : (row + 1) * GRID]) for row in range(GRID)]
        cv2.imwrite(str(path), np.vstack(rows))
        boxes = np.vstack([sample.boxes + shift for sample, shift in zip(group, shifts, strict=True)])
        ignored = np.vstack([sample.ignored + shift for sample, shift in zip(group, shifts, strict=True)])
        class_ids = np.concatenate([sample.class_ids for sample in group])
        joined.append(Sample(path, GRID * width, GRID * height, boxes, class_ids, ignored))
    return replace(dataset, samples=joined)


def plot(panels: dict[str, dict[str, list[Point]]], path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for model, points in curves.items():
            axes.plot([point.ms for point in points], [point.map50 for point in points], "o-", label=model)
            for point in points:
                axes.annotate(point.setting.split()[1], point[1:], xytext=(4, -11), textcoords="offset points")
        axes.set(title=title, xlabel="ms for an image", ylabel="mAP50", xlim=0)
        axes.margins(0.1)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.curve", description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--models", nargs="+", default=["mobile-n", "fa-n", "hybrid-n"])
    parser.add_argument("--plot", type=Path, default=Path("docs/accuracy-latency.png"))
    args = parser.parse_args()
    frames, by_size, by_tile = datasets.load(args.dataset), {}, {}
    print("| Model | Setting | mAP50 | ms |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        joined = stills(frames, Path(folder))
        for model in args.models:
            by_size[model] = [measure(Detector(model, size=size), frames, "off", f"size {size}") for size in SIZES]
            by_tile[model] = [measure(Detector(model), joined, tile, f"tile {tile}") for tile in TILES]
    plot({"Frames, by --size": by_size, f"Stills of {GRID**2} frames, by --tile": by_tile}, args.plot)


if __name__ == "__main__":
    main()
