"""Made-up scenes with a known answer, and a network that finds it, so that no trained model is needed."""

import io

import cv2
import numpy as np
from PIL import Image

from uavdet import Detector, detector
from uavdet.artifacts.manifest import Manifest
from uavdet.backends.select import Backend
from uavdet.geometry import Framing, iou

CLASSES = ("red", "green", "blue")
ROWS = 2048


def scene(width, height, boxes, class_ids=None):
    pixels = np.full((height, width, 3), 40, np.uint8)
    for index, (x1, y1, x2, y2) in enumerate(boxes):
        pixels[y1:y2, x1:x2, index % 3 if class_ids is None else class_ids[index]] = 250
    return pixels


def encode(pixels, kind="JPEG", **options):
    stream = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(stream, kind, **options)
    return stream.getvalue()


class PatchNetwork:
    """Boxes each patch of a primary colour, as far as it is in view. A larger patch scores higher."""

    def __init__(self):
        self.shapes = []

    def run(self, tensor):
        self.shapes.append(tensor.shape)
        boxes, scores = np.zeros((len(tensor), ROWS, 4), np.float32), np.zeros((len(tensor), ROWS, 3), np.float32)
        for image, canvas in enumerate(tensor):
            row = 0
            for class_id in range(3):
                mask = (canvas[..., class_id] > 145).astype(np.uint8)
                for x, y, width, height, area in cv2.connectedComponentsWithStats(mask)[2][1:]:
                    boxes[image, row] = x, y, x + width, y + height
                    scores[image, row, class_id] = 0.95 - 0.5 / area
                    row += 1
        return [boxes, scores]


def detector_on(pipeline, monkeypatch, size=640, **fields):
    manifest = Manifest(**{"name": "patches", "classes": CLASSES, "architecture": {}} | fields)
    backend = Backend("test", "fp32", "CPU", manifest, Framing.of(size, 32), pipeline)
    monkeypatch.setattr(detector, "open_backend", lambda *_: backend)
    return Detector()


def share_found(expected, actual, min_score=0.35, min_iou=0.7):
    """The share of `expected`'s confident objects that `actual` has too, with the same class."""
    confident = expected.scores >= min_score
    assert confident.any()
    overlap = iou(expected.boxes[confident], actual.boxes) * (expected.class_ids[confident, None] == actual.class_ids)
    return (overlap.max(1, initial=0) >= min_iou).mean()


def random_rows(seed, count, extent=100):
    """Boxes that overlap often, and scores that tie often."""
    random = np.random.default_rng(seed)
    corners = random.uniform(0, extent, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(5, 40, (count, 2))]).astype(np.float32)
    return boxes, random.integers(1, 50, (count, 3)).astype(np.float32) / 50
