"""Tries each decoder and backend against the CPU's result, for `uavdet doctor`.

A check returns what it found, raises UnavailableError for what is missing, and raises anything else for what is wrong.
"""

import io
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from uavdet.artifacts.parity import TOLERANCES, detection_gap, made_up_frame, reference_network
from uavdet.backends.model_source import ModelSource
from uavdet.detections import Detections
from uavdet.detector import Detector
from uavdet.errors import InferenceError
from uavdet.geometry import Size
from uavdet.media import images
from uavdet.media.images import Pixels
from uavdet.options import Options
from uavdet.pipeline.cpu import CpuPipeline
from uavdet.pipeline.cuda import jpeg as gpu_jpeg
from uavdet.pipeline.job import Job
from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError
from uavdet_engines.network import HostNetwork
from uavdet_engines.numpy_cpu import NumpyNetwork

IMAGE_FORMATS = ("JPEG", "PNG", "WebP", "TIFF", "BMP")
VIDEO_CODECS = {"H.264": ("libx264", "h264"), "HEVC": ("libx265", "hevc")}  # an encoder, and its file's suffix
_OPTIONS: dict[str, Any] = {"conf": 0.001, "tile": "off"}
_FIX = "Try --precision fp32, or serve with another --backend."
_COMPARED = 40  # the best objects, however low they score: a model may see little in a made-up frame
_SMALL, _FULL_HD = Size(640, 360), Size(1920, 1080)
_CODEC_LOSS = 6.0  # mean grey levels


def frame(size: Size, drawn: Size = _SMALL) -> Pixels:
    """Drawn at one size and enlarged to another. Blurred, as a lens would leave it."""
    made = Image.fromarray(made_up_frame(drawn, seed=0))
    return np.asarray(made.resize(size, Image.Resampling.BICUBIC).filter(ImageFilter.SMOOTH))


def bare_ground(seed: int) -> Pixels:
    """A grainy 1080p frame with no objects, which is as costly to decode as a real one."""
    grain = np.random.default_rng(seed).normal((80, 120, 60), 12, (540, 960, 3)).clip(0, 255).astype(np.uint8)
    return np.asarray(Image.fromarray(grain).resize((1920, 1080), Image.Resampling.BILINEAR))


def encode(pixels: Pixels, image_format: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format, **({} if image_format == "TIFF" else {"quality": 92}))
    return file.getvalue()


def image_decoders() -> str:
    pixels = frame(_SMALL)
    for image_format in IMAGE_FORMATS:
        _require_close(images.read_image(encode(pixels, image_format)), pixels, image_format)
    return f"{', '.join(IMAGE_FORMATS)} on the CPU"


def gpu_jpeg_decoder() -> str:
    with closing(cuda.Gpu()) as gpu, gpu.checked():
        try:
            gpu_jpeg.open_decoder(gpu)  # which compares it with the CPU
        except UnavailableError as error:
            raise UnavailableError(f"The CPU decodes, as {error}. {cuda.INSTALL}") from error
    return "nvImageCodec; gives the CPU's pixels"


def video_decoder(codec: str) -> str:
    import av

    from uavdet.media.demux import hardware_decoder
    from uavdet.media.video import read_frames

    encoder, suffix = VIDEO_CODECS[codec]
    if encoder not in av.codecs_available:
        raise UnavailableError(f"Not tried: this FFmpeg has no {encoder} to make a clip. PyAV's wheels have one.")
    pixels, count = frame(_SMALL), 3
    with TemporaryDirectory() as folder:
        clip = Path(folder, f"clip.{suffix}")
        with av.open(clip, "w") as container:
            options = {"crf": "12", "preset": "ultrafast"}
            if encoder == "libx265":
                options["x265-params"] = "log-level=none"
            stream: Any = container.add_stream(encoder, 25, options, width=640, height=360)
            for picture in [*(av.VideoFrame.from_ndarray(pixels) for _ in range(count)), None]:
                container.mux(stream.encode(picture))
        decoded = np.stack([item.pixels for item in read_frames(clip)])
    _require_close(decoded, np.stack([pixels] * count), codec)
    if hardware_decoder():
        return f"PyAV {av.__version__}, with a hardware decoder"
    return f"PyAV {av.__version__}, on the CPU: no hardware decoder opens (it takes PyAV 18 or later, not on Arm)"


