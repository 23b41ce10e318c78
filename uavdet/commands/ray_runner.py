"""`uavdet detect --ray`: all sources go through one stream on a cluster."""

from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from uavdet.detections import Detections
from uavdet.detector import Detector
from uavdet.errors import ImageError, LimitError, SeveralPicturesError, UavdetError
from uavdet.media.images import Pixels
from uavdet.media.listing import Source
from uavdet.media.video import read_frames
from uavdet.options import Options
from uavdet.survey import cluster


@dataclass
class _Clip:
    frames: list[Detections]
    fault: UavdetError | None = None  # which ended it early


_Result = Detections | _Clip | UavdetError


class RayRunner:
    """Must be asked for the sources in the order in which they were given."""

    def __init__(self, results: Iterable[tuple[Path, _Result]]) -> None:
        self._results = iter(results)
        self._pages: _Clip | None = None  # of an image file that turned out to hold several pictures

    def images(self, paths: Sequence[Path], options: Options) -> Iterator[Detections | UavdetError]:
        for path in paths:
            result = self._next(path)
            if isinstance(result, _Clip):
                self._pages = result
                result = SeveralPicturesError()
            yield result
            self._pages = None

    def video(self, path: Path, options: Options, *, with_pixels: bool) -> Iterator[tuple[Detections, Pixels | None]]:
        clip = self._pages or self._next(path)
        if isinstance(clip, UavdetError):
            raise clip
        assert isinstance(clip, _Clip)
        if with_pixels:  # decoded here too, as only boxes come back
            yield from ((found, frame.pixels) for found, frame in zip(clip.frames, read_frames(path), strict=False))
        else:
            yield from ((found, None) for found in clip.frames)
        if clip.fault:
            raise clip.fault

    def _next(self, path: Path) -> _Result:
        """Passes over any video that was refused before its result was asked for."""
        return next(result for source, result in self._results if source == path)


@contextmanager
def open_ray_runner(args: Namespace, options: Options, sources: list[Source]) -> Iterator[RayRunner]:
    paths = [source.path for source in sources]
    work = partial(_detect, options=options, track=args.track)
    with cluster.connect(args.ray), closing(cluster.on_cluster(cluster.Model.from_flags(args), work, paths)) as results:
        yield RayRunner(zip(paths, results, strict=True))


def _detect(detector: Detector, path: Path, options: Options, track: bool) -> Detections | _Clip:
    if not Source(path, path).is_video:
        with suppress(SeveralPicturesError):
            return detector(path, options)
    clip = _Clip([])
    try:
        for _, found in detector.video(path, options, track=track):
            clip.frames.append(found)
    except (ImageError, LimitError) as error:
        clip.fault = error
    return clip
