"""A backbone, a neck and a head, assembled from an architecture's settings."""

from collections.abc import Mapping

from torch import Tensor, nn

from uavdet.models.architecture import FaArchitecture, HybridArchitecture, MobileArchitecture, parse
from uavdet.models.fa.backbone import FaBackbone
from uavdet.models.fa.neck import LEVELS, Neck
from uavdet.models.heads.base import Head
from uavdet.models.heads.dense import DenseHead
from uavdet.models.heads.retina import FeaturePyramid, RetinaHead
from uavdet.models.hybrid.backbone import HybridBackbone
from uavdet.models.hybrid.rpformer import REGION_PIXELS
from uavdet.models.mobile.backbone import BACKBONES
from uavdet.models.mobile.pyramid import Pyramid, light_head


class DetectionNetwork(nn.Module):
    def __init__(self, backbone: nn.Module, neck: nn.Module, head: Head, size_multiple: int = 32) -> None:
        super().__init__()
        self.backbone, self.neck, self.head = backbone, neck, head
        self.size_multiple = size_multiple

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """RGB from 0 to 1, N x 3 x H x W, to box rows and class logits. H and W are multiples of `size_multiple`."""
        box_rows, class_logits = self.head(self.maps(x))
        return box_rows, class_logits

    def maps(self, x: Tensor) -> list[Tensor]:
        """What the head is given, finest first."""
        return list(self.neck(self.backbone(x)))

    def decode(self, box_rows: Tensor, height: int, width: int) -> Tensor:
        """Box rows to N x A x 4 float32: x1, y1, x2, y2 in pixels of an input of that size."""
        return self.head.decode(box_rows, height, width)


def build(architecture: Mapping[str, object], classes: int) -> DetectionNetwork:
    """An untrained network. `architecture` comes from `preset` or from a manifest."""
    match settings := parse(architecture):
        case MobileArchitecture():
            return _mobile(settings, classes)
        case FaArchitecture():
            return _fa(settings, classes)
        case HybridArchitecture():
            return _hybrid(settings, classes)


def _mobile(settings: MobileArchitecture, classes: int) -> DetectionNetwork:
    backbone = BACKBONES[settings.backbone]()
    width = settings.pyramid_width
    return DetectionNetwork(backbone, Pyramid(backbone.widths, width), light_head(width, classes))


def _fa(settings: FaArchitecture, classes: int) -> DetectionNetwork:
    backbone = FaBackbone(settings)
    neck = Neck(backbone.widths, fa_blocks=settings.fa_blocks, carafe=settings.carafe)
    return DetectionNetwork(backbone, neck, DenseHead(neck.widths, backbone.strides, classes))


def _hybrid(settings: HybridArchitecture, classes: int) -> DetectionNetwork:
    backbone = HybridBackbone(settings)
    multiple = 32 if settings.grid else REGION_PIXELS
    if settings.head == "retina":
        head = RetinaHead(settings.pyramid_width, classes, settings.anchor_size)
        return DetectionNetwork(backbone, FeaturePyramid(backbone.widths, settings.pyramid_width), head, multiple)
    neck = Neck(backbone.widths)
    return DetectionNetwork(backbone, neck, DenseHead(neck.widths, backbone.strides[:LEVELS], classes), multiple)
