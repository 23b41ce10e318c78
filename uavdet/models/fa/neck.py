"""The C2f-FA paper's neck (sections 2.3 to 2.5, Table 2): top-down over every level, then bottom-up over three."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from torch import Tensor, nn

from uavdet.models.fa.block import FABlock
from uavdet.models.fa.c2f import Block, Bottleneck, C2f
from uavdet.models.fa.carafe import Carafe
from uavdet.models.layers import Conv

LEVELS = 3


class Neck(nn.Module):
    """Takes three or more maps, finest first, and gives the finest three at their own widths."""

    def __init__(self, widths: Sequence[int], *, fa_blocks: bool = True, carafe: bool = True) -> None:
        super().__init__()
        block: Block = FABlock if fa_blocks else partial(Bottleneck, residual=False)
        pairs = list(pairwise(widths))
        kept = pairs[: LEVELS - 1]
        self.widths = tuple(widths[:LEVELS])
        self.up = nn.ModuleList(Carafe(coarse) if carafe else nn.Upsample(scale_factor=2) for _, coarse in pairs)
        self.top_down = nn.ModuleList(C2f(fine + coarse, fine, block) for fine, coarse in pairs)
        self.down = nn.ModuleList(Conv(fine, fine, 3, 2) for fine, _ in kept)
        self.bottom_up = nn.ModuleList(C2f(fine + coarse, coarse, block) for fine, coarse in kept)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        maps = list(maps)
        for i in reversed(range(len(self.up))):
            maps[i] = self.top_down[i](self.up[i](maps[i + 1]), maps[i])
        for i in range(len(self.down)):
            maps[i + 1] = self.bottom_up[i](self.down[i](maps[i]), maps[i + 1])
        return maps[:LEVELS]
