"""The result of one detection, from the pipeline to every interface."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

NO_TRACK = -1  # the id of an object whose track is not confirmed; null in JSON


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects in one image, best score first. A mask, an index, indices or a slice gives another `Detections`."""

    boxes: NDArray[np.float32]  # N x 4: x1, y1, x2, y2 in pixels of the upright, full-size image
    scores: NDArray[np.float32]  # N, from 0 to 1
    class_ids: NDArray[np.int64]  # N, indices into `class_names`
    class_names: tuple[str, ...]
    width: int
    height: int
    truncated: bool = False  # a cap left objects out
    timing_ms: dict[str, float] = field(default_factory=dict)
    scale: float = 1.0  # network pixels for each image pixel, in the finest view: 0.5 is half size
    track_ids: NDArray[np.int64] | None = None  # N, when tracking
    frame: int | None = None  # in a video or stream, from 0
    time_s: float | None = None  # in a video
    damaged: bool = False  # the decoder had to conceal lost data in this picture

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.boxes.shape != (count, 4) or self.class_ids.shape != (count,):
            raise ValueError(f"{count} scores do not fit boxes {self.boxes.shape} and ids {self.class_ids.shape}")
        if self.track_ids is not None and self.track_ids.shape != (count,):
            raise ValueError(f"{count} scores do not fit track ids {self.track_ids.shape}")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: ArrayLike | slice) -> Detections:
        selector: Any = index
        rows = np.atleast_1d(np.arange(len(self))[selector])
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            class_ids=self.class_ids[rows],
            track_ids=None if self.track_ids is None else self.track_ids[rows],
        )

    def __iter__(self) -> Iterator[Detections]:
        return (self[row] for row in range(len(self)))

    @property
    def labels(self) -> list[str]:
        return [self.class_names[class_id] for class_id in self.class_ids.tolist()]

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that every interface returns."""
        boxes = self.boxes.astype(np.float64).round(1).tolist()
        scores = self.scores.astype(np.float64).round(4).tolist()
        objects = [
            {"box": box, "score": score, "class_id": class_id, "label": self.class_names[class_id]}
            for box, score, class_id in zip(boxes, scores, self.class_ids.tolist(), strict=True)
        ]
        if self.track_ids is not None:
            for item, track_id in zip(objects, self.track_ids.tolist(), strict=True):
                item["track_id"] = None if track_id == NO_TRACK else track_id
        result: dict[str, Any] = {}
        if self.frame is not None:
            result["frame"] = self.frame
        if self.time_s is not None:
            result["time_s"] = round(self.time_s, 4)
        if self.damaged:
            result["damaged"] = True
        return result | {
            "width": self.width,
            "height": self.height,
            "scale": round(self.scale, 4),
            "truncated": self.truncated,
            "timing_ms": {stage: round(ms, 2) for stage, ms in self.timing_ms.items()},
            "detections": objects,
        }

    @classmethod
    def from_dict(cls, result: Mapping[str, Any], class_names: Sequence[str] | None = None) -> Detections:
        """The inverse of `to_dict`, also for a server's reply or a recorded line.

        JSON names only the classes that were found. Without `class_names`, the others are named by their ids.
        """
        objects = result["detections"]
        if class_names is None:
            labels = {item["class_id"]: item["label"] for item in objects}
            class_names = [labels.get(class_id, str(class_id)) for class_id in range(max(labels, default=-1) + 1)]
        track_ids = [item["track_id"] for item in objects if "track_id" in item]
        return cls(
            boxes=np.array([item["box"] for item in objects], np.float32).reshape(-1, 4),
            scores=np.array([item["score"] for item in objects], np.float32),
            class_ids=np.array([item["class_id"] for item in objects], np.int64),
            class_names=tuple(class_names),
            width=result["width"],
            height=result["height"],
            truncated=result["truncated"],
            timing_ms=dict(result["timing_ms"]),
            scale=result.get("scale", 1.0),
            track_ids=np.array([NO_TRACK if i is None else i for i in track_ids], np.int64) if track_ids else None,
            frame=result.get("frame"),
            time_s=result.get("time_s"),
            damaged=result.get("damaged", False),
        )
