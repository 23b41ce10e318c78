"""Checks that two forms of one model agree: checkpoint and graph, FP32 and FP16, graph and engine.

Scores are compared as logits, since on a made-up frame most are so near 0 that any two would look alike.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

from uavdet.artifacts.manifest import Manifest, Precision
from uavdet.detections import Detections
from uavdet.errors import ModelError
from uavdet.geometry import Size, iou
from uavdet_engines.errors import UnavailableError
from uavdet_engines.network import HostNetwork
from uavdet_engines.numpy_cpu import NumpyNetwork
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork

Run = Callable[[NDArray[np.uint8]], Sequence[NDArray[Any]]]  # N x H x W x 3 images -> boxes, scores
Box = tuple[float, float, float, float]

FRAMES = 2  # they differ, so that a batch whose images leak into each other shows
_ROWS = 48  # of each kind: the best scored, and a spread
_LEAST_SCORE = 1e-4  # below this, FP16 scores lose their digits
_LEAST_SIDE = 8.0  # pixels
_SCORE_SLACK = 0.125  # between two detections of one object


class Gap(NamedTuple):
    logit: float  # of a row's score
    box: float  # of its worst corner, as a share of the box's longer side

    def __str__(self) -> str:
        return f"{self.logit:.2g} in score logits and {self.box:.2%} of a box's side"

    def exceeds(self, limit: Gap) -> bool:
        return self.logit > limit.logit or self.box > limit.box


# Nine rows in ten must be this close. The rest may lie in a region whose attention took another route at a near tie.
QUANTILE = 0.9
TOLERANCES: dict[Precision, Gap] = {"fp32": Gap(0.02, 0.005), "fp16": Gap(0.1, 0.03), "int8": Gap(1.0, 0.3)}


def made_up_frame(size: Size, seed: int) -> NDArray[np.uint8]:
    """Coloured blocks, like cars, on uneven ground. Stored probes refer to it, so it must never change."""
    random = np.random.RandomState(seed)  # the one generator whose stream NumPy keeps across releases
    width, height = size
    frame = random.randint(60, 150, (height // 32 + 1, width // 32 + 1, 1)).repeat(32, 0).repeat(32, 1)
    frame = frame[:height, :width] + random.randint(0, 24, (height // 96 + 1, 1, 3)).repeat(96, 0)[:height]
    for _ in range(size.area // 3000 + 2):
        x, y, side = random.randint(width), random.randint(height), random.randint(6, 18)
        car = frame[y : y + 2 * side, x : x + side]
        car[:] = random.randint(0, 240, 3) if random.randint(2) else random.randint(180, 240)
        car[side // 3 : 2 * side // 3, 1:-1] = car[3 * side // 2 : 7 * side // 4, 1:-1] = 30
    return (frame + random.randint(0, 12, frame.shape)).astype(np.uint8)


class Sample(BaseModel):
    """Some output rows of one frame."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    # Row, its best class, that class's score, and its box.
    rows: tuple[tuple[NonNegativeInt, NonNegativeInt, float, Box], ...] = Field(min_length=1)

    @classmethod
    def of(cls, boxes: NDArray[Any], scores: NDArray[Any]) -> Sample:
        best, count = scores.max(1), len(scores)
        spread = count - np.geomspace(max(count // 100, 1), count, _ROWS).astype(int)  # coarse levels: last and fewest
        picked = np.union1d(np.argsort(-best, kind="stable")[:_ROWS], spread).tolist()
        corners = boxes[picked].astype(np.float64).round(2).tolist()
        rows = zip(picked, scores[picked].argmax(1).tolist(), best[picked].tolist(), corners, strict=True)
        return cls(rows=tuple((row, class_id, float(f"{score:.5g}"), box) for row, class_id, score, box in rows))

    def gap(self, boxes: NDArray[Any], scores: NDArray[Any], any_order: bool = False) -> Gap:
        """With `any_order`, each row is compared with the one whose box is nearest."""
        rows, class_ids, their_scores, their_boxes = map(np.array, zip(*self.rows, strict=True))
        if any_order:
            rows = np.abs(boxes - their_boxes[:, None]).max(2).argmin(1)
        ours = np.stack([scores[rows, class_ids], scores[rows].max(1)])  # no other class may rise above it either
        return _gap(boxes[rows], ours, their_boxes, their_scores)


class Probe(BaseModel):
    """What one form of a model gave for the made-up frames of one size."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    size: Size
    row_count: int
    class_count: int
    samples: tuple[Sample, ...] = Field(min_length=1)  # by seed

    @model_validator(mode="after")
    def _within_outputs(self) -> Probe:
        rows = [row for sample in self.samples for row in sample.rows]
        if any(row >= self.row_count or class_id >= self.class_count for row, class_id, _, _ in rows):
            raise ValueError("a sampled row or class is past the outputs' end")
        return self

    @classmethod
    def take(cls, run: Run, size: Size, name: str) -> Probe:
        """Frames go through one at a time, so that the probe is free of faults in batching."""
        samples = []
        for seed in range(FRAMES):
            boxes, scores = _finite(run(made_up_frame(size, seed)[None]), name)
            samples.append(Sample.of(boxes[0], scores[0]))
        return cls(size=size, row_count=scores.shape[1], class_count=scores.shape[2], samples=tuple(samples))

    def shapes(self, batch: int) -> dict[str, tuple[int, ...]]:
        return {"boxes": (batch, self.row_count, 4), "scores": (batch, self.row_count, self.class_count)}

    def images(self, batch: int) -> NDArray[np.uint8]:
        frames = np.stack([made_up_frame(self.size, seed) for seed in range(min(batch, len(self.samples)))])
        return frames[np.arange(batch) % len(frames)]

    def compare(self, outputs: Sequence[NDArray[Any]], precision: Precision, name: str, any_order: bool = False) -> Gap:
        """The widest gap between the probe and `outputs`, which `name` gave for `images`. Raises if it is too wide."""
        shapes = [output.shape for output in outputs]
        expected = list(self.shapes(shapes[0][0]).values())
        if shapes != expected:
            raise ModelError(f"{name} gives outputs of {shapes} at {self.size}, not {expected}.")
        rows = enumerate(zip(*_finite(outputs, name), strict=True))
        gap = widest(
            [self.samples[index % len(self.samples)].gap(boxes, scores, any_order) for index, (boxes, scores) in rows]
        )
        limit = TOLERANCES[precision]
        if gap.exceeds(limit):
            raise ModelError(
                f"{name} gives wrong results at {self.size}, batch {len(outputs[0])}: it is off by {gap}, "
                f"where {precision} rounding explains {limit}."
            )
        return gap


def reference_network(graph: bytes) -> HostNetwork:
    """A graph on the CPU, to check others against: in ONNX Runtime, or in NumPy where that cannot be loaded."""
    try:
        return OnnxRuntimeNetwork(graph)
    except UnavailableError:
        return NumpyNetwork(graph)


def compare_stages(before: Run, after: Run, size: Size, manifest: Manifest, names: tuple[str, str]) -> Gap:
    """Compare a batch of different frames through `after`, which `manifest` describes, with each alone in `before`."""
    probe = Probe.take(before, size, names[0])
    outputs = after(probe.images(1 if manifest.canvas else FRAMES))
    return probe.compare(outputs, manifest.precision, names[1], manifest.detr)


def compare_graphs(before: bytes, after: bytes, size: Size, manifest: Manifest) -> Gap:
    """Compare an ONNX graph with its conversion, which `manifest` describes, on the CPU."""
    runs = reference_network(before).run, reference_network(after).run
    return compare_stages(*runs, size, manifest, ("The ONNX graph", f"The {manifest.precision} graph"))


def count_matches(ours: Detections, theirs: Detections, conf: float) -> tuple[int, int]:
    """Of the objects that either side scores above `conf`: how many the other has too, and how many there are.

    Find both with a lower threshold, so that a score which only crosses `conf` is no miss.
    """
    same = (iou(ours.boxes, theirs.boxes) >= 0.5) & (ours.class_ids[:, None] == theirs.class_ids)
    same &= np.abs(ours.scores[:, None] - theirs.scores) <= _SCORE_SLACK
    matched = np.concatenate([same.any(1)[ours.scores > conf], same.any(0)[theirs.scores > conf]])
    return int(matched.sum()), len(matched)


def detection_gap(ours: Detections, theirs: Detections, count: int) -> Gap:
    """How far the best `count` of `theirs` are from their nearest in `ours`. Neither may be empty."""
    boxes, scores, class_ids = theirs.boxes[:count], theirs.scores[:count], theirs.class_ids[:count]
    same_class = class_ids[:, None] == ours.class_ids
    nearest = (iou(boxes, ours.boxes) * same_class).argmax(1)
    found = ours.scores[nearest] * (ours.class_ids[nearest] == class_ids)
    return _gap(ours.boxes[nearest], found[None], boxes, scores)


def widest(gaps: Sequence[Gap]) -> Gap:
    return Gap(*map(max, zip(*gaps, strict=True)))


def _gap(boxes: NDArray[Any], scores: NDArray[Any], their_boxes: NDArray[Any], their_scores: NDArray[Any]) -> Gap:
    """`scores` has one or more readings of each row, of which the worst counts."""
    logit = np.abs(_logit(scores) - _logit(their_scores)).max(0)
    sides = (their_boxes[:, 2:] - their_boxes[:, :2]).max(1).clip(_LEAST_SIDE)
    box = np.abs(boxes - their_boxes).max(1) / sides
    return Gap(float(np.quantile(logit, QUANTILE)), float(np.quantile(box, QUANTILE)))


def _finite(outputs: Sequence[NDArray[Any]], name: str) -> Sequence[NDArray[Any]]:
    if not all(np.isfinite(output).all() for output in outputs):
        raise ModelError(f"{name} gives NaN or infinite outputs. If only 16 bits do that, use --precision fp32.")
    return outputs


def _logit(scores: NDArray[Any]) -> NDArray[np.float64]:
    clipped = scores.astype(np.float64).clip(_LEAST_SCORE, 0.99)
    logits: NDArray[np.float64] = np.log(clipped / (1 - clipped))
    return logits
