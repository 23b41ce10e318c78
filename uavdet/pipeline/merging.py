"""Joins what was found in an image's tiles."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from uavdet.geometry import area, intersection, iou
from uavdet.options import MAX_DETECTIONS
from uavdet.pipeline.interface import View
from uavdet.pipeline.nms import Found, beaten_in_class
from uavdet.pipeline.tiling import OVERLAP

# These bound a merge's time and memory. The best boxes stay, and the result is marked as truncated.
MAX_PER_PASS = 4096
MAX_IN_ALL = 2 * MAX_DETECTIONS
EDGE = 1 / 200  # of a tile's side: a box that comes this near a seam may be cut by it
# Above these, two passes saw one object.
SAME_CLASS_IOU = 0.5
OTHER_CLASS_IOU = 0.7
CLOSE_UP_PIXELS = 112  # in a tile's input: of an object this long, a network also boxes pieces
VISIBLE_PIXELS = 10  # in the whole image's input
PIECE_INSIDE = 0.8  # of a piece's area
_BLOCK = 256  # boxes whose overlaps are computed at once

Boxes = NDArray[np.float32]


def merge(views: Sequence[View], parts: Sequence[Found]) -> Found:
    """One box for each object, best first, from what was found in each view of `plan`, in the image's pixels."""
    if len(parts) == 1:
        return parts[0]
    whole, *tiles = _within_budget(parts)
    tile_size = views[1].region.size
    areas = np.array([view.region.corners for view in views], np.float32)
    interiors = _interiors(areas, max(tile_size) * EDGE)
    neighbours = _intersects(areas[:, None], areas) & ~np.eye(len(areas), dtype=bool)
    close_ups = _large(whole, CLOSE_UP_PIXELS / views[1].scale).take(slice(_BLOCK))
    # The whole-image pass is there for large objects: tiles see small ones better.
    parts = [_large(whole, min(tile_size) * OVERLAP / 2)]
    for index, tile in enumerate(tiles, 1):
        tile = _without_slivers(tile, interiors[index], interiors[1:][neighbours[index, 1:]])
        parts.append(_without_pieces(tile, close_ups, whole, VISIBLE_PIXELS / views[0].scale))
    found = Found(
        np.concatenate([part.boxes for part in parts]),
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.class_ids for part in parts]),
        any(part.truncated for part in parts),
    )
    owner = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
    cut = ~_inside(found.boxes, interiors[owner])
    trust = np.where(cut, 2, owner == 0)  # a tile's whole box, then the whole image's, then a fragment
    kept = _join(found, np.lexsort((-found.scores, trust)), cut, _matches(parts, areas, neighbours))
    return found.take(kept[np.argsort(-found.scores[kept], kind="stable")])


def without_doubles(found: Found, tiles: Sequence[View], most_iou: float) -> Found:
    """NMS once more, as merging grows boxes and changes their classes. Tile by tile, since its time is quadratic."""
    beaten = np.zeros(len(found.scores), np.bool_)
    for tile in tiles:
        rows = _intersects(found.boxes, np.array(tile.region.corners, np.float32)) & ~beaten
        beaten[rows] = beaten_in_class(found.take(rows), most_iou)
    return found.take(~beaten)


def _within_budget(parts: Sequence[Found]) -> Sequence[Found]:
    counts = [len(part.scores) for part in parts]
    if sum(counts) <= MAX_IN_ALL:
        return parts
    best = np.argsort(-np.concatenate([part.scores for part in parts]), kind="stable")[:MAX_IN_ALL]
    shares = np.bincount(np.repeat(np.arange(len(parts)), counts)[best], minlength=len(parts))
    return [part.capped(share) for part, share in zip(parts, shares.tolist(), strict=True)]


def _interiors(areas: Boxes, margin: float) -> Boxes:
    """Each area less a margin at its seams. The image's own edges cut nothing that could be seen elsewhere."""
    return np.where(areas == areas[0], areas, areas + np.array([margin, margin, -margin, -margin], np.float32))


