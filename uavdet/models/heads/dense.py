"""The C2f-FA paper's anchor-free head (section 2.4): one output row for each cell of each level.

Each side of a box is a distribution over 0 to 15 strides from the cell's centre. The paper's parameter counts include
those 16 bin values as frozen weights; here they are constants.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uavdet.models.layers import Conv, cell_centres, to_rows

BINS = 16


def _tower(inputs: int, width: int, bias: Tensor) -> nn.Sequential:
    last = nn.Conv2d(width, len(bias), 1)
    last.bias = nn.Parameter(bias.clone())
    return nn.Sequential(Conv(inputs, width, 3), Conv(width, width, 3), last)


class DenseHead(nn.Module):
    bins = BINS

    def __init__(self, widths: Sequence[int], strides: Sequence[int], classes: int) -> None:
        super().__init__()
        self.strides = tuple(strides)
        small_boxes = -0.5 * torch.arange(BINS).repeat(4)
        rare_objects = torch.full((classes,), -7.0)
        box_width, class_width = max(4 * BINS, widths[0] // 4), max(widths[0], min(classes, 100))
        self.box = nn.ModuleList(_tower(width, box_width, small_boxes) for width in widths)
        self.cls = nn.ModuleList(_tower(width, class_width, rare_objects) for width in widths)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Side logits N x A x 64 (left, top, right, bottom) and class logits N x A x classes."""

        def rows(towers: nn.ModuleList) -> Tensor:
            return torch.cat([to_rows(tower(x)) for tower, x in zip(towers, maps, strict=True)], 1)

        return rows(self.box), rows(self.cls)

    def anchor_points(self, height: int, width: int, device: torch.device | str | None = None) -> Tensor:
        """A x 3: the x, y and stride of every row, in input pixels."""
        centres = [cell_centres(height, width, stride, device) for stride in self.strides]
        levels = zip(centres, self.strides, strict=True)
        return torch.cat([torch.cat([xy, torch.full_like(xy[:, :1], stride)], 1) for xy, stride in levels])

    def decode(self, rows: Tensor, height: int, width: int) -> Tensor:
        """Side logits to float32 x1, y1, x2, y2 in input pixels."""
        return boxes_from_sides(rows, self.anchor_points(height, width, rows.device))


def boxes_from_sides(sides: Tensor, points: Tensor) -> Tensor:
    """... x 64 side logits and their ... x 3 anchor points to ... x 4 boxes."""
    bins = torch.arange(BINS, device=sides.device)
    odds = sides.float().reshape(*sides.shape[:-1], 4, BINS).softmax(-1)
    reach = (odds * bins).sum(-1) * points[..., 2:]
    return torch.cat([points[..., :2] - reach[..., :2], points[..., :2] + reach[..., 2:]], -1)
