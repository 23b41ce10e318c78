"""Draws the crops that `mosaic` planned, on the training device, with fixed shapes."""

import torch
from torch import Tensor

from uavdet.geometry import PAD_VALUE
from uavdet.training import augment_cpu


def draw(
    pixels: Tensor, centres: Tensor, cells: Tensor, blend: Tensor, palettes: Tensor, crop: int
) -> tuple[Tensor, Tensor]:
    """Images, N x 3 x crop x crop from 0 to 1, and N x crop x crop flags that are true in ignored regions."""
    draw_on_device = draw_crops if pixels.is_cuda else augment_cpu.draw_crops
    images, ignored = draw_on_device(pixels, centres, cells, palettes, crop)
    if count := len(blend):
        mixed = images[:count].lerp(images[-count:], blend[:, None, None, None])
        either = ignored[:count] | (ignored[-count:] & (blend > 0)[:, None, None])
        images, ignored = torch.cat([mixed, images[count:-count]]), torch.cat([either, ignored[count:-count]])
    return images.contiguous(memory_format=torch.channels_last), ignored


def draw_crops(pixels: Tensor, centres: Tensor, cells: Tensor, palettes: Tensor, crop: int) -> tuple[Tensor, Tensor]:
    across = torch.arange(crop, device=pixels.device) + 0.5
    down = across[:, None]
    right, below = across >= centres[:, 0, None, None], down >= centres[:, 1, None, None]
    slot, transposed, width, height, scale_x, scale_y, shift_x, shift_y, saturation, offset, *gains = (
        torch.where(below, torch.where(right, value[3], value[2]), torch.where(right, value[1], value[0]))
        for value in cells.permute(2, 1, 0)[..., None, None]
    )
    x, y = (across - shift_x) / scale_x, (down - shift_y) / scale_y
    inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)
    channels, ignored = _sample(pixels, slot, transposed > 0, width, height, x - 0.5, y - 0.5)
    grey = (channels[0] + channels[1] + channels[2]) / 3
    planes = [
        (grey.lerp(channel, saturation) * gain / 255 + offset).clamp(0, 1)
        for channel, gain in zip(channels, gains, strict=True)
    ]
    colours = _paint(planes[1], palettes) if len(palettes) else torch.stack(planes, -1)
    return torch.where(inside[..., None], colours, PAD_VALUE / 255).permute(0, 3, 1, 2), ignored & inside


def _paint(grey: Tensor, palettes: Tensor) -> Tensor:
    """N x H x W values from 0 to 1, each crop in its own palette."""
    crops = torch.arange(len(grey), device=grey.device)[:, None, None]
    return palettes[crops, (grey * (palettes.shape[1] - 1)).round().long()]


def _sample(
    pixels: Tensor, slot: Tensor, transposed: Tensor, width: Tensor, height: Tensor, x: Tensor, y: Tensor
) -> tuple[list[Tensor], Tensor]:
    """Bilinear red, green and blue, and the ignored flag. `grid_sample` would need a float copy of every source."""
    left, top = x.floor(), y.floor()
    first = slot.long() * pixels.shape[1]
    step_x = torch.where(transposed, height, 1).long()
    step_y = torch.where(transposed, 1, width).long()
    columns = [(left + i).clamp(min=0).minimum(width - 1).long() * step_x for i in range(2)]
    rows = [first + (top + i).clamp(min=0).minimum(height - 1).long() * step_y for i in range(2)]
    taps = [pixels.flatten()[row + column] for row in rows for column in columns]
    along_x, along_y = x - left, y - top

    def channel(shift: int) -> Tensor:
        a, b, c, d = (((tap >> shift) & 255).float() for tap in taps)
        return a.lerp(b, along_x).lerp(c.lerp(d, along_x), along_y)

    return [channel(shift) for shift in (0, 8, 16)], taps[0] >> 24 > 0