def _long_sides(boxes: Boxes) -> Boxes:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).max(1))


def _large(found: Found, side: float) -> Found:
    return found.take(_long_sides(found.boxes) >= side)


def _without_pieces(tile: Found, close_ups: Found, whole: Found, visible_side: float) -> Found:
    """Drop the wheels and windows of an object that tiles show too large.

    Such a box lies in a better one of the whole-image pass, which could have seen it as an object but did not.
    """
    if not len(close_ups.scores):
        return tile
    inside = intersection(tile.boxes, close_ups.boxes) > PIECE_INSIDE * area(tile.boxes)[:, None]
    piece = (inside & (tile.scores[:, None] < close_ups.scores)).any(1) & (_long_sides(tile.boxes) >= visible_side)
    suspects = np.flatnonzero(piece)
    piece[suspects[_same_object(tile.take(suspects), whole).any(1)]] = False
    return tile.take(~piece)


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
        in_a = parts[a].take(rows_a)._replace(boxes=parts[a].boxes[rows_a].clip(low, high))
        in_b = parts[b].take(rows_b)._replace(boxes=parts[b].boxes[rows_b].clip(low, high))
        pairs = _best_pairs(in_a, in_b)
        yield from zip((starts[a] + rows_a[pairs[0]]).tolist(), (starts[b] + rows_b[pairs[1]]).tolist(), strict=True)


def _best_pairs(a: Found, b: Found) -> NDArray[np.intp]:
    """2 x N rows of `a` and `b`: each box with the best-scored box of the other pass that shows its object."""
    same = _same_object(a, b)
    rows_a, rows_b = np.flatnonzero(same.any(1)), np.flatnonzero(same.any(0))
    return np.hstack([[rows_a, same[rows_a].argmax(1)], [same[:, rows_b].argmax(0), rows_b]])


def _same_object(a: Found, b: Found) -> NDArray[np.bool_]:
    same = np.zeros((len(a.scores), len(b.scores)), np.bool_)
    for start in range(0, len(same), _BLOCK):
        block = slice(start, start + _BLOCK)
        needed = np.where(a.class_ids[block, None] == b.class_ids, SAME_CLASS_IOU, OTHER_CLASS_IOU)
        same[block] = iou(a.boxes[block], b.boxes) > needed
    return same


def _join(
    found: Found, order: NDArray[np.intp], cut: NDArray[np.bool_], matches: Iterator[tuple[int, int]]
) -> NDArray[np.intp]:
    """The rows that stand for the rest. They are changed in place.

    A fragment grows over the fragments that it meets. Each row takes the best score among its partners, with that
    score's class, or a weak box from a tile would hide a confident one from another pass.
    """
    boxes, scores, class_ids, _ = found
    partners = defaultdict(list)
    for a, b in matches:
        partners[a].append(b)
        partners[b].append(a)
    kept, settled = [], set()
    for row in order.tolist():
        if row in settled:
            continue
        kept.append(row)
        settled.add(row)
        pending = list(partners[row])
        while pending:
            partner = pending.pop()
            if partner in settled:
                continue
            settled.add(partner)
            if scores[partner] > scores[row]:
                scores[row] = scores[partner]
                class_ids[row] = class_ids[partner]
            if cut[row]:
                boxes[row, :2] = np.minimum(boxes[row, :2], boxes[partner, :2])
                boxes[row, 2:] = np.maximum(boxes[row, 2:], boxes[partner, 2:])
                pending += partners[partner]
    return np.array(kept, np.intp)


def _inside(boxes: Boxes, areas: Boxes) -> NDArray[np.bool_]:
    return np.asarray(((boxes[..., :2] >= areas[..., :2]) & (boxes[..., 2:] <= areas[..., 2:])).all(-1))


def _intersects(a: Boxes, b: Boxes) -> NDArray[np.bool_]:
    return np.asarray(((a[..., :2] < b[..., 2:]) & (b[..., :2] < a[..., 2:])).all(-1))
