"""Average precision, from faster-coco-eval, and the counts at the best threshold."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from uavdet.datasets.dataset import Dataset
from uavdet.detections import Detections
from uavdet.errors import DatasetError, UavdetError
from uavdet.evaluation.matching import THRESHOLDS, confusion_matrix, precision_recall, to_xywh
from uavdet.evaluation.protocol import Frame, counted, match_classes
from uavdet.evaluation.scores import ClassScores, Scores, Tally

_IOU_50, _IOU_75 = 0, 5  # among COCO's ten thresholds
_ALL, _SMALL, _MEDIUM, _LARGE = range(4)


def score(dataset: Dataset, detections: Iterable[Detections | UavdetError]) -> Scores:
    """Score one result for each sample, in the data set's order. Classes are matched by name."""
    frames = _frames(dataset, detections)
    objects = np.bincount(np.concatenate([frame.true_ids for frame in frames]))
    class_ids = np.flatnonzero(objects).tolist()
    if not class_ids:
        raise DatasetError("Every labelled object lies in an ignored region, so there is nothing to score.")
    operating = precision_recall(frames, class_ids)
    best = int((operating.prod(axis=1) / np.maximum(operating.sum(axis=1), 1e-12)).mean(axis=0).argmax())
    classes, curves = {}, {}
    for class_id, (precision, recall) in zip(class_ids, operating[..., best].tolist(), strict=True):
        table = _coco_precision(frames, class_id)
        classes[dataset.classes[class_id]] = _class_scores(table, int(objects[class_id]), precision, recall)
        curves[dataset.classes[class_id]] = table[_IOU_50, :, _ALL]
    rows = classes.values()
    return Scores(
        map50=fmean(row.ap50 for row in rows),
        map50_95=fmean(row.ap50_95 for row in rows),
        ap75=fmean(row.ap75 for row in rows),
        ap_small=_mean(row.ap_small for row in rows),
        ap_medium=_mean(row.ap_medium for row in rows),
        ap_large=_mean(row.ap_large for row in rows),
        precision=fmean(row.precision for row in rows),
        recall=fmean(row.recall for row in rows),
        conf=float(THRESHOLDS[best]),
        images=len(frames),
        objects=int(objects.sum()),
        classes=classes,
        curves=curves,
        confusion_labels=(*dataset.classes, "background"),
        confusion=confusion_matrix(frames, len(dataset.classes), THRESHOLDS[best]),
    )


def tally(dataset: Dataset, detections: Iterable[Detections | UavdetError]) -> Tally:
    """Count every box of the results, with no search for a better threshold."""
    counts = confusion_matrix(_frames(dataset, detections), len(dataset.classes), conf=0)
    by_class, false_alarms = counts[:-1], counts[-1, :-1]

    def of(ids: list[int]) -> Tally:
        objects = int(by_class[ids].sum())
        right = int(by_class[ids, ids].sum())
        wrong = int(by_class[ids, :-1].sum()) - right
        recall, wrong_class = (right / objects, wrong / objects) if objects else (None, None)
        return Tally(objects, recall, wrong_class, int(false_alarms[ids].sum()) / len(dataset))

    shown = np.flatnonzero(by_class.sum(axis=1) + false_alarms).tolist()
    return replace(of(shown), classes={dataset.classes[class_id]: of([class_id]) for class_id in shown})


def _frames(dataset: Dataset, detections: Iterable[Detections | UavdetError]) -> list[Frame]:
    frames, class_ids = [], None
    for sample, found in zip(dataset.samples, detections, strict=True):
        if isinstance(found, UavdetError):  # scores on the rest would pass for scores on the whole
            raise DatasetError(f"{sample.path}: {found}") from found
        if class_ids is None:
            class_ids = match_classes(dataset, found.class_names)
        frames.append(counted(sample, found, class_ids))
    return frames


def _coco_precision(frames: Sequence[Frame], class_id: int) -> NDArray[np.float64]:
    """IoU thresholds x recalls x object sizes, or -1. One class at a time, as a box costs the evaluator a dict."""
    true, found = [], []
    for image_id, frame in enumerate(frames):
        own = frame.ids == class_id
        true += [_record(image_id, box, 1) for box in to_xywh(frame.true_boxes[frame.true_ids == class_id]).tolist()]
        pairs = zip(to_xywh(frame.boxes[own]).tolist(), frame.scores[own].tolist(), strict=True)
        found += [_record(image_id, box, confidence) for box, confidence in pairs]
    evaluator = COCOeval_faster(_coco(true, len(frames)), _coco(found, len(frames)), "bbox")
    evaluator.params.maxDets = [max(1, *(len(frame.boxes) for frame in frames))]  # the detector has applied the cap
    evaluator.evaluate()
    evaluator.accumulate()
    return np.array(evaluator.eval["precision"], np.float64)[:, :, 0, :, 0]


def _record(image_id: int, box: list[float], confidence: float) -> dict[str, Any]:
    area = box[2] * box[3]
    return {"image_id": image_id, "category_id": 1, "bbox": box, "area": area, "iscrowd": 0, "score": confidence}


def _coco(records: list[dict[str, Any]], images: int) -> Any:
    for record_id, record in enumerate(records, 1):
        record["id"] = record_id
    return COCO({"images": [{"id": i} for i in range(images)], "categories": [{"id": 1}], "annotations": records})


def _class_scores(table: NDArray[np.float64], objects: int, precision: float, recall: float) -> ClassScores:
    by_size = [None if mean < 0 else mean for mean in table.mean(axis=(0, 1)).tolist()]
    return ClassScores(
        objects=objects,
        ap50=float(table[_IOU_50, :, _ALL].mean()),
        ap50_95=float(table[..., _ALL].mean()),
        ap75=float(table[_IOU_75, :, _ALL].mean()),
        ap_small=by_size[_SMALL],
        ap_medium=by_size[_MEDIUM],
        ap_large=by_size[_LARGE],
        precision=precision,
        recall=recall,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
