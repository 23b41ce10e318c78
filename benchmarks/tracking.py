"""Tracking and counting on UAVDT's M0703 and M1303: python -m benchmarks.tracking FOLDER [--model NAME]

FOLDER holds M0703/*.jpg, M0703_gt.txt, M0703_gt_ignore.txt, and the same for M1303. For the peers' rows, put the
`trackers` package on PYTHONPATH: it brings a second OpenCV, so install it with `pip install --target`.
"""

import itertools
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from benchmarks.uavdt import RATE, Frame, degraded, frames_of, identity_scores
from uavdet import Detections, Detector, Options
from uavdet.artifacts.catalog import DEFAULT_MODEL
from uavdet.frames import FrameStep
from uavdet.media.images import Pixels
from uavdet.tracking.counter import TrackCounter
from uavdet.tracking.gates import Line
from uavdet.tracking.tracker import LOW_CONF

VEHICLES = ("car", "van", "truck", "bus")
LINES = {
    "M0703": ("west=400,0,400,540", "east=680,0,680,540", "north=250,180,850,180", "south=250,400,850,400"),
    "M1303": ("west=350,160,350,330", "middle=520,160,520,330", "east=700,160,700,330"),
}
PEER_THRESHOLDS = (0.25, 0.4, 0.55)
PEER_FRAMES = (2, 4)

Update = Callable[[Detections, Pixels, int], Detections]


def ours(options: Options) -> Update:
    step = FrameStep(options, track=True)
    return lambda found, pixels, index: step.finish(found, pixels, index, index / RATE)


def peer(name: str, threshold: float, frames: int) -> Update:
    """The peers know no classes, so they get the vehicles alone."""
    import supervision
    import trackers

    tracker = getattr(trackers, f"{name}Tracker")(
        lost_track_buffer=2 * RATE,
        track_activation_threshold=threshold,
        high_conf_det_threshold=threshold,
        minimum_consecutive_frames=frames,
    )

    def update(found: Detections, pixels: Pixels, index: int) -> Detections:
        found = found[np.isin(found.labels, VEHICLES)]
        given = supervision.Detections(found.boxes, confidence=found.scores, class_id=found.class_ids)
        out = tracker.update(given, pixels if name == "BoTSORT" else None, index / RATE)
        return replace(found, boxes=out.xyxy, scores=out.confidence, class_ids=out.class_id, track_ids=out.tracker_id)

    return update


def race(updates: dict[str, Update], frames: Sequence[Frame]) -> dict[str, list[Detections]]:
    """Prints each tracker's scores and CPU time."""
    results: dict[str, list[Detections]] = {name: [] for name in updates}
    seconds: Counter[str] = Counter()
    for frame in frames:
        pixels = frame.pixels()
        for name, update in updates.items():
            began = time.process_time()
            results[name].append(update(frame.found, pixels, frame.index))
            seconds[name] += time.process_time() - began
    for name, tracked in results.items():
        idf1, given, true = identity_scores(frames, tracked)
        print(f"  {name:<22} IDF1 {idf1:.1f}, {given} ids for {true}, {1e3 * seconds[name] / len(frames):.2f} ms")
    return results


def line_counts(lines: Iterable[str], frames: Sequence[Frame], results: Sequence[Detections]) -> None:
    given, true = (TrackCounter(list(map(Line.parse, lines))) for _ in range(2))
    for frame, found in zip(frames, results, strict=True):
        pixels = frame.pixels()
        given.update(frame.counted(found), pixels)
        true.update(frame.counted(frame.truth), pixels)
    ours, theirs = (
        Counter(f"{event.gate.name} {event.direction}" for event in counter.events if event.gate)
        for counter in (given, true)
    )
    listed = ", ".join(f"{key} {ours[key]}/{theirs[key]}" for key in sorted(ours | theirs))
    print(f"  crossings: {ours.total()} for {theirs.total()} true ({listed}); view lost {len(given.lost)} times")


def crowd_time(objects: int, pixels: Pixels) -> float:
    """Milliseconds a frame for objects that drive about a 4K picture."""
    random = np.random.default_rng(0)
    corners, velocities = random.uniform(0, (3840, 2160), (objects, 2)), random.normal(0, 2, (objects, 2))
    scores, class_ids = np.full(objects, 0.8, np.float32), np.zeros(objects, np.int64)
    update, seconds = ours(Options(conf=0.25)), 0.0
    for index in range(60):
        at = corners + index * velocities + random.normal(0, 1, (objects, 2))
        found = Detections(np.hstack([at, at + 30]).astype(np.float32), scores, class_ids, ("car",), 3840, 2160)
        began = time.process_time()
        update(found, pixels, index)
        seconds += time.process_time() - began
    return 1e3 * seconds / 60


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    detector = Detector(args.model)
    options = detector.resolve(Options(classes=VEHICLES))
    peers = (
        [*itertools.product(("ByteTrack", "BoTSORT"), PEER_THRESHOLDS, PEER_FRAMES)] if find_spec("trackers") else []
    )
    for name, lines in LINES.items():
        paths = sorted((args.folder / name).glob("*.jpg"))
        frames = frames_of(args.folder, name, list(detector.stream(paths, conf=LOW_CONF)))
        for title, chosen in ((name, frames), (f"{name}, one frame in five, jerking", list(degraded(frames)))):
            print(title, flush=True)
            updates = {"uavdet": ours(options)} | {" ".join(map(str, setting)): peer(*setting) for setting in peers}
            results = race(updates, chosen)
            if chosen is frames:
                line_counts(lines, chosen, results["uavdet"])
    pixels = cv2.resize(frames[0].pixels(), (3840, 2160))
    print("4K:", ", ".join(f"{count} objects {crowd_time(count, pixels):.2f} ms" for count in (100, 1000, 3000)))


if __name__ == "__main__":
    main()
