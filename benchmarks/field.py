"""Recall of people at default settings, when frames are turned or shown in a thermal camera's other palettes."""

from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from uavdet import Detector, datasets, evaluation
from uavdet.datasets import Dataset, Sample
from uavdet.media.images import Pixels, read_image

PALETTES = ("inferno", "hot", "jet", "turbo", "rainbow", "viridis", "ocean")  # OpenCV's; training makes up its own


def turned(sample: Sample) -> Sample:
    """A quarter turn anticlockwise, as `np.rot90` makes it."""

    def move(boxes: np.ndarray) -> np.ndarray:
        x1, y1, x2, y2 = boxes.T
        return np.column_stack([y1, sample.width - x2, y2, sample.width - x1])

    return replace(
        sample, width=sample.height, height=sample.width, boxes=move(sample.boxes), ignored=move(sample.ignored)
    )


def painted(pixels: Pixels, palette: str) -> Pixels:
    return cv2.applyColorMap(pixels[..., 0], getattr(cv2, f"COLORMAP_{palette.upper()}"))[..., ::-1]


def report(
    name: str, detector: Detector, dataset: Dataset, merge: evaluation.Merge, change: Callable[[Pixels], Pixels]
) -> None:
    results = detector.stream(change(read_image(sample.path)) for sample in dataset.samples)
    people = evaluation.tally(dataset, (merge.detections(found, 0.6) for found in results)).classes["person"]
    print(f"| {name} | {people.recall:.3f} | {people.false_alarms_per_image:.2f} |", flush=True)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.field", description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--split", choices=datasets.SPLITS)
    parser.add_argument("--model", required=True)
    parser.add_argument("--people", nargs="+", required=True, metavar="CLASS", help="the classes that count as people")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth image")
    args = parser.parse_args()
    merge = evaluation.Merge({"person": args.people})
    dataset = merge.dataset(datasets.load(args.dataset, args.split))
    dataset = replace(dataset, samples=dataset.samples[:: args.every])
    print("| Frames | Recall | False people an image |\n|---|---|---|")
    with Detector(args.model) as detector:
        report("as they are", detector, dataset, merge, np.asarray)
        if detector.manifest.thermal:
            report("black-hot", detector, dataset, merge, np.invert)
            for palette in PALETTES:
                report(palette, detector, dataset, merge, partial(painted, palette=palette))
            return
        for turns in (1, 2):
            dataset = replace(dataset, samples=[turned(sample) for sample in dataset.samples])
            report(f"turned by {90 * turns} degrees", detector, dataset, merge, partial(np.rot90, k=turns))


if __name__ == "__main__":
    main()
