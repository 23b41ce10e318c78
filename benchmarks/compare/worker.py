"""One contender's Python interface in a process of its own: a JSON request a line in, a JSON reply a line out.

usage: worker.py uavdet|ultralytics|sahi MODEL DEVICE TILE_WIDTH TILE_HEIGHT
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

IOU, MAX_DETECTIONS = 0.6, 3000
OVERLAP = 1 / 8  # of tiles, as in uavdet

Detect = Callable[..., dict[str, Any]]


def _rows(boxes: Any, scores: Any, class_ids: Any) -> dict[str, Any]:
    return {"boxes": boxes, "scores": scores, "class_ids": class_ids}


def open_uavdet(model: str, device: str) -> Detect:
    from uavdet import Detector

    detector = Detector(model)
    if (detector.device == "CPU") != (device == "cpu"):
        raise SystemExit(f"uavdet chose {detector.device}, not the {device}: see `uavdet doctor`")

    def detect(path: str, conf: float) -> dict[str, Any]:
        if path.endswith(".mp4"):
            return {"frames": sum(1 for _ in detector.video(path, conf=conf))}
        found = detector(path, conf=conf)
        setup = f"{detector.backend} {detector.precision} on {detector.device}"
        return _rows(found.boxes, found.scores, found.class_ids) | {"stages_ms": found.timing_ms, "setup": setup}

    return detect


def yolo_settings(device: str) -> dict[str, Any]:
    on_gpu = {"device": 0, "quantize": 16} if device == "gpu" else {"device": "cpu"}
    return {"iou": IOU, "max_det": MAX_DETECTIONS, "verbose": False, **on_gpu}


def open_ultralytics(model: str, device: str) -> Detect:
    import cv2
    from ultralytics import YOLO

    yolo, settings = YOLO(model, task="detect"), yolo_settings(device)

    def detect(path: str, conf: float) -> dict[str, Any]:
        if path.endswith(".mp4"):
            return {"frames": sum(1 for _ in yolo.predict(path, conf=conf, stream=True, **settings))}
        [result] = yolo.predict(cv2.imread(path), conf=conf, **settings)
        rows = result.boxes.data.cpu().numpy()
        return _rows(rows[:, :4], rows[:, 4], rows[:, 5]) | {"stages_ms": result.speed}

    return detect


def open_sahi(model: str, device: str, width: int, height: int) -> Detect:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    detector = AutoDetectionModel.from_pretrained(
        "ultralytics", model, device=device.replace("gpu", "cuda:0"), task="detect"
    )
    detector.model.overrides |= yolo_settings(device)
    batch = 8 if device == "gpu" else 1

    def detect(path: str, conf: float) -> dict[str, Any]:
        detector.confidence_threshold = conf
        sliced = get_sliced_prediction(path, detector, height, width, OVERLAP, OVERLAP, verbose=0, batch_size=batch)
        found = sliced.object_prediction_list
        boxes = [one.bbox.to_xyxy() for one in found]
        return _rows(boxes, [one.score.value for one in found], [one.category.id for one in found])

    return detect


def main(kind: str, model: str, device: str, width: str, height: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the peers print
    tiled = partial(open_sahi, width=int(width), height=int(height))
    detect = {"uavdet": open_uavdet, "ultralytics": open_ultralytics, "sahi": tiled}[kind](model, device)
    for line in sys.stdin:
        request, results = json.loads(line), []
        for path in request["paths"]:
            began = time.perf_counter()
            result = detect(path, request["conf"])
            results.append(result | {"ms": 1e3 * (time.perf_counter() - began)})
        print(json.dumps(results, default=lambda array: array.tolist()), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
