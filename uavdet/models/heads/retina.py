"""RetinaNet's feature pyramid and head, which the hybrid paper puts on its backbone (section 5.2).

Strides 8 to 128 and nine anchors a cell. The smallest anchor is a setting, as RetinaNet's 32 pixels are large for
aerial images. Anchors sit on cell centres.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uavdet.models.heads.base import Head
from uavdet.models.heads.box_coding import boxes_from_offsets
from uavdet.models.heads.focal_loss import FocalLoss
from uavdet.models.layers import cell_centres

STRIDES = (8, 16, 32, 64, 128)
SCALES = 3  # in each octave
ASPECTS = 3  # 1:2, 1:1 and 2:1


class FeaturePyramid(nn.Module):
    """Maps at strides 8, 16 and 32 to five maps of `width` channels."""

    def __init__(self, widths: Sequence[int], width: int) -> None:
        # torchvision takes seconds to import, and only this preset needs it.
        from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelP6P7

        super().__init__()
        self.pyramid = FeaturePyramidNetwork(list(widths), width, LastLevelP6P7(widths[-1], width))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return list(self.pyramid({str(level): x for level, x in enumerate(maps)}).values())


class RetinaHead(Head):
    strides = STRIDES

    def __init__(self, width: int, classes: int, anchor_size: float) -> None:
        from torchvision.models.detection.retinanet import RetinaNetClassificationHead, RetinaNetRegressionHead

        super().__init__()
        self.anchor_size = anchor_size
        self.box = RetinaNetRegressionHead(width, SCALES * ASPECTS)
        self.cls = RetinaNetClassificationHead(width, SCALES * ASPECTS, classes)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Offsets N x A x 4 and class logits N x A x classes."""
        return self.box(maps), self.cls(maps)

    def anchors(self, height: int, width: int, device: torch.device | str | None = None) -> Tensor:
        """A x 4: the x1, y1, x2, y2 of every row's anchor, in input pixels."""
        scale = (2 ** (torch.arange(SCALES, device=device).float() / SCALES))[None, :]
        stretch = (2 ** ((torch.arange(ASPECTS, device=device).float() - 1) / 2))[:, None]
        half = torch.stack([scale / stretch, scale * stretch], -1).flatten(0, 1) * self.anchor_size / 2
        levels = []
        for stride in STRIDES:
            centres, reach = cell_centres(height, width, stride, device)[:, None], half * (stride / STRIDES[0])
            levels.append(torch.cat([centres - reach, centres + reach], -1).flatten(0, 1))
        return torch.cat(levels)

    def decode(self, rows: Tensor, height: int, width: int) -> Tensor:
        return boxes_from_offsets(rows.float(), self.anchors(height, width, rows.device))

    def box_layers(self) -> list[nn.Module]:
        return [self.box.bbox_reg]

    def class_layers(self) -> list[nn.Module]:
        return [self.cls.cls_logits]

    def loss(self, crop: int, device: torch.device) -> FocalLoss:
        return FocalLoss(self.anchors(crop, crop, device), SCALES * ASPECTS, STRIDES, crop)

    def served(self) -> nn.Module:
        return ServedRetinaHead(self)


class AnchorDecoder(nn.Module):
    def __init__(self, head: RetinaHead) -> None:
        super().__init__()
        self.decode = head.decode

    def forward(self, offsets: Tensor, logits: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
        return self.decode(offsets, height, width), logits.float().sigmoid()


class ServedRetinaHead(nn.Module):
    def __init__(self, head: RetinaHead) -> None:
        super().__init__()
        self.towers, self.decoder = head, AnchorDecoder(head)

    def forward(self, maps: Sequence[Tensor], height: int, width: int) -> tuple[Tensor, Tensor]:
        boxes, scores = self.decoder(*self.towers(maps), height, width)
        return boxes, scores
