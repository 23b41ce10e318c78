"""A trained network in the form that is served: uint8 images in, boxes and scores out."""

import copy

from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from uavdet.models.deploy.rewrites import CarafeC2f, InPlacePeak, SideBySideFusion
from uavdet.models.fa.block import FABlock
from uavdet.models.fa.c2f import C2f
from uavdet.models.fa.carafe import Carafe
from uavdet.models.fa.neck import Neck
from uavdet.models.hybrid.backbone import HybridBackbone
from uavdet.models.hybrid.fusion import Fusion
from uavdet.models.hybrid.region_attention import RegionAttention
from uavdet.models.layers import Conv
from uavdet.models.network import DetectionNetwork


class ServedNetwork(nn.Module):
    def __init__(self, network: DetectionNetwork) -> None:
        super().__init__()
        self.backbone, self.neck = network.backbone, network.neck
        self.head = network.head.served()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        x = (images.to(next(self.parameters()).dtype) * (1 / 255)).permute(0, 3, 1, 2)
        boxes, scores = self.head(self.neck(self.backbone(x)), x.shape[2], x.shape[3])  # uint8 may feed only a Cast
        return boxes, scores


def deployable(network: DetectionNetwork) -> nn.Module:
    """A frozen FP32 copy, on the CPU, that maps N x H x W x 3 uint8 RGB to float32 boxes and scores."""
    network = copy.deepcopy(network).cpu().float().eval()
    for module in list(network.modules()):
        if isinstance(module, Conv):
            _fold_norm(module)
        elif isinstance(module, FABlock):
            module.peak = InPlacePeak()
        elif isinstance(module, RegionAttention):
            _fold_scale(module)
    if isinstance(network.backbone, HybridBackbone):
        _skip_interleaving(network.backbone)
    if isinstance(network.neck, Neck):
        _merge_upsampling(network.neck, network.size_multiple // network.head.strides[0])
    return ServedNetwork(network).eval().requires_grad_(False)


def _fold_norm(unit: Conv) -> None:
    if isinstance(unit.norm, nn.BatchNorm2d):
        unit.conv, unit.norm = fuse_conv_bn_eval(unit.conv, unit.norm), nn.Identity()


def _fold_scale(attention: RegionAttention) -> None:
    """Scale the queries' weights instead of each query and key. Routing compares directions, so it is unmoved."""
    for parameter in attention.query[-1].parameters():
        parameter.data *= attention.scale
    attention.scale = 1.0


def _skip_interleaving(backbone: HybridBackbone) -> None:
    for level, fusion in enumerate(list(backbone.fusion)):
        reader = fusion.reduce if isinstance(fusion.reduce, Conv) else backbone.lateral[level]
        if isinstance(fusion, Fusion) and fusion.gated and isinstance(reader, Conv):
            backbone.fusion[level] = SideBySideFusion(fusion, reader)


def _merge_upsampling(neck: Neck, finest_multiple: int) -> None:
    """The finest map's width is a multiple of `finest_multiple`, which tells what coarser maps have even widths."""
    for level, (up, block) in enumerate(list(zip(neck.up, neck.top_down, strict=True))):
        if isinstance(up, Carafe) and isinstance(block, C2f) and finest_multiple % (4 << level) == 0:
            neck.up[level], neck.top_down[level] = nn.Identity(), CarafeC2f(up, block)
