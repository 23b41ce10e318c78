"""One image on its way through the network."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uavdet.detections import Detections
from uavdet.geometry import restore
from uavdet.pipeline import merging
from uavdet.pipeline.interface import Pass, View
from uavdet.pipeline.nms import Found, Selection


@dataclass(eq=False)
class Job:
    """Made by `Detector.prepare` and worked on by `Detector.advance`."""

    picture: Any
    views: list[View]  # the whole image, then any tiles
    selection: Selection
    wanted: NDArray[np.bool_]  # by class
    max_detections: int
    class_names: tuple[str, ...]
    decode_s: float
    detect_s: float = 0.0
    found: list[Found] = field(default_factory=list)

    @property
    def remaining(self) -> int:
        """Network passes still to run."""
        return len(self.views) - len(self.found)

    def upcoming(self, ahead: int) -> Pass:
        return Pass(self.picture, self.views[len(self.found) + ahead], self.selection)

    def record(self, found: Found) -> None:
        self.found.append(found if len(self.views) == 1 else found.capped(merging.MAX_PER_PASS))
        if not self.remaining:
            self.picture = None

    def result(self) -> Detections:
        if self.remaining:
            raise RuntimeError(f"{self.remaining} passes have yet to run")
        began = time.perf_counter()
        parts = [_in_image(found, view) for found, view in zip(self.found, self.views, strict=True)]
        found = merging.without_doubles(merging.merge(self.views, parts), self.views[1:], self.selection.iou)
        # Classes are chosen last, so that asking for vans does not bring back a car's runner-up.
        found = found.take(self.wanted[found.class_ids])
        boxes, scores, class_ids, truncated = found.capped(self.max_detections)
        timing_ms = {"decode": 1e3 * self.decode_s, "detect": 1e3 * (self.detect_s + time.perf_counter() - began)}
        size, scale = self.views[0].region.size, self.views[-1].scale
        return Detections(boxes, scores, class_ids, self.class_names, *size, truncated, timing_ms, scale)


def _in_image(found: Found, view: View) -> Found:
    boxes = restore(found.boxes, view.placement, view.region)
    on_picture = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])  # and not all in the padding
    return found._replace(boxes=boxes).take(on_picture)
