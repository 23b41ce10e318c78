"""The FA-Block: three dilated 5x5 branches, channel then spatial attention (CBAM), a 1x1 and a residual.

C2f-FA paper, section 2.3. Eq. 2 describes an Inception block that contradicts the text; we follow the text.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavdet.models.layers import Conv, to_rows

DILATIONS = (1, 2, 3)


class Peak(nn.Module):
    """Each channel's largest value."""

    def forward(self, x: Tensor) -> Tensor:
        # max, not amax: compiled in 16 bits, amax's backward pass finds no equal element and divides by zero
        return to_rows(x).max(1).values


class FABlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        joined = len(DILATIONS) * width
        hidden = max(joined // 16, 8)
        self.branches = nn.ModuleList(Conv(width, width, 5, dilation=dilation) for dilation in DILATIONS)
        self.peak: nn.Module = Peak()
        self.channel = nn.Sequential(nn.Linear(joined, hidden), nn.ReLU(), nn.Linear(hidden, joined))
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)
        self.fuse = Conv(joined, width)

    def forward(self, x: Tensor) -> Tensor:
        y = torch.cat([branch(x) for branch in self.branches], 1)
        mean = F.adaptive_avg_pool2d(y, 1).flatten(1)
        y = y * (self.channel(mean) + self.channel(self.peak(y))).sigmoid()[..., None, None]
        y = y * self.spatial(torch.cat([y.mean(1, True), y.max(1, True).values], 1)).sigmoid()
        fused: Tensor = self.fuse(y)
        return x + fused
