"""Draws a count's lines, zones and paths."""

from collections import Counter
from collections.abc import Mapping

import cv2
import numpy as np

from uavdet.draw import colour_of, put_caption
from uavdet.media.images import Pixels
from uavdet.tracking.camera import Matrix, Points, project
from uavdet.tracking.counter import TrackCounter
from uavdet.tracking.gates import MAX_COORDINATE


def draw_gates(canvas: Pixels, counter: TrackCounter, class_ids: Mapping[str, int], to_frame: Matrix | None) -> None:
    """Each gate with its counts so far, of the classes in `class_ids`."""
    if to_frame is None:
        if counter.gates:
            put_caption(canvas, "View lost:", "lines and zones are not counted", canvas.shape[1] // 3, 0)
        return
    numbers = Counter(
        (event.gate, event.direction) for event in counter.events if counter.tracks[event.track_id].label in class_ids
    )
    for gate in counter.gates:
        points = project(to_frame, gate.points)
        _polyline(canvas, points, (0, 0, 0), 4, closed=True)
        _polyline(canvas, points, (255, 255, 255), 2, closed=True)
        figures = ", ".join(f"{numbers[gate, direction]} {direction}".strip() for direction in gate.directions)
        left, top = points[0].clip(0, MAX_COORDINATE).astype(int).tolist()
        put_caption(canvas, f"{gate.name}:", figures, left, top)


def paths_picture(first_frame: Pixels, counter: TrackCounter, class_ids: Mapping[str, int]) -> Pixels:
    canvas = cv2.convertScaleAbs(first_frame, alpha=0.7).astype(np.uint8)
    for track in counter.tracks.values():
        if track.label in class_ids and track.path:
            path, colour = np.array(track.path), colour_of(class_ids[track.label])
            _polyline(canvas, path, colour, 1)
            _polyline(canvas, path[[-1, -1]], colour, 6)  # a dot at the end shows the direction
    draw_gates(canvas, counter, class_ids, np.eye(3))
    return canvas


def _polyline(canvas: Pixels, points: Points, colour: tuple[int, ...], width: int, *, closed: bool = False) -> None:
    thickness = width * max(1, round(max(canvas.shape[:2]) / 1400))
    corners = points.clip(-MAX_COORDINATE, MAX_COORDINATE).round().astype(np.int32)
    cv2.polylines(canvas, [corners], closed, colour, thickness, cv2.LINE_AA)
