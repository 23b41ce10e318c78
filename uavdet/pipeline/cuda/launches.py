"""The kernels' Python side: their buffers and launches. All of it belongs to the GPU's thread."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uavdet.errors import InferenceError
from uavdet.geometry import PAD_VALUE, Size
from uavdet.media.images import Pixels, orientation_steps
from uavdet.pipeline.interface import View
from uavdet.pipeline.nms import MAX_CANDIDATES, NOT_FINITE, Found, Selection, demote
from uavdet_engines.cuda import Gpu

SIGNATURES = {"render": "PqqiiPiiiii", "threshold": "PPiiPPP", "rank": "PPiiPPP", "suppress": "PPPPP"}
BLOCK = 256
OBJECT_FIELDS, TALLY_FIELDS, SETTINGS_FIELDS = 7, 3, 3  # as in select.cu


def kernel_source() -> str:
    sources = sorted((Path(__file__).parent / "kernels").glob("*.cu"))
    constants = f"#define PAD_VALUE {PAD_VALUE}\n#define MAX_CANDIDATES {MAX_CANDIDATES}\n"
    return constants + "".join(source.read_text() for source in sources)


class DevicePixels(NamedTuple):
    """Upright RGB in device memory: the top left pixel's address, and the bytes from a pixel to its neighbours."""

    origin: int
    step_x: int
    step_y: int

    @classmethod
    def of(cls, address: int, stored: Size, orientation: int = 1) -> "DevicePixels":
        transpose, mirror_x, mirror_y = orientation_steps(orientation)
        width, height = stored
        step_x, step_y = 3, 3 * stored.width
        if transpose:
            width, height = height, width
            step_x, step_y = step_y, step_x
        origin = address + mirror_x * (width - 1) * step_x + mirror_y * (height - 1) * step_y
        return cls(origin, -step_x if mirror_x else step_x, -step_y if mirror_y else step_y)


class Kernels:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.launch = gpu.load(kernel_source(), SIGNATURES)
        self._staging_bytes = 1
        self._staging = gpu.allocate(self._staging_bytes)

    def render(self, pixels: DevicePixels | Pixels, view: View, target: int) -> None:
        """Enqueue a view's canvas into the device address `target`."""
        (left, top, width, height), (resized, canvas, _) = view
        if isinstance(pixels, DevicePixels):
            pixels = pixels._replace(origin=pixels.origin + left * pixels.step_x + top * pixels.step_y)
        else:
            pixels = self._stage(pixels[top : top + height, left : left + width])
        grid = (-(-canvas.width // 32), -(-canvas.height // 8))
        averages = int(view.placement.averages(view.region.size))
        self.launch["render"](grid, (32, 8, 1), *pixels, width, height, target, *resized, *canvas, averages)

    def _stage(self, pixels: Pixels) -> DevicePixels:
        """One buffer serves a whole batch, since the stream runs each upload after the render before it."""
        if pixels.nbytes > self._staging_bytes:
            self.gpu.synchronize()
            self._staging = self.gpu.allocate(pixels.nbytes)
            self._staging_bytes = pixels.nbytes
        self.gpu.upload(pixels, self._staging.address)
        return DevicePixels.of(self._staging.address, Size(pixels.shape[1], pixels.shape[0]))


class Selector:
    """Thresholds and NMS for one shape of batch. The network writes into `boxes` and `scores`."""

    def __init__(self, kernels: Kernels, batch: int, rows: int, classes: int) -> None:
        self._gpu = kernels.gpu
        self._launch = kernels.launch
        self._shape = (batch, rows, classes)
        gpu = self._gpu
        self.boxes = gpu.allocate(batch * rows * 4 * 4)
        self.scores = gpu.allocate(batch * rows * classes * 4)
        self._host_settings = gpu.pinned((batch, SETTINGS_FIELDS), np.float32)
        self._settings = gpu.allocate(self._host_settings.array.nbytes)
        self._keys = gpu.allocate(batch * rows * 8)
        self._objects = gpu.pinned((batch, MAX_CANDIDATES, OBJECT_FIELDS), np.float32)
        self._ranked = gpu.allocate(self._objects.array.nbytes)
        self._reports = gpu.pinned((batch, TALLY_FIELDS), np.int32)
        self._tallies = gpu.allocate(self._reports.array.nbytes)

    def configure(self, selections: Sequence[Selection]) -> None:
        for settings, selection in zip(self._host_settings.array, selections, strict=True):
            settings[:] = selection.conf, selection.iou, selection.runner_up_iou

    def enqueue(self) -> None:
        batch, rows, classes = self._shape
        outputs = self.boxes.address, self.scores.address, rows, classes
        settings, keys, tallies = self._settings.address, self._keys.address, self._tallies.address
        ranked, results = self._ranked.address, (self._objects.address, self._reports.address)
        grid = (-(-rows // BLOCK), batch)
        self._gpu.upload(self._host_settings.array, settings)
        self._launch["threshold"](grid, (BLOCK, 1, 1), *outputs, settings, keys, tallies)
        self._launch["rank"](grid, (BLOCK, 1, 1), *outputs, keys, tallies, ranked)
        self._launch["suppress"]((1, batch), (4 * BLOCK, 1, 1), ranked, settings, tallies, *results)

    def collect(self) -> list[Found]:
        """Wait for the stream, and copy out each image's objects."""
        self._gpu.synchronize()
        found = []
        for image, (candidates, not_finite, kept) in enumerate(self._reports.array.tolist()):
            if not_finite:
                raise InferenceError(NOT_FINITE)
            objects = self._objects.array[image, :kept].copy()
            truncated = candidates > MAX_CANDIDATES
            survivors = Found(objects[:, :4], objects[:, 4], objects[:, 5].astype(np.int64), truncated)
            conf = self._host_settings.array[image, 0]
            found.append(demote(survivors, objects[:, 6] > 0, conf))
        return found
