"""RPFormer, the hybrid paper's transformer branch (section 3.1.2, figure 3).

What the paper leaves open follows BiFormer: a stem of two stride-2 convolutions, stride-2 merging, a residual
depthwise position term, pre-norm and GELU.
"""

from torch import Tensor, nn

from uavdet.models.architecture import HybridArchitecture
from uavdet.models.hybrid.region_attention import RegionAttention
from uavdet.models.layers import Conv

REGION_PIXELS = 64  # a region's side in the input, where there is no grid


class RPBlock(nn.Module):
    def __init__(self, width: int, attention: RegionAttention) -> None:
        super().__init__()
        self.position = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = attention
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        x = (x + self.position(x)).permute(0, 2, 3, 1)
        x = x + self.attention(self.attention_norm(x).permute(0, 3, 1, 2))
        mixed: Tensor = x + self.mlp(self.mlp_norm(x))
        return mixed.permute(0, 3, 1, 2)


def rpformer_stages(settings: HybridArchitecture) -> nn.ModuleList:
    """Four stages, which end at strides 4, 8, 16 and 32."""
    stages = nn.ModuleList()
    inputs = settings.widths[0] // 2
    for level, (width, depth) in enumerate(zip(settings.widths, settings.depths, strict=True)):
        layout = {"grid": settings.grid} if settings.grid else {"side": REGION_PIXELS // (4 << level)}
        stem = [Conv(3, inputs, 3, 2)] if level == 0 else []
        blocks = [RPBlock(width, RegionAttention(width, top_k=settings.top_k, **layout)) for _ in range(depth)]
        stages.append(nn.Sequential(*stem, Conv(inputs, width, 3, 2, act=False), *blocks))
        inputs = width
    return stages
