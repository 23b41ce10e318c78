"""What the default tiling and NMS find: python -m benchmarks.defaults VISDRONE_VAL [--model NAME]

Prints recall as the picture around a frame grows, a 4K clip against its stills, and the vehicles with two labels.
"""

import tempfile
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np

from uavdet import Detections, Detector, datasets, evaluation
from uavdet.artifacts.catalog import DEFAULT_MODEL
from uavdet.datasets import Dataset, Sample
from uavdet.geometry import iou
from uavdet.media.images import Pixels, read_image
from uavdet.media.writers import video_writer
from uavdet.pipeline import nms

WIDTH, HEIGHT = 1360, 765
VEHICLES = ("car", "van", "truck", "bus")


def joined(samples: Sequence[Sample]) -> Pixels:
    """Nine frames, with the first in the middle."""
    pictures = [read_image(sample.path) for sample in (*samples[1:5], samples[0], *samples[5:])]
    return np.vstack([np.hstack(pictures[row : row + 3]) for row in (0, 3, 6)])


def recall_by_width(detector: Detector, groups: Sequence[Sequence[Sample]]) -> None:
    """Only the middle frame's objects are counted, so that each width is judged on the same ones."""
    widths = [round(WIDTH * 1.1**step) for step in range(12)]
    hits = np.zeros(len(widths))
    for group in groups:
        picture, middle = joined(group), group[0]
        for index, width in enumerate(widths):
            margin_x, margin_y = (width - WIDTH) // 2, (width * 9 // 16 - HEIGHT) // 2
            found = detector(
                picture[HEIGHT - margin_y : 2 * HEIGHT + margin_y, WIDTH - margin_x : 2 * WIDTH + margin_x]
            )
            overlap = iou(middle.boxes + np.float32([margin_x, margin_y] * 2), found.boxes)
            hits[index] += (overlap.max(1, initial=0) >= 0.5).sum()
    recalls = hits / sum(len(group[0].boxes) for group in groups)
    for width, recall, before in zip(widths, recalls, [recalls[0], *recalls], strict=False):
        print(f"width {width}: recall {recall:.3f} ({recall / before - 1:+.1%})")


def clip_against_stills(detector: Detector, groups: Sequence[Sequence[Sample]]) -> None:
    pictures = [np.ascontiguousarray(joined(group)[:2160, :3840]) for group in groups]
    with tempfile.TemporaryDirectory() as folder:
        with video_writer(path := Path(folder, "4k.mp4"), 1) as writer:
            for second, picture in enumerate(pictures):
                writer.write(picture, second)
        in_clip = sum(len(found) for _, found in detector.video(path))
    in_stills = sum(len(detector(picture)) for picture in pictures)
    print(f"4K: {in_clip} objects in the clip, {in_stills} in the stills ({in_clip / in_stills:.1%})")


def twins(detector: Detector, dataset: Dataset, name: str) -> None:
    results = [detector(sample.path, evaluation.OPTIONS) for sample in dataset.samples]
    doubled = np.concatenate([has_twin(found[found.scores > detector.manifest.conf]) for found in results])
    map50 = evaluation.score(dataset, results).map50
    print(f"{name}: {doubled.mean():.1%} of vehicle boxes have a twin; mAP50 {100 * map50:.2f}")


def has_twin(found: Detections) -> np.ndarray:
    vehicles = found[np.isin(found.labels, VEHICLES)]
    other_class = vehicles.class_ids[:, None] != vehicles.class_ids
    return ((iou(vehicles.boxes, vehicles.boxes) > 0.5) & other_class).any(1)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--pictures", type=int, default=40, help="joined from nine frames each")
    args = parser.parse_args()
    dataset = datasets.load(args.dataset)
    frames = [sample for sample in dataset.samples if (sample.width, sample.height) == (WIDTH, HEIGHT)]
    starts = np.linspace(0, len(frames) - 9, args.pictures).astype(int)
    groups = [frames[start : start + 9] for start in starts]
    with Detector(args.model) as detector:
        recall_by_width(detector, groups)
        clip_against_stills(detector, groups[:3])
        twins(detector, dataset, "default")
        with patch.object(nms, "RUNNER_UP_IOU", 1):
            twins(detector, dataset, "NMS by class alone")


if __name__ == "__main__":
    main()
