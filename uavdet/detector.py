"""Image in, detections out. Every interface goes through here."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from uavdet.artifacts.catalog import DEFAULT_MODEL
from uavdet.backends.select import open_backend
from uavdet.detections import Detections
from uavdet.errors import ImageError, LimitError, OptionError, UavdetError
from uavdet.frames import FrameStep
from uavdet.geometry import Size
from uavdet.media import images
from uavdet.media.video import read_frames
from uavdet.options import Options
from uavdet.pipeline import tiling
from uavdet.pipeline.interface import Encoded, Pass, View
from uavdet.pipeline.job import Job
from uavdet.pipeline.nms import Selection
from uavdet_engines.cores import usable_cores

if TYPE_CHECKING:
    from uavdet.media.decoder import Frame

_SCALE_TOLERANCE = 0.9

Image = str | Path | bytes | NDArray[Any]  # a file, its contents, or H x W x 3 RGB


class Detector:
    """Finds objects in images. Threads may share one.

    `model` is a bundled name or a file. `size` is the long side of the network's input, or its width and height.
    `backend` and `precision` default to the fastest at hand; the attributes of those names tell which that was.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        *,
        size: int | tuple[int, int] | None = None,
        backend: str = "auto",
        precision: str = "auto",
    ) -> None:
        opened = open_backend(model, size, backend, precision)
        self._pipeline = opened.pipeline
        self.manifest, self.framing, self.batch = opened.manifest, opened.framing, opened.pipeline.batch
        self.backend, self.precision, self.device = opened.name, opened.precision, opened.device

    def __call__(self, image: Image, options: Options | None = None, **keywords: Any) -> Detections:
        """The objects in one image. The keywords are the fields of `Options`, and override `options`."""
        job = self.prepare(image, _merged(options, keywords))
        while job.remaining:
            self.advance([job])
        return job.result()

    def stream(
        self, sources: Iterable[Image], options: Options | None = None, **keywords: Any
    ) -> Iterator[Detections | UavdetError]:
        """A result for each image in order, or the error that it met. Decodes ahead, and batches on a GPU."""
        options = self.resolve(_merged(options, keywords))
        sources = iter(sources)
        ahead: deque[Future[Job]] = deque()
        failure: UavdetError | None = None
        with ThreadPoolExecutor(min(self.batch, usable_cores()), "uavdet-decode") as decoders:
            while True:
                try:
                    for image in islice(sources, 2 * self.batch - len(ahead)):
                        ahead.append(decoders.submit(self.prepare, image, options))
                except UavdetError as error:  # a video that breaks off still gets its earlier frames answered
                    failure = error
                if not ahead:
                    break
                yield self._finish(ahead.popleft(), ahead)
        if failure:
            raise failure

    def _finish(self, first: Future[Job], others: Iterable[Future[Job]]) -> Detections | UavdetError:
        try:
            job = first.result()
        except (ImageError, LimitError) as error:
            return error
        while job.remaining:
            self.advance([job, *(other.result() for other in others if other.done() and not other.exception())])
        return job.result()

    def video(
        self, path: str | Path, options: Options | None = None, **keywords: Any
    ) -> Iterator[tuple[Frame, Detections]]:
        """Each frame of a video file, with its objects. A damaged file gives what it can, then an ImageError."""
        step = FrameStep(self.resolve(_merged(options, keywords)))
        waiting: deque[Frame] = deque()

        def pictures() -> Iterator[images.Pixels]:
            for frame in read_frames(path):
                waiting.append(frame)
                yield frame.pixels

        for found in self.stream(pictures(), step.options):
            if isinstance(found, UavdetError):
                raise found
            frame = waiting.popleft()
            yield frame, step.finish(found, frame.pixels, frame.index, frame.time_s)

    def resolve(self, options: Options) -> Options:
        """`options` with the model's own threshold filled in. Refuses options that do not fit the model."""
        return options.updated(conf=self._selection(options).conf)

    def scale_warning(self, found: Detections) -> str | None:
        """A message, if the image was shrunk beyond what the model was trained for."""
        least = self.manifest.min_scale
        if least is None or found.scale >= least * _SCALE_TOLERANCE:
            return None
        return (
            f"{found.width}x{found.height} pictures are seen at {found.scale:.0%} of their size, and "
            f"{self.manifest.name} needs {least:.0%}: small objects will be missed. Use tile=auto, or a larger size"
        )

    def prepare(self, image: Image, options: Options) -> Job:
        """Decode an image and plan its passes, without waiting for the network."""
        began = time.perf_counter()
        selection = self._selection(options)
        source: Encoded | images.Pixels
        if isinstance(image, str | Path | bytes | bytearray | memoryview):
            data = images.read_bytes(image)
            source = Encoded(data, images.read_header(data))
            size = source.header.size
        else:
            source = images.as_pixels(np.asarray(image))
            size = Size(source.shape[1], source.shape[0])
        regions = tiling.plan(size, options.tile, self.framing)
        views = [View(region, self.framing.place(region.size)) for region in regions]
        picture = self._pipeline.load(source, views)
        decode_s = time.perf_counter() - began
        return Job(picture, views, selection, options.max_detections, self.manifest.classes, decode_s)

    def advance(self, jobs: Sequence[Job]) -> None:
        """Run one batch of passes, dealt in turn from `jobs`. The first unfinished job always gets one."""
        began = time.perf_counter()
        dealt = list(islice(_deal(jobs), self.batch))
        if not dealt:
            return
        del dealt[1 << len(dealt).bit_length() - 1 :]  # a power of two: a GPU keeps a graph for each batch size
        for (job, _), found in zip(dealt, self._pipeline.run([row for _, row in dealt]), strict=True):
            job.record(found)
        for job in {job for job, _ in dealt}:
            job.detect_s += time.perf_counter() - began

    def _selection(self, options: Options) -> Selection:
        names = self.manifest.classes
        wanted = np.full(len(names), options.classes is None)
        for name in options.classes or ():
            if name in names:
                wanted[names.index(name)] = True
            elif name in (ids := [str(class_id) for class_id in range(len(names))]):
                wanted[ids.index(name)] = True
            else:
                raise OptionError(f"{self.manifest.name} has no class {name!r}. It has: {', '.join(names)}")
        return Selection(self.manifest.conf if options.conf is None else options.conf, options.iou, wanted)

    def close(self) -> None:
        """Free the GPU now. Otherwise that happens with the detector's end, or the program's."""
        self._pipeline.close()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _merged(options: Options | None, keywords: dict[str, Any]) -> Options:
    return Options(**keywords) if options is None else options.updated(**keywords)


def _deal(jobs: Sequence[Job]) -> Iterator[tuple[Job, Pass]]:
    """Passes that share the first one's canvas, one from each job in turn."""
    turns = deque((job, 0) for job in jobs)
    canvas = None
    while turns:
        job, ahead = turns.popleft()
        if ahead < job.remaining:
            row = job.upcoming(ahead)
            canvas = canvas or row.view.placement.canvas
            if row.view.placement.canvas == canvas:
                yield job, row
                turns.append((job, ahead + 1))
