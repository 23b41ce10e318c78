"""`uavdet detect`: finds objects in images, folders and videos, here or on a server."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import orjson
from tqdm import tqdm

from uavdet.cli import (
    add_model_arguments,
    add_option_arguments,
    add_ray_argument,
    exit_on_sigterm,
    open_detector,
    options_from,
)
from uavdet.commands.runners import LocalRunner, RemoteRunner, Runner
from uavdet.detections import NO_TRACK, Detections
from uavdet.draw import annotate
from uavdet.errors import ImageError, LimitError, OptionError, OutputError, SeveralPicturesError, UavdetError
from uavdet.media import video
from uavdet.media.images import read_image
from uavdet.media.listing import Source, list_sources
from uavdet.media.writers import output_path, video_writer, write_picture
from uavdet.options import Options

_MODEL_FLAGS = ("model", "size", "backend", "precision", "class_names")
_DEFAULT_RATE = 25


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", type=Path, metavar="SOURCE", help="an image, a video or a folder")
    add_model_arguments(parser)
    add_option_arguments(parser)
    parser.add_argument("--track", action="store_true", help="give each object of a video an id")
    parser.add_argument("--json", action="store_true", help="print a JSON object a line, for each image or frame")
    parser.add_argument("--out", type=Path, metavar="DIR", help="save annotated copies; no file is ever replaced")
    parser.add_argument("--server", metavar="URL", help="let this uavdet-server detect (key: $UAVDET_API_KEY)")
    add_ray_argument(parser)
    parser.set_defaults(model_defaults={name: parser.get_default(name) for name in _MODEL_FLAGS})


def run(args: Namespace) -> int:
    options = options_from(args)
    listing = list_sources(args.sources, args.out)
    report = _Report(as_json=args.json)
    for path, cause in listing.faults:
        report.fault(path, cause)
    if listing.skipped:
        report.note(f"Skipped files of other kinds: {_counted(listing.skipped)}")
    if not listing.sources:
        return 1
    if args.track and not all(source.is_video for source in listing.sources):
        report.note("--track gives ids within a video: the objects in single images get none")
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    with (
        exit_on_sigterm(),
        _open_runner(args, options, listing.sources, report) as runner,
        _progress(len(listing.sources), "file") as progress,
    ):
        for _ in _Task(runner, options, args.out, report).work_through(listing.sources):
            progress.update()
    if report.faulty and len(listing.sources) > 1:
        report.note(f"error: {len(report.faulty)} of {len(listing.sources) + len(listing.faults)} sources had faults")
    return int(bool(report.faulty))


@contextmanager
def _open_runner(args: Namespace, options: Options, sources: list[Source], report: _Report) -> Iterator[Runner]:
    if args.server and args.ray:
        raise OptionError("give --server or --ray, not both")
    if args.server:
        for name, default in args.model_defaults.items():
            if getattr(args, name) != default:
                raise OptionError(f"--{name.replace('_', '-')} has no effect with --server: give it to uavdet-server")
        yield RemoteRunner(args.server, track=args.track)
        return
    with open_detector(args) as detector:
        detector.resolve(options)
        if args.ray:
            from uavdet.commands.ray_runner import open_ray_runner

            with open_ray_runner(args, options, sources) as runner:
                yield runner
            return
        report.note(f"{detector.manifest.name}: {detector.backend}, {detector.precision}, {detector.device}")
        yield LocalRunner(detector, track=args.track)


@dataclass(frozen=True)
class _Task:
    runner: Runner
    options: Options
    out: Path | None
    report: _Report

    def work_through(self, sources: list[Source]) -> Iterator[Source]:
        """Gives each source when it is done. Images that follow each other share a stream, to overlap decoding."""
        for is_video, group in groupby(sources, lambda source: source.is_video):
            yield from (self._videos if is_video else self._images)(list(group))

    def _images(self, sources: list[Source]) -> Iterator[Source]:
        results = self.runner.images([source.path for source in sources], self.options)
        for source, result in zip(sources, results, strict=True):
            if isinstance(result, SeveralPicturesError):
                yield from self._videos([source])
                continue
            with self.report.catching(source.path):
                if isinstance(result, UavdetError):
                    raise result
                self.report.result(source.path, result, self._annotate_image(source, result))
            yield source

    def _annotate_image(self, source: Source, result: Detections) -> Path | None:
        if self.out:
            with self.report.catching(source.path):
                target = output_path(source, self.out, is_video=False)
                write_picture(target, annotate(read_image(source.path), result.to_dict()))
                return target
        return None

    def _videos(self, sources: list[Source]) -> Iterator[Source]:
        for source in sources:
            # In this order, a video that breaks off keeps its annotated frames.
            with self.report.catching(source.path), ExitStack() as stack, self.report.catching(source.path):
                self._video(source, stack)
            yield source

    def _video(self, source: Source, stack: ExitStack) -> None:
        info = video.read_info(source.path)
        target = output_path(source, self.out, is_video=True) if self.out else None
        writer = target and stack.enter_context(video_writer(target, info.rate or _DEFAULT_RATE))
        progress = stack.enter_context(_progress(info.frames, "frame"))
        for result, pixels in self.runner.video(source.path, self.options, with_pixels=self.out is not None):
            if writer and not writer.error and pixels is not None:
                writer.write(annotate(pixels, result.to_dict()), result.time_s or 0)
            self.report.result(source.path, result, None if writer and writer.error else target)
            progress.update()


def _progress(total: int | None, unit: str) -> tqdm[None]:
    return tqdm(total=total, unit=unit, leave=False, disable=True if total == 1 else None)


class _Report:
    """Results on stdout, and all else on stderr, clear of the progress bars."""

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json
        self.faulty: set[Path] = set()

    def result(self, path: Path, found: Detections, annotated: Path | None) -> None:
        line = (_as_json if self._as_json else _as_text)(path, found, annotated)
        with tqdm.external_write_mode() if sys.stdout.isatty() else nullcontext():
            print(line, flush=True)

    def fault(self, path: Path, cause: object) -> None:
        self.faulty.add(path)
        self.note(f"error: {path}: {cause}")

    @contextmanager
    def catching(self, path: Path) -> Iterator[None]:
        """Report a fault of this file, so that the others are still done."""
        try:
            yield
        except (ImageError, LimitError, OutputError) as error:
            self.fault(path, error)

    def note(self, text: str) -> None:
        tqdm.write(text, sys.stderr)


def _as_json(path: Path, found: Detections, annotated: Path | None) -> str:
    result = {"source": _text(path)} | found.to_dict()
    if annotated:
        result["annotated"] = _text(annotated)
    return orjson.dumps(result).decode()


def _as_text(path: Path, found: Detections, annotated: Path | None) -> str:
    place = str(path) if found.frame is None else f"{path} frame {found.frame} ({found.time_s:.2f} s)"
    line = f"{place}: {_counted(found.labels) or 'nothing found'}"
    if found.track_ids is not None and (ids := sorted(set(found.track_ids.tolist()) - {NO_TRACK})):
        line += f" (ids {' '.join(map(str, ids))})"
    if found.truncated:
        line += ", and more past --max-detections"
    if found.damaged:
        line += ", in a damaged picture"
    return f"{line} -> {annotated}" if annotated else line


def _counted(names: Iterable[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())


def _text(path: Path) -> str:
    return str(path).encode(errors="backslashreplace").decode()
