"""The network's rows to a short list of boxes. kernels/select.cu does the same on the GPU."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.errors import InferenceError

MAX_CANDIDATES = 16384  # rows of one pass that enter NMS
# Boxes of two classes that overlap more than this show one object. A rider and a motorbike overlap less.
RUNNER_UP_IOU = 0.8
# The weaker of the two, the runner-up, has its score lowered into this range, below the usual thresholds.
# Dropping it would cost nearly 2 points of mAP50, since it is often the right class.
RUNNER_UP_SCORES = (0.14, 0.15)
NOT_FINITE = "The network gave NaN or infinite values. Export the model again, with --precision fp32 if it recurs."


class Selection(NamedTuple):
    """Which rows count as objects."""

    conf: float
    iou: float

    @property
    def runner_up_iou(self) -> float:
        return max(self.iou, RUNNER_UP_IOU)


class Found(NamedTuple):
    """Objects, best first."""

    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    class_ids: NDArray[np.int64]
    truncated: bool

    def take(self, rows: NDArray[np.bool_] | NDArray[np.intp] | slice) -> "Found":
        return Found(self.boxes[rows], self.scores[rows], self.class_ids[rows], self.truncated)

    def capped(self, count: int) -> "Found":
        """The best `count`."""
        return self.take(slice(count))._replace(truncated=self.truncated or len(self.scores) > count)


def select(boxes: NDArray[np.float32], scores: NDArray[np.float32], selection: Selection) -> Found:
    """Threshold each row's best class, suppress overlaps within each class, and demote those across classes.

    Boxes are A x 4; scores, A x C.
    """
    if not (np.isfinite(scores).all() and np.isfinite(boxes).all()):
        raise InferenceError(NOT_FINITE)
    # A flat search is 20 times as fast as a maximum along the short axis.
    rows = np.flatnonzero(scores > np.float32(selection.conf)) // scores.shape[1]
    rows = rows[np.diff(rows, prepend=-1) > 0]
    class_ids = scores[rows].argmax(1)
    found = Found(boxes[rows], scores[rows, class_ids], class_ids, truncated=len(rows) > MAX_CANDIDATES)
    found = found.take(np.argsort(-found.scores, kind="stable")[:MAX_CANDIDATES])
    found = found.take(~beaten_in_class(found, selection.iou))
    return demote(found, _beaten(found, selection.runner_up_iou, above=RUNNER_UP_SCORES[0]), selection.conf)


def beaten_in_class(found: Found, iou: float) -> NDArray[np.bool_]:
    """The rows that greedy NMS within each class removes."""
    beaten = np.zeros(len(found.scores), np.bool_)
    for class_id in set(found.class_ids.tolist()):
        own = found.class_ids == class_id
        beaten[own] = _beaten(found.take(own), iou)
    return beaten


def demote(found: Found, runner_up: NDArray[np.bool_], conf: float) -> Found:
    """Lower the runners-up's scores, and leave out those that then miss the threshold."""
    low, high = RUNNER_UP_SCORES
    lowered = np.minimum(found.scores, low + (high - low) * found.scores)
    scores = np.where(runner_up, lowered, found.scores)
    order = np.argsort(-scores, kind="stable")
    return found._replace(scores=scores).take(order[scores[order] > np.float32(conf)])


def _beaten(found: Found, iou: float, above: float = 0) -> NDArray[np.bool_]:
    """The rows that greedy NMS removes. Scores up to `above` count as removed, at no cost in time."""
    rectangles = found.boxes.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    kept = cv2.dnn.NMSBoxes(rectangles, found.scores, above, iou)  # type: ignore[arg-type]
    beaten = np.ones(len(rectangles), np.bool_)
    beaten[np.asarray(kept, np.intp)] = False
    return beaten
