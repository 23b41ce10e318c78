"""The work on one photo, which is all that needs its pixels."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from uavdet.artifacts.versioned import Versioned
from uavdet.detector import Detector
from uavdet.errors import LimitError
from uavdet.media.images import Pixels, decode, read_bytes, read_header
from uavdet.media.pose import Pose, read_pose
from uavdet.options import Options
from uavdet.survey.alignment import Features, find_features
from uavdet.survey.classes import RARE_COLOUR, family
from uavdet.survey.colours import rare_patches

CROP_SIDE = 192
CROPS_A_STRIP = 16  # crops share files, since thousands of small ones are slow to write and copy
_CROP_CONTEXT = 3.0
_LEAST_CROP = 128
_REDUCED_SIDE = 2000
_JPEG_MAX_SIDE = 65_500
_SHARED_AREA = 0.5  # the boxes of cars parked side by side at an angle share less than this
_TWIN_AREA_RATIO = 4


@dataclass(frozen=True)
class Candidate:
    label: str
    score: float
    box: tuple[float, float, float, float]


class Photo(Versioned):
    """What is stored of a photo, so that a survey can resume."""

    width: int
    height: int
    pose: Pose | None
    candidates: list[Candidate]
    warnings: list[str]


@dataclass(frozen=True)
class Examined:
    photo: Photo
    features: Features
    pictures: list[bytes]  # JPEG: the whole photo and then strips of crops, or none if it has no candidate


def examine(detector: Detector, path: Path, options: Options, colours: bool) -> Examined:
    data = read_bytes(path)
    header = read_header(data)
    if max(header.size) > _JPEG_MAX_SIDE:
        raise LimitError(f"a survey's photos are at most {_JPEG_MAX_SIDE} pixels on a side")
    pixels = decode(data, header)
    found = detector(pixels, options)
    candidates = _without_twins(_candidates(found.labels, found.scores, found.boxes))
    reduced = _reduced(pixels)
    if colours:
        boxes, scores = rare_patches(reduced)
        patches = _candidates([RARE_COLOUR] * len(scores), scores, boxes * (header.width / reduced.shape[1]))
        confident = [one for one in candidates if one.score >= detector.manifest.conf]
        candidates += [patch for patch in patches if not _repeats(patch, confident)]
    too_many = "it has more candidates than --max-detections" if found.truncated else None
    photo = Photo(
        width=header.width,
        height=header.height,
        pose=read_pose(data, header),
        candidates=candidates,
        warnings=list(filter(None, [too_many, detector.scale_warning(found)])),
    )
    return Examined(photo, find_features(reduced, header.width), _pictures(pixels, candidates))


def strips(count: int) -> range:
    """The first candidate of each strip of crops."""
    return range(0, count, CROPS_A_STRIP)


def _candidates(labels: list[str], scores: NDArray[np.float32], boxes: NDArray[np.float32]) -> list[Candidate]:
    rows = zip(labels, scores.tolist(), boxes.astype(np.float64).round(1).tolist(), strict=True)
    return [Candidate(label, round(score, 4), tuple(box)) for label, score, box in rows]


def _without_twins(candidates: list[Candidate]) -> list[Candidate]:
    """At a low threshold, an object often has weaker boxes on its parts, or on it and its shadow."""
    kept: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        better = kept.setdefault(family(candidate.label), [])
        if not _repeats(candidate, better):
            better.append(candidate)
    return [candidate for group in kept.values() for candidate in group]


def _repeats(candidate: Candidate, others: list[Candidate]) -> bool:
    x1, y1, x2, y2 = candidate.box
    area = (x2 - x1) * (y2 - y1)
    for left, top, right, bottom in (other.box for other in others):
        if left < x2 and right > x1 and top < y2 and bottom > y1:
            shared = (min(x2, right) - max(x1, left)) * (min(y2, bottom) - max(y1, top))
            other_area = (right - left) * (bottom - top)
            if area <= _TWIN_AREA_RATIO * other_area and shared >= _SHARED_AREA * min(area, other_area):
                return True
    return False


def _reduced(pixels: Pixels) -> Pixels:
    factor = min(round(max(pixels.shape) / _REDUCED_SIDE), *pixels.shape[:2])
    if factor < 2:
        return pixels
    return np.asarray(cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA), np.uint8)


def _pictures(pixels: Pixels, candidates: list[Candidate]) -> list[bytes]:
    if not candidates:
        return []
    groups = (candidates[start : start + CROPS_A_STRIP] for start in strips(len(candidates)))
    rows = (np.hstack([_crop(pixels, candidate) for candidate in group]) for group in groups)
    return [_jpeg(pixels), *map(_jpeg, rows)]


def _jpeg(pixels: Pixels) -> bytes:
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality=85, colorsubsampling="420"))


def _crop(pixels: Pixels, candidate: Candidate) -> Pixels:
    """A square about the candidate, with its box drawn a little outside it."""
    x1, y1, x2, y2 = candidate.box
    side = round(min(max(_CROP_CONTEXT * max(x2 - x1, y2 - y1), _LEAST_CROP), 1.2 * max(pixels.shape)))
    left, top = round((x1 + x2 - side) / 2), round((y1 + y2 - side) / 2)
    inside = pixels[max(top, 0) : top + side, max(left, 0) : left + side]
    scale = CROP_SIDE / side
    if scale < 0.5:  # the warp below does not average
        inside = np.asarray(cv2.blur(inside, (round(1 / scale),) * 2), np.uint8)
    matrix = np.array([[scale, 0, max(-left, 0) * scale], [0, scale, max(-top, 0) * scale]])
    crop = np.asarray(cv2.warpAffine(inside, matrix, (CROP_SIDE, CROP_SIDE)), np.uint8)
    corners = (np.reshape(candidate.box, (2, 2)) - (left, top)) * scale + [[-6], [6]]
    start, end = corners.round().astype(int).tolist()
    cv2.rectangle(crop, start, end, (255, 230, 0))
    return crop
