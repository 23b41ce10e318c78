"""JPEG decoding into device memory, with nvImageCodec, on the callers' threads."""

import os
import queue
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from uavdet.media.images import read_header, read_image
from uavdet.pipeline.cuda.launches import DevicePixels
from uavdet.pipeline.interface import Encoded
from uavdet_engines.cores import usable_cores
from uavdet_engines.cuda import Gpu, SideStream
from uavdet_engines.errors import EngineError

MAX_DECODERS = 4
MIN_PIXELS = 128 * 128  # below this the CPU is done sooner
REUSED_PIXELS, REUSED_IMAGES = 3840 * 2160, 16  # allocating costs about as much as decoding a video frame


@dataclass(frozen=True, eq=False)
class DeviceImage:
    pixels: DevicePixels
    memory: Any


class GpuJpegDecoder:
    def __init__(self, library: Any, gpu: Gpu) -> None:
        self._params = library.DecodeParams(apply_exif_orientation=False)  # the render kernel turns it for free
        self._spare: deque[Any] = deque(maxlen=REUSED_IMAGES)
        self._count = min(usable_cores(), MAX_DECODERS)
        self._idle: queue.LifoQueue[tuple[Any, SideStream]] = queue.LifoQueue()
        kinds = library.BackendKind
        backends = [library.Backend(kinds.HW_GPU_ONLY), library.Backend(kinds.HYBRID_CPU_GPU)]
        for _ in range(self._count):
            decoder = library.Decoder(0, max_num_cpu_threads=1, backends=backends, options=":fancy_upsampling=1")
            self._idle.put((decoder, gpu.side_stream()))

    def decode(self, image: Encoded) -> DeviceImage | None:
        """None for what is left to the CPU, which either reads it or names the fault."""
        data, header = image
        if header.format != "JPEG" or header.mode == "CMYK" or header.stored.area < MIN_PIXELS:
            return None
        reusable = header.stored.area <= REUSED_PIXELS
        try:
            with self._borrow() as (decoder, side_stream), side_stream.use() as stream:
                spare = self._take_spare() if reusable else None
                decoded = decoder.decode(data, image=spare, params=self._params, cuda_stream=stream)
        except (RuntimeError, ValueError):
            return None
        if decoded is None or decoded.shape != (header.stored.height, header.stored.width, 3):
            return None
        address = decoded.__cuda_array_interface__["data"][0]
        result = DeviceImage(DevicePixels.of(address, header.stored, header.orientation), decoded)
        if reusable:
            weakref.finalize(result, self._spare.append, decoded)
        return result

    @contextmanager
    def _borrow(self) -> Iterator[tuple[Any, SideStream]]:
        decoder = self._idle.get()
        try:
            yield decoder
        finally:
            self._idle.put(decoder)

    def _take_spare(self) -> Any:
        try:
            return self._spare.pop()
        except IndexError:
            return None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hold every decoder. One that grows its buffers waits for the whole device, which would spoil a capture."""
        with ExitStack() as stack:
            for _ in range(self._count):
                stack.enter_context(self._borrow())
            yield


def open_decoder(gpu: Gpu) -> GpuJpegDecoder | None:
    """None without nvImageCodec, or without the nvJPEG that it needs. It is tried against the CPU first."""
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # or it lists each codec that we do not use as an error
    try:
        from nvidia import nvimgcodec

        decoder = GpuJpegDecoder(nvimgcodec, gpu)
    except (ImportError, RuntimeError):
        return None
    colours = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
    data = cv2.imencode(".jpg", cv2.resize(colours, (640, 360)))[1].tobytes()
    decoded, expected = decoder.decode(Encoded(data, read_header(data))), read_image(data)
    if decoded is None:
        return None
    if np.abs(gpu.download(decoded.pixels.origin, expected.shape, np.uint8) - expected.astype(int)).mean() > 2:
        raise EngineError(f"nvImageCodec decodes wrongly on {gpu.name}. Uninstall it, and the CPU decodes.")
    return decoder
