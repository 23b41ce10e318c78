"""The hybrid paper's backbone (section 3, figure 1): MgpNet beside RPFormer, fused stage by stage, or either alone.

RetinaNet takes the last three stages at their fused widths, as in the paper. The dense head's neck is ours: it takes
all four, each narrowed by a 1x1 convolution.
"""

from torch import Tensor, nn

from uavdet.models.architecture import HybridArchitecture
from uavdet.models.hybrid.fusion import Fusion
from uavdet.models.hybrid.mgpnet import mgpnet_stages
from uavdet.models.hybrid.rpformer import rpformer_stages
from uavdet.models.layers import Conv


class HybridBackbone(nn.Module):
    """Gives maps whose channels are `widths` and whose strides are `strides`."""

    def __init__(self, settings: HybridArchitecture) -> None:
        super().__init__()
        dense = settings.head == "dense"
        self.strides = (4, 8, 16, 32) if dense else (8, 16, 32)
        kept = settings.widths[-len(self.strides) :]
        self.mgpnet = mgpnet_stages(settings.widths) if settings.branches != "transformer" else None
        self.rpformer = rpformer_stages(settings) if settings.branches != "cnn" else None
        fusions = [Fusion(width, settings.fusion) for width in kept] if settings.branches == "both" else []
        fused = tuple(fusion.outputs for fusion in fusions) or kept
        self.fusion = nn.ModuleList(fusions)
        self.lateral = nn.ModuleList(
            Conv(wide, narrow) if dense else nn.Identity() for wide, narrow in zip(fused, kept, strict=True)
        )
        self.widths = kept if dense else fused

    def forward(self, x: Tensor) -> list[Tensor]:
        branches = [self._run(stages, x) for stages in (self.mgpnet, self.rpformer) if stages is not None]
        maps = [fuse(*pair) for fuse, *pair in zip(self.fusion, *branches, strict=True)] if self.fusion else branches[0]
        return [lateral(fused) for lateral, fused in zip(self.lateral, maps, strict=True)]

    def _run(self, stages: nn.ModuleList, x: Tensor) -> list[Tensor]:
        maps = []
        for stage in stages:
            x = stage(x)
            maps.append(x)
        return maps[-len(self.strides) :]
