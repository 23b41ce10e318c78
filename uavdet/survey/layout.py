"""How a survey's photos lie to each other, and what that shows of their poses."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import starmap
from typing import Any

import numpy as np
from tqdm import tqdm

from uavdet.media.pose import Matrix
from uavdet.survey.alignment import Alignment, Features, align, transfer
from uavdet.survey.ground import camera_place, moved, offset_between
from uavdet.survey.placed import PlacedPhoto

Pairs = dict[tuple[int, int], Matrix | None]  # photos that may overlap, and the first's homography to the second

_NEIGHBOURS = 12  # photos that each is compared with; more distant ones join through these
_CACHED_PHOTOS = 512
_EARTH_RADIUS_M = 6_371_000
_LEAST_BASELINE_M = 8.0  # over less, GPS does not give a direction
_HEADING_FAULT_DEG = 20.0
_AGREEMENT = 0.25  # between two neighbours' corrections, in radians and in the logarithm of the height
_EAST_NORTH = np.array([1, 1j])  # points on the ground are complex here, so that a product turns and scales them


def lay_out(
    photos: Sequence[PlacedPhoto],
    features: Callable[[str], Features],
    call_each: Callable[..., Iterator[Any]] = starmap,
) -> tuple[list[PlacedPhoto], Pairs]:
    """The photos with their poses checked, and their pairs.

    `features` gives a photo's by its key. `call_each` does what `starmap` does, perhaps on other machines.
    """
    features = lru_cache(_CACHED_PHOTOS)(features)
    pairs = _neighbours(photos)
    aligned: dict[int, dict[int, Alignment]] = defaultdict(dict)
    arguments = ((features(photos[i].key), features(photos[j].key), photos[j].side) for i, j in pairs)
    progress = tqdm(pairs, "Aligning", unit="pair", leave=False, disable=None)
    for (i, j), alignment in zip(progress, call_each(align, arguments), strict=True):
        if alignment:
            aligned[i][j], aligned[j][i] = alignment, alignment.inverse()
    checked = [
        _checked(photo, [(photos[j], alignment) for j, alignment in aligned[i].items()])
        for i, photo in enumerate(photos)
    ]
    for i, j in pairs:
        if j in aligned[i] and _contradicts_poses(checked[i], checked[j], aligned[i][j]):
            del aligned[i][j], aligned[j][i]
    return checked, {(i, j): _homography(aligned, i, j) for i, j in pairs}


def baseline(first: PlacedPhoto, second: PlacedPhoto) -> Matrix | None:
    """Metres east and north from one camera to the other, if the pixels of both can be placed."""
    if not (first.pose and second.pose) or first.obstacle or second.obstacle:
        return None
    return offset_between(camera_place(first.pose), camera_place(second.pose))


def _neighbours(photos: Sequence[PlacedPhoto]) -> list[tuple[int, int]]:
    """Pairs that look at nearby ground, and photos taken one after the other."""
    pairs = {(index, index + 1) for index in range(len(photos) - 1)}
    circles = np.array([_circle(photo) for photo in photos]).reshape(-1, 4)
    centres, radii = circles[:, :3], circles[:, 3]
    for index in np.flatnonzero(np.isfinite(radii)).tolist():
        distances = np.linalg.norm(centres - centres[index], axis=1)
        reach = radii + radii[index]
        if index + 1 < len(photos) and distances[index + 1] > reach[index + 1]:
            pairs.remove((index, index + 1))
        near = np.flatnonzero(distances <= reach)
        nearest = near[np.argsort(distances[near], kind="stable")[: _NEIGHBOURS + 1]].tolist()
        pairs.update((min(index, other), max(index, other)) for other in nearest if other != index)
    return sorted(pairs)


def _circle(photo: PlacedPhoto) -> list[float]:
    """The middle of what a photo shows, in metres from the Earth's centre, and its radius."""
    if photo.pose is None:
        return [np.nan] * 4
    place, radius = camera_place(photo.pose), photo.ground.reach(photo.pose)
    if photo.outline is not None:
        middle = photo.outline.mean(axis=0)
        place, radius = moved(place, middle), np.linalg.norm(photo.outline - middle, axis=1).max()
    latitude, longitude = np.radians(place)
    direction = np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)
    return [*np.multiply(direction, _EARTH_RADIUS_M), radius]


def _checked(photo: PlacedPhoto, aligned: list[tuple[PlacedPhoto, Alignment]]) -> PlacedPhoto:
    """Corrects a heading that is far out, as some are by 180 degrees, and allows for ground at another height."""
    votes = np.array([vote for other, alignment in aligned if (vote := _correction(photo, other, alignment))])
    if len(votes) < 2 or photo.pose is None:
        return photo
    agree = abs(np.log(votes[:, None] / votes)) <= _AGREEMENT
    agreed = votes[agree[agree.sum(axis=1).argmax()]]
    if 2 * len(agreed) <= len(votes):
        return photo
    record, ground = photo.record, photo.ground
    if abs(turn := -np.angle(agreed.mean(), deg=True)) > _HEADING_FAULT_DEG:
        warnings = [*record.warnings, "its heading did not fit the photos around it, and was corrected"]
        record = record.model_copy(update={"pose": photo.pose.turned(float(turn)), "warnings": warnings})
    height = ground.height(photo.pose) or 0
    if (departure := height * abs(abs(agreed.mean()) - 1)) > ground.height_error(height):
        ground = replace(ground, error_m=1.2 * departure)
    return PlacedPhoto(photo.name, photo.key, record, ground)


def _correction(photo: PlacedPhoto, other: PlacedPhoto, alignment: Alignment) -> complex | None:
    """The ground that two photos share shows where one camera was from the other. GPS's answer, divided by that."""
    by_gps = baseline(photo, other)
    if by_gps is None or np.linalg.norm(by_gps) < _LEAST_BASELINE_M:
        return None
    ours = photo.project(alignment.shared).offsets @ _EAST_NORTH
    theirs = other.project(transfer(alignment.homography, alignment.shared)).offsets @ _EAST_NORTH
    if not np.isfinite(ours + theirs).all():
        return None
    terms = np.column_stack([theirs, np.ones(len(theirs))])
    _, by_texture = np.linalg.lstsq(terms, ours, rcond=None)[0]
    return complex(by_gps @ _EAST_NORTH / by_texture) if abs(by_texture) > 1 else None


def _contradicts_poses(first: PlacedPhoto, second: PlacedPhoto, alignment: Alignment) -> bool:
    """Rows of panels or crops can align in the wrong place."""
    if (between := baseline(first, second)) is None:
        return False
    ours, theirs = first.project(alignment.shared), second.project(transfer(alignment.homography, alignment.shared))
    gaps = np.linalg.norm(theirs.offsets + between - ours.offsets, axis=1)
    return bool((gaps > 2 * (ours.errors + theirs.errors)).all())


def _homography(aligned: dict[int, dict[int, Alignment]], first: int, second: int) -> Matrix | None:
    """Photos that share too little to align may both be aligned with a third."""
    if second in aligned[first]:
        return aligned[first][second].homography
    routes = [(step, aligned[third][second]) for third, step in aligned[first].items() if second in aligned[third]]
    if not routes:
        return None
    there, onward = max(routes, key=lambda route: min(step.inliers for step in route))
    return onward.homography @ there.homography
