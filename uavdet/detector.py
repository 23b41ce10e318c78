"""Image in, detections out. Every interface goes through here."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from uavdet import inputs
from uavdet.artifacts.catalog import DEFAULT_MODEL
from uavdet.backends.select import open_backend
from uavdet.detections import Detections
from uavdet.errors import UavdetError
from uavdet.frames import FrameStep
from uavdet.geometry import Size
from uavdet.inputs import Image
from uavdet.media.images import Pixels, read_header
from uavdet.media.video import read_frames
from uavdet.names import class_mask
from uavdet.options import Options
from uavdet.pipeline import tiling
from uavdet.pipeline.interface import Encoded, Pass
from uavdet.pipeline.job import Job
from uavdet.pipeline.nms import Selection
from uavdet.pipeline.stream import run_in_order

if TYPE_CHECKING:
    from uavdet.media.decoder import Frame


class Detector:
    """Finds objects in images. Threads may share one.

    `model` is a bundled name or a file. `size` is the long side of the network's input, or its width and height.
    `backend` and `precision` default to the fastest at hand; the attributes of those names tell which that was.
    `class_names` are for another tool's ONNX file that has none.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        *,
        size: int | tuple[int, int] | None = None,
        backend: str = "auto",
        precision: str = "auto",
        class_names: Sequence[str] = (),
    ) -> None:
        if isinstance(class_names, str):
            class_names = [name.strip() for name in class_names.split(",")]
        opened = open_backend(model, size, backend, precision, class_names)
        self._pipeline = opened.pipeline
        self.manifest = opened.manifest
        self.framing = opened.framing
        self.batch = opened.pipeline.batch
        self.workers = opened.pipeline.workers
        self.backend = opened.name
        self.precision = opened.precision
        self.device = opened.device

    def __call__(
        self, image: Image, options: Options | None = None, *, bgr: bool = False, **keywords: Any
    ) -> Detections:
        """The objects in one image. The keywords are the fields of `Options`, and override `options`.

        An array is RGB, or OpenCV's BGR with `bgr=True`.
        """
        job = self.prepare(image, _merged(options, keywords), bgr=bgr)
        while job.remaining:
            self.advance([job])
        return job.result()

    def stream(
        self, images: Iterable[Image], options: Options | None = None, *, bgr: bool = False, **keywords: Any
    ) -> Iterator[Detections | UavdetError]:
        """A result for each image in order, or the error that it met. Decodes ahead, and runs several at once."""
        return self._stream(inputs.snapshots(images), self.resolve(_merged(options, keywords)), bgr=bgr)

    def video(
        self, path: str | Path, options: Options | None = None, *, track: bool = False, **keywords: Any
    ) -> Iterator[tuple[Frame, Detections]]:
        """Each frame of a video file, with its objects. A damaged file gives what it can, then an ImageError."""
        step = FrameStep(self.resolve(_merged(options, keywords)), track=track)
        return self.run_frames(read_frames(path), step)

    def run_frames(self, frames: Iterable[Frame], step: FrameStep) -> Iterator[tuple[Frame, Detections]]:
        """Take every frame through the network and `step`."""
        waiting: deque[Frame] = deque()

        def pictures() -> Iterator[Pixels]:
            for frame in frames:
                waiting.append(frame)
                yield frame.pixels

        for found in self._stream(pictures(), step.options):
            if isinstance(found, UavdetError):
                raise found
            frame = waiting.popleft()
            yield frame, step.finish(found, frame.pixels, frame.index, frame.time_s, damaged=frame.damaged)

    def _stream(
        self, images: Iterator[Image], options: Options, *, bgr: bool = False
    ) -> Iterator[Detections | UavdetError]:
        prepare = partial(self.prepare, options=options, bgr=bgr)
        return run_in_order(images, prepare, self.advance, self.batch, self.workers)

    def resolve(self, options: Options) -> Options:
        """`options` with the model's own threshold filled in. Refuses options that do not fit the model."""
        class_mask(self.manifest.classes, options.classes)
        return options.updated(conf=self._conf(options))

    def scale_warning(self, found: Detections) -> str | None:
        """A message, if the image was shrunk beyond what the model was trained for."""
        least = self.manifest.min_scale
        if not tiling.too_small(found.scale, least):
            return None
        return (
            f"{found.width}x{found.height} pictures are seen at {found.scale:.0%} of their size, and "
            f"{self.manifest.name} needs {least:.0%}: small objects will be missed. Use tile=auto, or a larger size"
        )

    def prepare(self, image: Image, options: Options, *, bgr: bool = False) -> Job:
        """Decode an image and plan its passes, without waiting for the network."""
        began = time.perf_counter()
        selection = Selection(self._conf(options), options.iou)
        wanted = np.array(class_mask(self.manifest.classes, options.classes))
        loaded = inputs.load(image, bgr=bgr)
        source = Encoded(loaded, read_header(loaded)) if isinstance(loaded, bytes) else loaded
        size = source.header.size if isinstance(source, Encoded) else Size(source.shape[1], source.shape[0])
        views = tiling.plan(size, options.tile, self.framing, self.manifest.min_scale)
        picture = self._pipeline.load(source, views)
        decode_s = time.perf_counter() - began
        return Job(picture, views, selection, wanted, options.max_detections, self.manifest.classes, decode_s)

    def advance(self, jobs: Sequence[Job], most: int | None = None) -> None:
        """Run a batch of passes, or `most`, taken in turn from `jobs`. The first unfinished job always gets one."""
        began = time.perf_counter()
        passes = list(islice(_round_robin(jobs), most or self.batch))
        if not passes:
            return
        passes = passes[: _power_of_two_within(len(passes))]  # a GPU keeps a graph for each batch size
        for (job, _), found in zip(passes, self._pipeline.run([row for _, row in passes]), strict=True):
            job.record(found)
        for job in {job for job, _ in passes}:
            job.detect_s += time.perf_counter() - began

    def _conf(self, options: Options) -> float:
        return self.manifest.conf if options.conf is None else options.conf

    def close(self) -> None:
        """Free the GPU now. Otherwise that happens with the detector's end, or the program's."""
        self._pipeline.close()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _merged(options: Options | None, keywords: dict[str, Any]) -> Options:
    return Options(**keywords) if options is None else options.updated(**keywords)


def _power_of_two_within(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def _round_robin(jobs: Sequence[Job]) -> Iterator[tuple[Job, Pass]]:
    """Passes that share the first one's canvas, one from each job in turn."""
    queue = deque((job, 0) for job in jobs)
    canvas = None
    while queue:
        job, ahead = queue.popleft()
        if ahead < job.remaining:
            row = job.upcoming(ahead)
            canvas = canvas or row.view.placement.canvas
            if row.view.placement.canvas == canvas:
                yield job, row
                queue.append((job, ahead + 1))
