"""A count's text files: counts.csv, tracks.csv, and the tracks in MOT format."""

import csv
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from uavdet.detections import NO_TRACK, Detections
from uavdet.files import atomic_path
from uavdet.names import spreadsheet_text
from uavdet.tracking.counter import Row, Track


def write_counts(path: Path, rows: Iterable[Row]) -> None:
    header = ("kind", "name", "direction", "class", "start_s", "end_s", "count", "in_view")
    _write_csv(path, header, rows)


def write_tracks(path: Path, tracks: dict[int, Track]) -> None:
    rows = ((track_id, track.label, track.first_s, track.last_s) for track_id, track in sorted(tracks.items()))
    _write_csv(path, ("track_id", "class", "first_s", "last_s"), rows)


def mot_lines(found: Detections) -> Iterator[str]:
    """MOTChallenge's rows, which count frames from 1: frame, id, left, top, width, height, score, and three unused."""
    if found.track_ids is None or found.frame is None:
        raise ValueError("MOT rows need the tracked frames of a video")
    objects = zip(found.track_ids.tolist(), found.boxes.tolist(), found.scores.tolist(), strict=True)
    for track_id, (left, top, right, bottom), score in objects:
        if track_id != NO_TRACK:
            box = f"{left:.1f},{top:.1f},{right - left:.1f},{bottom - top:.1f}"
            yield f"{found.frame + 1},{track_id},{box},{score:.3f},-1,-1,-1\n"


def write_mot(path: Path, lines: Iterable[str], ids: Collection[int]) -> None:
    with atomic_path(path) as scratch, scratch.open("w") as file:
        file.writelines(line for line in lines if int(line.split(",", 2)[1]) in ids)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Excel needs the byte-order mark to read UTF-8.
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(_field, row) for row in rows)


def _field(value: object) -> object:
    if isinstance(value, str):
        return spreadsheet_text(value)
    return f"{round(value, 3):.10g}" if isinstance(value, float) else value
