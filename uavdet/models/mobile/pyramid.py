"""The top-down pyramid and the head's towers."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavdet.models.heads.dense import DenseHead
from uavdet.models.layers import Conv

STRIDES = (8, 16, 32)


def _relu_conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> Conv:
    unit = Conv(inputs, outputs, kernel, stride)
    unit.act = nn.ReLU()
    return unit


class Pyramid(nn.Module):
    """The stride-4 map joins the stride-8 level, in place of a head of its own."""

    def __init__(self, widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.detail = _relu_conv(widths[0], widths[0], 3, 2)
        self.c5 = _relu_conv(widths[3], width)
        self.c4 = nn.Sequential(_relu_conv(widths[2] + width, width), _relu_conv(width, width, 3))
        self.c3 = nn.Sequential(_relu_conv(widths[0] + widths[1] + width, width), _relu_conv(width, width, 3))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        p5 = self.c5(maps[3])
        p4 = self.c4(torch.cat([maps[2], F.interpolate(p5, scale_factor=2.0)], 1))
        p3 = self.c3(torch.cat([self.detail(maps[0]), maps[1], F.interpolate(p4, scale_factor=2.0)], 1))
        return [p3, p4, p5]


def light_head(width: int, classes: int) -> DenseHead:
    """The dense head, with one 3x3 convolution in each tower in place of two."""
    head = DenseHead([width] * len(STRIDES), STRIDES, classes)
    for towers, inner in ((head.box, width // 2), (head.cls, width)):
        for tower in towers:
            assert isinstance(tower, nn.Sequential)
            tower[0] = _relu_conv(width, inner, 3)
            tower[1] = _relu_conv(inner, tower.get_parameter("2.weight").shape[1])
    return head
