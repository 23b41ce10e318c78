"""Ultralytics behind LitServe, batched where batching helps. Runs in the peers' environment.

usage: litserve_app.py MODEL DEVICE CONF PORT
"""

import sys
from typing import Any

import cv2
import litserve
import numpy as np
from fastapi import Request
from ultralytics import YOLO

from benchmarks.compare.worker import yolo_settings


class DetectApi(litserve.LitAPI):
    def __init__(self, model: str, device: str, conf: float) -> None:
        super().__init__(**({"max_batch_size": 8, "batch_timeout": 0.002} if device == "gpu" else {}))
        self.model, self.settings = model, yolo_settings(device) | {"conf": conf}

    def setup(self, device: str) -> None:
        self.yolo = YOLO(self.model, task="detect")

    def decode_request(self, request: Request) -> np.ndarray:
        return cv2.imdecode(np.frombuffer(request["file"].file.read(), np.uint8), cv2.IMREAD_COLOR)

    def batch(self, images: list[np.ndarray]) -> list[np.ndarray]:
        return images

    def predict(self, images: Any) -> Any:
        results = self.yolo.predict(images, **self.settings)
        return results if isinstance(images, list) else results[0]

    def encode_response(self, result: Any) -> dict[str, Any]:
        rows = result.boxes.data.tolist()
        return {"detections": [{"box": row[:4], "score": row[4], "label": result.names[int(row[5])]} for row in rows]}


if __name__ == "__main__":
    model, device, conf, port = sys.argv[1:]
    server = litserve.LitServer(
        DetectApi(model, device, float(conf)), accelerator=device.replace("gpu", "cuda"), devices=1, timeout=False
    )
    server.run("127.0.0.1", port, log_level="warning", generate_client_file=False)
