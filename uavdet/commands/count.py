"""`uavdet count`: each object of a video counted once, in all, at lines and in zones."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from tqdm import tqdm

from uavdet.cli import add_model_arguments, add_option_arguments, exit_on_sigterm, open_detector, options_from
from uavdet.detections import Detections
from uavdet.draw import annotate
from uavdet.errors import ImageError, OptionError
from uavdet.media.images import Pixels
from uavdet.media.video import read_info
from uavdet.media.writers import video_writer, write_picture
from uavdet.names import class_mask
from uavdet.tracking import tables
from uavdet.tracking.counter import TrackCounter
from uavdet.tracking.drawing import draw_gates, paths_picture
from uavdet.tracking.gates import Line, Zone
from uavdet.tracking.tracker import MAX_GAP_S

_VIDEO = "annotated.mp4"
_DEFAULT_RATE = 25
_WELL_IN_VIEW = 0.9
_MAX_LOSSES_TOLD = 5


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("video", type=Path, metavar="VIDEO")
    add("--out", type=Path, required=True, metavar="DIR", help="for counts.csv, the tracks, a video and a picture")
    add(
        "--line",
        action="append",
        default=[],
        metavar="NAME=X1,Y1,X2,Y2",
        help="count crossings; in pixels of the first frame",
    )
    add(
        "--zone",
        action="append",
        default=[],
        metavar="NAME=X1,Y1,...",
        help="count the objects that enter this polygon",
    )
    add("--every", type=float, metavar="SECONDS", help="the length of an interval (default: the whole video)")
    add("--no-video", action="store_true", help=f"write no {_VIDEO}, which is faster")
    add_model_arguments(parser)
    add_option_arguments(parser)


def run(args: Namespace) -> int:
    options = options_from(args)
    counter = TrackCounter([*map(Line.parse, args.line), *map(Zone.parse, args.zone)], args.every)
    info = read_info(args.video)
    if args.video.resolve() == (args.out / _VIDEO).resolve():
        raise OptionError(f"{args.video} would be replaced by its annotated copy: give another --out")
    args.out.mkdir(parents=True, exist_ok=True)
    fault = None
    with exit_on_sigterm(), open_detector(args) as detector, TemporaryFile("w+", dir=args.out) as mot_lines:
        count = _Count(counter, detector.manifest.classes, options.classes, mot_lines)
        # Classes are chosen at the end, when each track's is settled.
        frames = detector.video(args.video, options, classes=None, track=True)
        with video_writer(args.out / _VIDEO, info.rate or _DEFAULT_RATE) as writer:
            try:
                for frame, found in tqdm(frames, total=info.frames, unit="frame", leave=False, disable=None):
                    count.add(found, frame.pixels)
                    if not (args.no_video or writer.error):
                        writer.write(count.annotated(found, frame.pixels), frame.time_s)
            except ImageError as error:  # the frames before it are still counted
                fault = error
            if count.frames == 1:  # no track is ever confirmed in one frame
                cause = fault or "counting needs a video, and this is one picture: use `uavdet detect`"
                raise ImageError(f"{args.video}: {cause}")
            if count.gaps and count.gaps == count.frames - 1:
                raise ImageError(f"{args.video}: its frames are over {MAX_GAP_S:g} s apart, too far to follow objects")
            count.save(args.out)
    if args.no_video and (args.out / _VIDEO).exists():
        print(f"warning: {args.out / _VIDEO} is from an earlier run", file=sys.stderr)
    if fault:
        raise ImageError(f"{args.video}: {fault}") from fault
    return 0


class _Count:
    """One video's counts and files."""

    def __init__(
        self, counter: TrackCounter, classes: tuple[str, ...], asked: tuple[str, ...] | None, mot_lines: IO[str]
    ) -> None:
        self._counter = counter
        self._wanted = np.array(class_mask(classes, asked))
        self._class_ids = {name: class_id for class_id, name in enumerate(classes) if self._wanted[class_id]}
        self._mot_lines = mot_lines
        self._first_frame: Pixels | None = None
        self._truncated = False
        self._time_s: float | None = None
        self.frames = 0
        self.gaps = 0  # between frames, at which every track ends

    def add(self, found: Detections, pixels: Pixels) -> None:
        if not self._counter.ground.has_had_texture:  # a clip may fade in
            self._first_frame = pixels
        self._counter.update(found, pixels)
        self._mot_lines.writelines(tables.mot_lines(found))
        self._truncated |= found.truncated
        self.frames += 1
        if self._time_s is not None and found.time_s is not None:
            self.gaps += found.time_s - self._time_s > MAX_GAP_S
        self._time_s = found.time_s

    def annotated(self, found: Detections, pixels: Pixels) -> Pixels:
        canvas = annotate(pixels, found[self._wanted[found.class_ids]].to_dict())
        draw_gates(canvas, self._counter, self._class_ids, self._counter.to_frame)
        return canvas

    def save(self, out: Path) -> None:
        if self._first_frame is None:
            return
        counter = self._counter
        tracks = {track_id: track for track_id, track in counter.tracks.items() if track.label in self._class_ids}
        tables.write_counts(out / "counts.csv", counter.rows(self._class_ids))
        tables.write_tracks(out / "tracks.csv", tracks)
        self._mot_lines.seek(0)
        tables.write_mot(out / "tracks.txt", self._mot_lines, tracks)
        write_picture(out / "paths.jpg", paths_picture(self._first_frame, counter, self._class_ids))
        print(*self._summary(), sep="\n")
        for warning in self._warnings():
            print(f"warning: {warning}", file=sys.stderr)
        print(f"Saved in {out}", file=sys.stderr)

    def _summary(self) -> Iterator[str]:
        for place, rows in groupby(self._counter.rows(self._class_ids, whole=True), lambda row: row[:3]):
            numbers = sorted(((row.number, row.label) for row in rows if row.number), reverse=True)
            listed = ", ".join(f"{number} {label}" for number, label in numbers)
            yield f"{' '.join(filter(None, place))}: {listed or 'none'}"

    def _warnings(self) -> Iterator[str]:
        counter = self._counter
        if self._truncated:
            yield "some frames had more objects than --max-detections"
        if self.gaps:
            yield f"the video has gaps of over {MAX_GAP_S:g} s ({self.gaps}): objects are counted anew after each"
        if counter.gates and not counter.ground.has_had_texture:
            yield "the ground has too little texture to follow, so the camera was taken to stand still"
        if counter.lost:
            spans = ", ".join(f"{start:.1f} to {end:.1f} s" for start, end in counter.lost[:_MAX_LOSSES_TOLD])
            more = ", and more" if len(counter.lost) > _MAX_LOSSES_TOLD else ""
            yield f"the view was lost from {spans}{more}: lines and zones count nothing then, and totals may be high"
        shares = {(row.kind, row.name): row.in_view for row in counter.rows([""], whole=True) if row.name}
        for (kind, name), share in shares.items():
            if share < _WELL_IN_VIEW:
                yield f"the {kind} {name} was in view for only {share:.0%} of the video"
