"""The C2f-FA paper's anchor-free head (section 2.4): one output row for each cell of each level.

Each side of a box is a distribution over 0 to 15 strides from the cell's centre. The paper's parameter counts include
those 16 bin values as frozen weights; here they are constants.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uavdet.models.heads.aligned_loss import AlignedLoss
from uavdet.models.heads.base import Head
from uavdet.models.heads.box_coding import BINS, boxes_from_sides
from uavdet.models.layers import Conv, cell_centres, to_rows

LARGEST_LOGIT = 80.0  # its exponential times the longest reach is finite in FP32


def _tower(inputs: int, width: int, bias: Tensor) -> nn.Sequential:
    last = nn.Conv2d(width, len(bias), 1)
    last.bias = nn.Parameter(bias.clone())
    return nn.Sequential(Conv(inputs, width, 3), Conv(width, width, 3), last)


class DenseHead(Head):
    def __init__(self, widths: Sequence[int], strides: Sequence[int], classes: int) -> None:
        super().__init__()
        self.strides = tuple(strides)
        self.longest_side = 2 * (BINS - 1) * max(strides)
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
        return boxes_from_sides(rows, self.anchor_points(height, width, rows.device))

    def box_layers(self) -> list[nn.Module]:
        return [tower.get_submodule("2") for tower in self.box]

    def class_layers(self) -> list[nn.Module]:
        return [tower.get_submodule("2") for tower in self.cls]

    def loss(self, crop: int, device: torch.device) -> AlignedLoss:
        return AlignedLoss(self.anchor_points(crop, crop, device), self.strides, crop)

    def served(self) -> nn.Module:
        return ServedDenseHead(self)


class LevelDecoder(nn.Module):
    """Decodes one level of the dense head, whose side logits have been centred.

    A softmax's mean is a ratio of two weighted sums of exponentials, so one small product replaces the softmax.
    """

    sums: Tensor

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride
        side = torch.eye(4).repeat_interleave(BINS, 0)
        reach = side * torch.arange(BINS).repeat(4)[:, None] * torch.tensor([-stride, -stride, stride, stride])
        self.register_buffer("sums", torch.cat([reach, side], 1))

    def forward(self, sides: Tensor, logits: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
        sums = to_rows(sides.float().clamp(max=LARGEST_LOGIT).exp()) @ self.sums.float()
        centres = cell_centres(height, width, self.stride, sides.device)
        return sums[..., :4] / sums[..., 4:] + torch.cat([centres, centres], 1), to_rows(logits.float().sigmoid())


class ServedDenseHead(nn.Module):
    """Decodes before joining the levels, so that 4 numbers a row are moved and not 64. Takes over `head`'s towers."""

    def __init__(self, head: DenseHead) -> None:
        super().__init__()
        self.box, self.cls = head.box, head.cls
        self.decoder = nn.ModuleList(LevelDecoder(stride) for stride in head.strides)
        # A softmax does not notice a shift. With a mean of zero, a side's exponentials cannot all underflow.
        for layer in head.box_layers():
            for parameter in layer.parameters():
                sides = parameter.data.reshape(4, BINS, -1)
                parameter.data = (sides - sides.mean(1, True)).reshape(parameter.shape)

    def forward(self, maps: Sequence[Tensor], height: int, width: int) -> tuple[Tensor, Tensor]:
        levels = zip(self.decoder, self.box, self.cls, maps, strict=True)
        boxes, scores = zip(*(decode(box(x), cls(x), height, width) for decode, box, cls, x in levels), strict=True)
        return torch.cat(boxes, 1), torch.cat(scores, 1)
