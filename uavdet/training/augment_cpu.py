"""Draws crops on a CPU with OpenCV, which takes a twentieth of the time of `augment`'s tensor arithmetic there."""

import math

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uavdet.geometry import PAD_VALUE

Bytes = NDArray[np.uint8]


def draw_crops(pixels: Tensor, centres: Tensor, cells: Tensor, palettes: Tensor, crop: int) -> tuple[Tensor, Tensor]:
    """As `augment.draw_crops`, up to a grey level."""
    images = np.full((len(cells), crop, crop, 3), PAD_VALUE, np.uint8)
    ignored = np.zeros((len(cells), crop, crop), bool)
    tables = (palettes * 255).round().byte().numpy()
    for index, (x, y) in enumerate(centres.int().tolist()):
        corners = [(0, 0, x, y), (x, 0, crop, y), (0, y, x, crop), (x, y, crop, crop)]
        for cell, (left, top, right, bottom) in zip(cells[index].tolist(), corners, strict=True):
            _, _, width, height, scale_x, scale_y, shift_x, shift_y, *colour = cell
            columns = _covered(left, right, shift_x, scale_x * width)
            rows = _covered(top, bottom, shift_y, scale_y * height)
            if columns.start >= columns.stop or rows.start >= rows.stop:
                continue
            warped = _warp(pixels, cell, columns, rows)
            ignored[index, rows, columns] = warped[..., 3]
            images[index, rows, columns] = _recolour(warped, colour, tables[index] if len(tables) else None)
    return torch.from_numpy(images).float().div_(255).permute(0, 3, 1, 2), torch.from_numpy(ignored)


def _covered(first: int, end: int, shift: float, span: float) -> slice:
    """The pixels of a cell whose centres lie on the image."""
    low, high = sorted((shift, shift + span))
    return slice(max(first, math.ceil(low - 0.5)), min(end, math.floor(high + 0.5)))


def _warp(pixels: Tensor, cell: list[float], columns: slice, rows: slice) -> Bytes:
    slot, transposed, width, height = map(int, cell[:4])
    scale_x, scale_y, shift_x, shift_y = cell[4:8]
    to_x = [1 / scale_x, 0, (columns.start + 0.5 - shift_x) / scale_x - 0.5]
    to_y = [0, 1 / scale_y, (rows.start + 0.5 - shift_y) / scale_y - 0.5]
    source = pixels[slot, : width * height].numpy().view(np.uint8).reshape(width if transposed else height, -1, 4)
    move = np.array([to_y, to_x] if transposed else [to_x, to_y])
    size = (columns.stop - columns.start, rows.stop - rows.start)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(source, move, size, flags=flags, borderMode=cv2.BORDER_REPLICATE), np.uint8)


def _recolour(warped: Bytes, colour: list[float], palette: Bytes | None) -> Bytes:
    saturation, offset, *gains = colour
    mixing = np.array(gains)[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
    rgb = cv2.transform(cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB), np.column_stack([mixing, np.full(3, 255 * offset)]))
    colours = np.asarray(rgb, np.uint8)
    return colours if palette is None else palette.take(colours[..., 1], 0)
