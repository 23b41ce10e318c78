"""The C2f-FA paper's backbone (sections 2.2 and 2.4, Table 2).

C2f-F replaces the blocks at strides 16 and 32 only. The tiny-object layer drops the stride-32 stage and hands on the
stride-4 map instead. Table 2's widths are those before the nano model's multiplier of 0.25.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavdet.models.architecture import FaArchitecture
from uavdet.models.fa.c2f import Block, Bottleneck, C2f, FasterBlock
from uavdet.models.layers import Conv


class SPPF(nn.Module):
    """Spatial pyramid pooling over 5, 9 and 13 cells, as three 5x5 pools in a row."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduce, self.merge = Conv(width, width // 2), Conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.reduce(x)]
        for _ in range(3):
            parts.append(F.max_pool2d(parts[-1], 5, 1, 2))
        y: Tensor = self.merge(torch.cat(parts, 1))
        return y


class FaBackbone(nn.Module):
    """Gives three maps, whose channels are `widths` and whose strides are `strides`."""

    def __init__(self, settings: FaArchitecture) -> None:
        super().__init__()
        widths = settings.widths[:3] if settings.tiny_layer else settings.widths
        self.widths = widths[-3:]
        self.strides = (4, 8, 16) if settings.tiny_layer else (8, 16, 32)
        self.stages = nn.ModuleList()
        inputs = widths[0] // 2
        for level, width in enumerate(widths):
            block: Block = FasterBlock if settings.faster_blocks and level >= 2 else Bottleneck
            stem = [Conv(3, inputs, 3, 2)] if level == 0 else []
            body = [Conv(inputs, width, 3, 2), C2f(width, width, block, settings.depths[level])]
            pyramid = [SPPF(width)] if level == len(widths) - 1 else []
            self.stages.append(nn.Sequential(*stem, *body, *pyramid))
            inputs = width

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps[-3:]
