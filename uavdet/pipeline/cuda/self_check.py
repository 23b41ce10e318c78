"""Compares the kernels with the CPU's code on made-up data, before the GPU is trusted with real frames."""

import numpy as np

from uavdet.geometry import Framing, Region, render
from uavdet.pipeline.cuda.launches import Kernels, Selector
from uavdet.pipeline.interface import View
from uavdet.pipeline.nms import Selection, select
from uavdet_engines.errors import EngineError


def check_kernels(kernels: Kernels) -> None:
    random = np.random.default_rng(0)
    for name, agrees in (("resize", _render_agrees), ("NMS", _select_agrees)):
        if not agrees(kernels, random):
            raise EngineError(f"The {name} kernel is wrong on {kernels.gpu.name}. Use --backend onnxruntime.")


def _render_agrees(kernels: Kernels, random: np.random.Generator) -> bool:
    pixels = random.integers(0, 256, (131, 233, 3), np.uint8)
    region = Region(0, 0, 233, 131)
    view = View(region, Framing.of(96, 32).place(region.size))
    expected = render(pixels, view.placement)
    canvas = kernels.gpu.allocate(expected.nbytes)
    kernels.render(pixels, view, canvas.address)
    return bool(
        np.abs(kernels.gpu.download(canvas.address, expected.shape, np.uint8) - expected.astype(int)).max() <= 1
    )


def _select_agrees(kernels: Kernels, random: np.random.Generator) -> bool:
    rows, classes = 1500, 3
    corners = random.uniform(0, 100, (rows, 2))
    boxes = np.hstack([corners, corners + random.uniform(10, 40, (rows, 2))]).astype(np.float32)
    scores = random.random((rows, classes), np.float32)
    selection = Selection(0.5, 0.45)
    selector = Selector(kernels, 1, rows, classes)
    kernels.gpu.upload(boxes, selector.boxes.address)
    kernels.gpu.upload(scores, selector.scores.address)
    selector.configure([selection])
    selector.enqueue()
    [found], expected = selector.collect(), select(boxes, scores, selection)
    return np.array_equal(found.boxes, expected.boxes) and np.array_equal(found.class_ids, expected.class_ids)
