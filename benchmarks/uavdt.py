"""UAVDT sequences as the tracking benchmark uses them, and the scores of tracks against theirs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import lap
import numpy as np

from uavdet import Detections
from uavdet.detections import NO_TRACK
from uavdet.geometry import area, intersection, iou
from uavdet.media.images import Pixels, read_image

RATE = 30


@dataclass(frozen=True)
class Frame:
    path: Path
    index: int
    found: Detections
    truth: Detections
    ignored: np.ndarray
    shift: tuple[int, int] = (0, 0)

    def pixels(self) -> Pixels:
        pixels = read_image(self.path)
        if self.shift == (0, 0):
            return pixels
        return cv2.warpAffine(pixels, np.float32([(1, 0, self.shift[0]), (0, 1, self.shift[1])]), pixels.shape[1::-1])

    def counted(self, tracked: Detections) -> Detections:
        """The confirmed boxes that are not mostly in an ignored region."""
        ignored = (intersection(tracked.boxes, self.ignored) > area(tracked.boxes)[:, None] / 2).any(1)
        return tracked[~ignored & (tracked.track_ids != NO_TRACK)]


def frames_of(folder: Path, name: str, results: Sequence[Detections]) -> list[Frame]:
    """`folder` holds NAME/*.jpg, NAME_gt.txt and NAME_gt_ignore.txt."""
    truth, ignored = (
        np.loadtxt(folder / f"{name}_{kind}.txt", np.float32, delimiter=",") for kind in ("gt", "gt_ignore")
    )
    for table in (truth, ignored):
        table[:, 4:6] += table[:, 2:4]
    frames = []
    for index, (path, found) in enumerate(zip(sorted((folder / name).glob("*.jpg")), results, strict=True)):
        rows = truth[truth[:, 0] == index + 1]
        labels = Detections(
            rows[:, 2:6], rows[:, 6], np.zeros(len(rows), np.int64), ("vehicle",), found.width, found.height
        )
        labels = replace(labels, track_ids=rows[:, 1].astype(np.int64), frame=index, time_s=index / RATE)
        frames.append(Frame(path, index, found, labels, ignored[ignored[:, 0] == index + 1, 2:6]))
    return frames


def degraded(frames: Sequence[Frame], seed: int = 0) -> Iterator[Frame]:
    """One frame in five, each moved by up to 40 pixels along each axis."""
    random = np.random.default_rng(seed)
    for frame in frames[::5]:
        shift = tuple(random.integers(-40, 41, 2).tolist())
        offset = np.float32(shift * 2)
        found, truth = _moved(frame.found, offset), _moved(frame.truth, offset)
        yield replace(frame, found=found, truth=truth, ignored=frame.ignored + offset, shift=shift)


def _moved(found: Detections, offset: np.ndarray) -> Detections:
    boxes = (found.boxes + offset).clip(0, np.float32([found.width, found.height] * 2))
    return replace(found, boxes=boxes)[area(boxes) > area(found.boxes) / 2]


def identity_scores(frames: Sequence[Frame], results: Sequence[Detections]) -> tuple[float, int, int]:
    """IDF1 in per cent, at IoU 0.5; the number of ids given; and the number of true vehicles."""
    together: Counter[tuple[int, int]] = Counter()
    true_ids, given_ids = [], []
    for frame, result in zip(frames, results, strict=True):
        truth, tracked = frame.counted(frame.truth), frame.counted(result)
        rows, columns = np.nonzero(iou(truth.boxes, tracked.boxes) >= 0.5)
        together.update(zip(truth.track_ids[rows].tolist(), tracked.track_ids[columns].tolist(), strict=True))
        true_ids += truth.track_ids.tolist()
        given_ids += tracked.track_ids.tolist()
    table = np.zeros((max(true_ids) + 1, max(given_ids) + 1))
    for pair, count in together.items():
        table[pair] = count
    matched = -lap.lapjv(-table, extend_cost=True)[0]
    return 200 * matched / (len(true_ids) + len(given_ids)), len(set(given_ids)), len(set(true_ids))