@dataclass(frozen=True)
class BackendCheck:
    """The model and picture that every backend is given."""

    model: str
    size: int | tuple[int, int] | None
    precision: str
    class_names: Sequence[str]
    image: bytes | None  # None for a made-up frame

    def run(self, backend: str) -> str:
        source = ModelSource(self.model, self.class_names)
        used, result = self._compare(source, backend, self.precision)
        if (
            used == "int8"
            and self.precision == "auto"
            and source.stored_precision == "fp32"
            and not source.files.engine
        ):
            self._compare(source, backend, "fp32")  # int8's wide limits would pass a small fault
        return result

    def _made_up_image(self, source: ModelSource) -> bytes:
        """Drawn at the network's size: a model finds nothing in enlarged blocks, which leaves noise to compare."""
        seen = source.manifest.framing(self.size).place(_FULL_HD, max_scale=1).resized
        return encode(frame(_FULL_HD, max(seen, _SMALL)), "JPEG")

    def _compare(self, source: ModelSource, backend: str, precision: str) -> tuple[str, str]:
        """The precision that the backend took, and how near it came."""
        image = self.image or self._made_up_image(source)
        pixels = images.read_image(image)
        settings: dict[str, Any] = {"size": self.size, "class_names": self.class_names}
        with Detector(self.model, backend=backend, precision=precision, **settings) as detector:
            found = {
                "pixels": detector(pixels, **_OPTIONS),
                "file": detector(image, **_OPTIONS),
            }
            job = detector.prepare(pixels, Options(**_OPTIONS))
        where = f"{detector.precision} on {detector.device}"
        if source.files.engine:  # it was verified against its record as it opened
            return detector.precision, f"{where}; gives what its ONNX graph gave"
        reference = _finish_on_cpu(job, pixels, _reference(source, detector.precision))
        if not len(reference):
            raise InferenceError("The model finds nothing to compare. Give --image a photo of its objects.")
        if not all(map(len, found.values())):
            raise InferenceError(f"{where}; it finds nothing, where the CPU does. {_FIX}")
        gaps = {given: detection_gap(ours, reference, _COMPARED) for given, ours in found.items()}
        # Resizing rounds a grey level either way, which counts for as much as FP16 does. Decoders differ by more.
        limits = {"pixels": TOLERANCES["int8" if detector.precision == "int8" else "fp16"], "file": TOLERANCES["int8"]}
        for given, gap in gaps.items():
            if gap.exceeds(limits[given]):
                raise InferenceError(f"{where}; from the {given}, it is off the CPU by {gap}. {_FIX}")
        return detector.precision, f"{where}; within {gaps['pixels']} of the CPU"


def _reference(source: ModelSource, precision: str) -> HostNetwork:
    """On a made-up frame even sound int8 strays from FP32. NumPy rounds as int8 does, without its kernels."""
    if precision == "int8" and source.files.int8_plan:
        return NumpyNetwork(source.graph("int8"))
    return reference_network(source.graph(source.stored_precision))


def _finish_on_cpu(job: Job, pixels: Pixels, network: HostNetwork) -> Detections:
    """The reference, on the backend's own canvas: an engine's may have more padding, which moves the scores."""
    pipeline = CpuPipeline(network)
    job.picture = pipeline.load(pixels, job.views)
    job.record(*pipeline.run([job.upcoming(0)]))
    return job.result()


def _require_close(found: Pixels, expected: Pixels, name: str) -> None:
    if found.shape != expected.shape:
        raise InferenceError(f"{name} decodes to {found.shape}, not {expected.shape}. Install uavdet afresh.")
    gap = float(np.abs(found.astype(np.int16) - expected).mean())
    if gap > _CODEC_LOSS:
        raise InferenceError(f"{name} decodes {gap:.1f} grey levels off, on average. Install uavdet afresh.")
