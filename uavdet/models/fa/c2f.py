"""C2f and its blocks: the baseline's bottleneck, and the FasterNet block that makes it C2f-F.

Paper: "Unmanned Airborne Target Detection Method with Multi-Branch Convolution and Attention-Improved C2F Module"
(the C2f-FA paper), section 2.2. Eq. 1 gives PConv a kernel from Cp to Cout channels; it is Cp to Cp, as in FasterNet,
which is the reading that reproduces Table 1.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from uavdet.models.layers import Conv

Block = Callable[[int], nn.Module]


class Bottleneck(nn.Module):
    def __init__(self, width: int, residual: bool = True) -> None:
        super().__init__()
        self.first, self.second = Conv(width, width, 3), Conv(width, width, 3)
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x))
        return x + y if self.residual else y


class FasterBlock(nn.Module):
    """A 3x3 convolution on a quarter of the channels (PConv), then a pointwise MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.partial = nn.Conv2d(width // 4, width // 4, 3, padding=1, bias=False)
        self.expand = Conv(width, 2 * width)
        self.project = nn.Conv2d(2 * width, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        part = self.partial.in_channels
        y: Tensor = self.project(self.expand(torch.cat([self.partial(x[:, :part]), x[:, part:]], 1)))
        return x + y


class C2f(nn.Module):
    """Half the channels pass through a chain of blocks; every step's output is kept and merged."""

    def __init__(self, inputs: int, outputs: int, block: Block, depth: int = 1) -> None:
        super().__init__()
        self.half_width = outputs // 2
        self.split = Conv(inputs, outputs)
        self.blocks = nn.ModuleList(block(self.half_width) for _ in range(depth))
        self.merge = Conv((2 + depth) * self.half_width, outputs)

    def forward(self, *maps: Tensor) -> Tensor:
        """Several maps are joined along their channels."""
        return self.finish(self.split(torch.cat(maps, 1) if len(maps) > 1 else maps[0]))

    def finish(self, halves: Tensor) -> Tensor:
        parts = list(torch.split(halves, self.half_width, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        y: Tensor = self.merge(torch.cat(parts, 1))
        return y
