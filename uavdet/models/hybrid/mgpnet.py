"""MgpNet, the hybrid paper's convolutional branch (section 3.2, eqs. 10 to 12, figure 6).

The paper gives no inner widths: each ELAN branch has half the stage's, and a 1x1 closes the block.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavdet.models.layers import Conv

LINKS = 3  # the paper's k
CONVS_PER_LINK = 2  # its m


class Elan(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.short, self.main = Conv(width, half), Conv(width, half)
        self.chain = nn.ModuleList(
            nn.Sequential(*(Conv(half, half, 3) for _ in range(CONVS_PER_LINK))) for _ in range(LINKS)
        )
        self.merge = Conv((2 + LINKS) * half, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.short(x), self.main(x)]
        for link in self.chain:
            parts.append(link(parts[-1]))
        y: Tensor = self.merge(torch.cat(parts, 1))
        return y


class Downsample(nn.Module):
    """Max-pooling beside a strided convolution, each giving half the outputs."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.pooled = Conv(inputs, half)
        self.strided = nn.Sequential(Conv(inputs, half), Conv(half, half, 3, 2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.pooled(F.max_pool2d(x, 2)), self.strided(x)], 1)


def mgpnet_stages(widths: Sequence[int]) -> nn.ModuleList:
    """Four stages, which end at strides 4, 8, 16 and 32."""
    first = widths[0]
    stem = nn.Sequential(Conv(3, first // 2, 3, 2), Conv(first // 2, first, 3, 2), Elan(first))
    later = [nn.Sequential(Downsample(fine, coarse), Elan(coarse)) for fine, coarse in pairwise(widths)]
    return nn.ModuleList([stem, *later])
