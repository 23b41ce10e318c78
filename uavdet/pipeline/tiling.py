"""Decides whether an image is seen whole, and else cuts it into overlapping tiles."""

import math

from uavdet.errors import LimitError
from uavdet.geometry import Framing, Region, Size
from uavdet.options import Tile
from uavdet.pipeline.interface import View

MAX_TILES = 512
OVERLAP = 1 / 8  # of a tile's side, at the least
ALIGNMENT = 8  # of tiles, so that a JPEG can be decoded at a fraction of its size
TOLERANCE = 0.95  # tiles would double the time, for a scale that is hardly larger
SHRINK = 2 / 3  # a model's `min_scale`, against the scale at which it saw a typical training image
AMPLE_SCALE = 0.5  # for images of many megapixels, whose objects have more pixels too


def plan(image: Size, tile: Tile, framing: Framing, min_scale: float | None) -> list[View]:
    """The views to take: the whole image, then its tiles if it gets any. `min_scale` is the manifest's."""
    whole = View(Region(0, 0, *image), framing.place(image))
    if tile == "off":
        return [whole]
    if tile == "auto":
        if min_scale is None or not too_small(whole.scale, min_scale):
            return [whole]
        return [whole, *_tiles_at_scale(image, _tile_scale(whole.scale, min_scale), framing)]
    size = _largest_tile(image, tile, framing)
    count = _count(image, size)
    if count > MAX_TILES:
        raise LimitError(f"tile={tile} cuts {image} pixels into {count} tiles, past the limit of {MAX_TILES}")
    return [whole, *_tiles(image, size, framing, math.inf)]


def too_small(scale: float, min_scale: float | None) -> bool:
    return min_scale is not None and scale < TOLERANCE * min_scale


def _tile_scale(whole_scale: float, min_scale: float) -> float:
    """Starts at `min_scale`, so that results do not jump where tiling sets in. A small one grows with the image."""
    ceiling = min(min_scale / SHRINK, AMPLE_SCALE)
    return max(min_scale, min(min_scale * min_scale / whole_scale, ceiling))


def _tiles_at_scale(image: Size, scale: float, framing: Framing) -> list[View]:
    """The fewest tiles that fit the network's input at `scale`, each no larger than their overlap needs."""
    side = max(_canvas(framing))
    while _count(image, largest := _largest_tile(image, round(side / scale), framing)) > MAX_TILES:
        scale *= 0.8
    step = framing.multiple / scale  # so that no padding is needed
    sides = []
    for extent, most in zip(image, largest, strict=True):
        count = _count_along(extent, most)
        needed = extent / (count - (count - 1) * OVERLAP)
        sides.append(min(math.ceil(math.ceil(needed / step) * step), most))
    return _tiles(image, Size(*sides), framing, scale)


def _tiles(image: Size, size: Size, framing: Framing, max_scale: float) -> list[View]:
    if size == image:
        return []
    placement = framing.place(size, max_scale)
    lefts, tops = _origins(image.width, size.width), _origins(image.height, size.height)
    return [View(Region(left, top, *size), placement) for top in tops for left in lefts]


def _canvas(framing: Framing) -> Size:
    """The largest area that one pass can show, in the network's pixels."""
    largest = max(framing.fixed, key=lambda size: (size.area, size.width), default=framing.limit)
    return Size(*map(min, largest, framing.limit))


def _largest_tile(image: Size, side: int, framing: Framing) -> Size:
    """It has the canvas's shape, so that none of that is wasted on padding."""
    canvas = _canvas(framing)
    return Size(*(min(max(side * part // max(canvas), 1), extent) for part, extent in zip(canvas, image, strict=True)))


def _count(image: Size, tile: Size) -> int:
    return math.prod(map(_count_along, image, tile))


def _count_along(extent: int, side: int) -> int:
    return 1 + math.ceil((extent - side) / (side * (1 - OVERLAP)))


def _origins(extent: int, side: int) -> list[int]:
    """Evenly spread, with the last tile against the far edge."""
    gaps = _count_along(extent, side) - 1
    step = ALIGNMENT if side * OVERLAP > 2 * ALIGNMENT else 1
    return [(extent - side) * index // gaps // step * step for index in range(gaps)] + [extent - side]
