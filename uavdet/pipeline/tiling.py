"""Cuts a large image into overlapping tiles, and joins what was found in them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from uavdet.errors import LimitError
from uavdet.geometry import Framing, Region, Size, iou
from uavdet.options import Tile
from uavdet.pipeline.nms import Found

MAX_TILES = 512
OVERLAP = 1 / 8  # of a tile's side, at the least
ALIGNMENT = 8  # of tiles, so that a JPEG can be decoded at a fraction of its size
EDGE = 1 / 200  # of a tile's side: a box that comes this near a seam may be cut by it
SAME_CLASS_IOU, OTHER_CLASS_IOU = 0.5, 0.7  # above these, two passes saw one object

Boxes = NDArray[np.float32]


def plan(image: Size, tile: Tile, framing: Framing) -> list[Region]:
    """The regions to look at: the whole image, then its tiles if it gets any."""
    whole = Region(0, 0, *image)
    canvas = max(framing.fixed, key=lambda size: (size.area, size.width), default=framing.limit)
    side = _auto_side(image, canvas) if tile == "auto" else tile
    if side == "off" or side is None:
        return [whole]
    width, height = _tile_size(image, side, canvas)
    lefts, tops = _origins(image.width, width), _origins(image.height, height)
    count = len(lefts) * len(tops)
    if count > MAX_TILES:
        if tile == "auto":
            return plan(image, _coarser(image, side, canvas), framing)
        raise LimitError(f"tile={tile} cuts {image} pixels into {count} tiles, past the limit of {MAX_TILES}")
    return [whole] + [Region(left, top, width, height) for top in tops for left in lefts if count > 1]


def _auto_side(image: Size, canvas: Size) -> int | None:
    """Video frames up to 1080p go whole at the default size. Larger images are seen at half scale or better."""
    long_side = max(canvas)
    if max(image) <= 3.2 * long_side and image.area <= 6 * long_side**2:
        return None
    return min(max(max(image) // 3 // (2 * ALIGNMENT) * (2 * ALIGNMENT), long_side), 2 * long_side)


def _coarser(image: Size, side: int, canvas: Size) -> int:
    while math.prod(map(_count, image, _tile_size(image, side, canvas))) > MAX_TILES:
        side += side // 4
    return side


def _tile_size(image: Size, side: int, canvas: Size) -> Size:
    """The canvas's shape, so that none of it is wasted on padding."""
    return Size(*(min(max(side * part // max(canvas), 1), extent) for part, extent in zip(canvas, image, strict=True)))


def _count(extent: int, side: int) -> int:
    return 1 + math.ceil((extent - side) / (side * (1 - OVERLAP)))


def _origins(extent: int, side: int) -> list[int]:
    """Evenly spread, with the last tile against the far edge."""
    gaps = _count(extent, side) - 1
    step = ALIGNMENT if side * OVERLAP > 2 * ALIGNMENT else 1
    return [(extent - side) * index // gaps // step * step for index in range(gaps)] + [extent - side]


def merge(regions: Sequence[Region], parts: Sequence[Found]) -> Found:
    """One box for each object, best first, from what was found in each region of `plan`, in the image's pixels."""
    if len(parts) == 1:
        return parts[0]
    areas = np.array([region.corners for region in regions], np.float32)
    interiors = _interiors(areas, max(regions[1].size) * EDGE)
    neighbours = _intersects(areas[:, None], areas) & ~np.eye(len(areas), dtype=bool)
    parts = [_large(parts[0], min(regions[1].size) * OVERLAP / 2)] + [
        _without_slivers(parts[tile], interiors[tile], interiors[1:][neighbours[tile, 1:]])
        for tile in range(1, len(parts))
    ]
    found = Found(
        np.concatenate([part.boxes for part in parts]),
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.class_ids for part in parts]),
        any(part.truncated for part in parts),
    )
    owner = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
    cut = ~_inside(found.boxes, interiors[owner])
    trust = np.where(cut, 2, owner == 0)  # a tile's whole box, then the whole image's, then a fragment
    kept = _join(found.boxes, np.lexsort((-found.scores, trust)), cut, _matches(parts, areas, neighbours))
    return found.take(kept[np.argsort(-found.scores[kept], kind="stable")])


def _interiors(areas: Boxes, margin: float) -> Boxes:
    """Each area less a margin at its seams. The image's own edges cut nothing that could be seen elsewhere."""
    return np.where(areas == areas[0], areas, areas + np.array([margin, margin, -margin, -margin], np.float32))


def _large(whole: Found, side: float) -> Found:
    """The whole-image pass is there for large objects: tiles see small ones better."""
    return whole.take((whole.boxes[:, 2:] - whole.boxes[:, :2]).max(1) >= side)


def _without_slivers(part: Found, interior: Boxes, others: Boxes) -> Found:
    """Leave a box at a seam to a neighbouring tile, if one sees past it on every side."""
    return part.take(_inside(part.boxes, interior) | ~_inside(part.boxes[:, None], others).any(1))


def _matches(parts: Sequence[Found], areas: Boxes, neighbours: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    """Pairs of rows that show one object: their boxes agree within the area that both passes saw."""
    starts = np.cumsum([0] + [len(part.scores) for part in parts])
    for a, b in np.argwhere(np.triu(neighbours)).tolist():
        shared = np.concatenate([np.maximum(areas[a, :2], areas[b, :2]), np.minimum(areas[a, 2:], areas[b, 2:])])
        rows_a, rows_b = (np.flatnonzero(_intersects(parts[index].boxes, shared)) for index in (a, b))
        if not (len(rows_a) and len(rows_b)):
            continue
        low, high = shared[[0, 1, 0, 1]], shared[[2, 3, 2, 3]]
        overlap = iou(parts[a].boxes[rows_a].clip(low, high), parts[b].boxes[rows_b].clip(low, high))
        same_class = parts[a].class_ids[rows_a, None] == parts[b].class_ids[rows_b]
        in_a, in_b = np.nonzero(overlap > np.where(same_class, SAME_CLASS_IOU, OTHER_CLASS_IOU))
        yield from zip((starts[a] + rows_a[in_a]).tolist(), (starts[b] + rows_b[in_b]).tolist(), strict=True)


def _join(
    boxes: Boxes, order: NDArray[np.intp], cut: NDArray[np.bool_], matches: Iterator[tuple[int, int]]
) -> NDArray[np.intp]:
    """The rows that stand for the rest. A fragment that is kept grows, in place, over the fragments that it meets."""
    twins = defaultdict(list)
    for a, b in matches:
        twins[a].append(b)
        twins[b].append(a)
    kept, settled = [], set()
    for row in order.tolist():
        if row in settled:
            continue
        kept.append(row)
        settled.add(row)
        pending = list(twins[row])
        while pending:
            twin = pending.pop()
            if twin not in settled and cut[row]:
                boxes[row, :2] = np.minimum(boxes[row, :2], boxes[twin, :2])
                boxes[row, 2:] = np.maximum(boxes[row, 2:], boxes[twin, 2:])
                pending += twins[twin]
            settled.add(twin)
    return np.array(kept, np.intp)


def _inside(boxes: Boxes, areas: Boxes) -> NDArray[np.bool_]:
    return np.asarray(((boxes[..., :2] >= areas[..., :2]) & (boxes[..., 2:] <= areas[..., 2:])).all(-1))


def _intersects(a: Boxes, b: Boxes) -> NDArray[np.bool_]:
    return np.asarray(((a[..., :2] < b[..., 2:]) & (b[..., :2] < a[..., 2:])).all(-1))
