"""Draws a result on its picture: boxes, the labels that fit, and a legend with counts."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from uavdet.media.images import Pixels

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Linux, Windows and macOS fonts, by file name. Pillow's own font, the last resort, has little beyond ASCII.
_FONTS = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "wqy-zenhei.ttc", "arial.ttf", "msyh.ttc", "Arial Unicode.ttf")
# Bright enough for text on a dark shade, and unlike each other.
_COLOURS = ("gold", "darkorange", "aquamarine", "deepskyblue", "lime", "tomato", "plum", "wheat", "white", "magenta")
_SHADE = (0, 0, 0, 120)  # behind text. It is see-through, as objects that the model missed may lie under a label


def annotate(pixels: Pixels, result: Mapping[str, Any]) -> Pixels:
    """A copy of the upright RGB `pixels` with `result` on it: `Detections.to_dict()`, or the server's reply."""
    canvas = pixels.copy()
    long_side = max(canvas.shape[:2])
    thickness = max(1, round(long_side / 900))
    text_size = max(11, round(long_side / 130))
    outset = thickness // 2 + (thickness > 1)  # a thick line would cover a small object
    found = [(item, [round(edge) for edge in item["box"]]) for item in result["detections"]]
    for item, (x1, y1, x2, y2) in reversed(found):  # the best on top
        corners = (x1 - outset, y1 - outset), (x2 + outset, y2 + outset)
        cv2.rectangle(canvas, *corners, colour_of(item["class_id"]), thickness)
    # In a crowd, labels would hide the objects. Each goes only where it covers no box and no other label.
    taken = np.zeros(canvas.shape[:2], bool)
    for _, (x1, y1, x2, y2) in found:
        taken[y1:y2, x1:x2] = True
    _draw_legend(canvas, taken, result, text_size)
    for item, (x1, y1, _, y2) in found:
        figure = f"{item['score']:.2f}" if item.get("track_id") is None else f"#{item['track_id']}"
        tag = _tag(item["label"], item["class_id"], figure, text_size)
        height, width = tag.shape[:2]
        left = max(0, min(x1, canvas.shape[1] - width))
        for top in (y1 - height, y2):
            if 0 <= top <= len(canvas) - height and not taken[top : top + height, left : left + width].any():
                _paste(canvas, taken, tag, left, top)
                break
    return canvas


def put_caption(canvas: Pixels, name: str, figure: str, left: int, top: int) -> None:
    """Writes white text on `canvas`, as near to the given place as it fits."""
    tag = _tag(name, _COLOURS.index("white"), figure, max(13, round(max(canvas.shape[:2]) / 80)))
    left = max(0, min(left, canvas.shape[1] - tag.shape[1]))
    top = max(0, min(top, len(canvas) - len(tag)))
    _paste(canvas, np.zeros(canvas.shape[:2], bool), tag, left, top)


def colour_of(class_id: int) -> tuple[int, ...]:
    return ImageColor.getrgb(_COLOURS[class_id % len(_COLOURS)])


def _draw_legend(canvas: Pixels, taken: NDArray[np.bool_], result: Mapping[str, Any], size: int) -> None:
    """In the corner where it hides the least."""
    counts = Counter((item["class_id"], item["label"]) for item in result["detections"])
    tags = [_tag(name, class_id, f"({count})", size) for (class_id, name), count in counts.most_common()]
    height, width = sum(map(len, tags)), max((tag.shape[1] for tag in tags), default=0)
    corners = product((0, max(0, len(canvas) - height)), (0, max(0, canvas.shape[1] - width)))
    top, left = min(corners, key=lambda corner: taken[corner[0] :, corner[1] :][:height, :width].sum())
    for tag in tags:
        _paste(canvas, taken, tag, left and max(0, canvas.shape[1] - tag.shape[1]), top)
        top += len(tag)


def _paste(canvas: Pixels, taken: NDArray[np.bool_], tag: NDArray[np.uint8], left: int, top: int) -> None:
    area = np.s_[top : top + tag.shape[0], left : left + tag.shape[1]]
    height, width = taken[area].shape
    colour, opacity = tag[:height, :width, :3], tag[:height, :width, 3:] / np.float32(255)
    canvas[area] = np.rint(opacity * colour + (1 - opacity) * canvas[area])
    taken[area] = True


@lru_cache(maxsize=4096)
def _tag(name: str, class_id: int, figure: str, size: int) -> NDArray[np.uint8]:
    """H x W x 4: RGB and opacity."""
    name = " ".join(name.split())
    if not (name.isprintable() and _font(name, size)):
        name = f"class {class_id}"  # better than a row of empty squares
    text = f"{name} {figure}"
    font = _font(name, size) or ImageFont.load_default(size)
    margin = size // 4
    tag = Image.new("RGBA", (round(font.getlength(text)) + 2 * margin, size + margin), _SHADE)
    ImageDraw.Draw(tag).text((margin, tag.height / 2), text, colour_of(class_id), font, anchor="lm")
    return np.asarray(tag)


@lru_cache(maxsize=256)
def _font(text: str, size: int) -> Font | None:
    """The first font that has every character of `text`."""
    for name in (*_FONTS, None):
        with suppress(OSError):
            font = ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
            missing = bytes(font.getmask("\uffff"))
            if all(bytes(font.getmask(character)) != missing for character in text.replace(" ", "")):
                return font
    return None
