"""JPEG decoding into device memory, with nvImageCodec, on the callers' threads."""

import os
import queue
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import simplejpeg

from uavdet.geometry import Size
from uavdet.media import images
from uavdet.pipeline.cuda.launches import DevicePixels
from uavdet.pipeline.interface import Encoded
from uavdet_engines.cores import usable_cores
from uavdet_engines.cuda import Gpu, SideStream
from uavdet_engines.errors import UnavailableError

MAX_DECODERS = 4
MIN_PIXELS = 128 * 128  # below this the CPU is done sooner
REUSED_PIXELS, REUSED_IMAGES = 3840 * 2160, 16  # allocating costs about as much as decoding a video frame

_BACKEND_CHOICES = (("HW_GPU_ONLY", "HYBRID_CPU_GPU"), ("HYBRID_CPU_GPU",))  # the first to pass the check is used
_CHECKED_SIZES = (Size(640, 360), Size(1920, 1080))  # nvJPEG has another decoder from one megapixel up


@dataclass(frozen=True, eq=False)
class DeviceImage:
    pixels: DevicePixels
    memory: Any


class GpuJpegDecoder:
    def __init__(self, library: Any, kinds: Sequence[str], streams: Sequence[SideStream]) -> None:
        self._params = library.DecodeParams(apply_exif_orientation=False)  # the render kernel turns it for free
        self._spare: deque[Any] = deque(maxlen=REUSED_IMAGES)
        self._count = len(streams)
        self._idle: queue.LifoQueue[tuple[Any, SideStream]] = queue.LifoQueue()
        backends = [library.Backend(getattr(library.BackendKind, kind)) for kind in kinds]
        for stream in streams:
            decoder = library.Decoder(0, max_num_cpu_threads=1, backends=backends, options=":fancy_upsampling=1")
            self._idle.put((decoder, stream))

    def decode(self, image: Encoded) -> DeviceImage | None:
        """None for what is left to the CPU, which either reads it or names the fault."""
        data, header = image
        if header.format != "JPEG" or header.stored.area < MIN_PIXELS or not _is_usual(data):
            return None
        reusable = header.stored.area <= REUSED_PIXELS
        with self._borrow() as (decoder, side_stream), side_stream.use() as stream:
            spare = self._take_spare() if reusable else None
            try:
                decoded = decoder.decode(data, image=spare, params=self._params, cuda_stream=stream)
            except (RuntimeError, ValueError):
                return None
            # nvJPEG reports no lost data, and its hardware decoder fills the gap from an earlier picture.
            images.check_jpeg(data)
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


def open_decoder(gpu: Gpu) -> GpuJpegDecoder:
    """A decoder that has been tried against the CPU's. Raises UnavailableError, with the cause, if there is none."""
    os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")  # or it lists each codec that we do not use as an error
    try:
        from nvidia import nvimgcodec
    except ImportError as error:
        raise UnavailableError("nvImageCodec is missing") from error
    streams = [gpu.side_stream() for _ in range(min(usable_cores(), MAX_DECODERS))]
    for kinds in _BACKEND_CHOICES:
        try:
            decoder = GpuJpegDecoder(nvimgcodec, kinds, streams)
        except RuntimeError as error:
            raise UnavailableError("nvImageCodec does not start; it needs nvJPEG") from error
        fault = next(filter(None, (_fault(decoder, gpu, size) for size in _CHECKED_SIZES)), None)
        if not fault:
            return decoder
    raise UnavailableError(f"nvImageCodec {fault}")


def _fault(decoder: GpuJpegDecoder, gpu: Gpu, size: Size) -> str | None:
    random = np.random.default_rng(0)
    colours = cv2.resize(random.integers(0, 232, (9, 16, 3), np.uint8), size)
    grain = cv2.resize(random.integers(0, 24, (size.height // 4, size.width // 4), np.uint8), size)
    data = cv2.imencode(".jpg", colours + grain[..., None])[1].tobytes()
    header = images.read_header(data)
    expected = images.decode(data, header)
    decoded = decoder.decode(Encoded(data, header))
    if decoded is None:
        return f"does not decode a JPEG of {size}; it needs nvJPEG"
    if cv2.absdiff(gpu.download(decoded.pixels.origin, expected.shape, np.uint8), expected).mean() > 2:
        return f"decodes a JPEG of {size} wrongly"
    return None


def _is_usual(data: bytes) -> bool:
    """nvJPEG gives wrong colours for a JPEG that stores RGB, and takes no CMYK."""
    try:
        return simplejpeg.decode_jpeg_header(data)[2] in ("YCbCr", "Gray")
    except ValueError:
        return False
