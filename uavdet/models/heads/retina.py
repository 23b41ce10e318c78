"""RetinaNet's feature pyramid and head, which the hybrid paper puts on its backbone (section 5.2).

Strides 8 to 128 and nine anchors a cell. The smallest anchor is a setting, as RetinaNet's 32 pixels are large for
aerial images. Anchors sit on cell centres.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uavdet.models.layers import cell_centres

STRIDES = (8, 16, 32, 64, 128)
SCALES = 3  # in each octave
ASPECTS = 3  # 1:2, 1:1 and 2:1
LARGEST_LOG_SCALE = math.log(1000 / 16)  # keeps exp() finite for an untrained head


class FeaturePyramid(nn.Module):
    """Maps at strides 8, 16 and 32 to five maps of `width` channels."""

    def __init__(self, widths: Sequence[int], width: int) -> None:
        # torchvision takes seconds to import, and only this preset needs it.
        from torchvision.ops.feature_pyramid_network import FeaturePyramidNetwork, LastLevelP6P7

        super().__init__()
        self.pyramid = FeaturePyramidNetwork(list(widths), width, LastLevelP6P7(widths[-1], width))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return list(self.pyramid({str(level): x for level, x in enumerate(maps)}).values())


class RetinaHead(nn.Module):
    strides = STRIDES

    def __init__(self, width: int, classes: int, anchor_size: float) -> None:
        from torchvision.models.detection.retinanet import RetinaNetClassificationHead, RetinaNetRegressionHead

        super().__init__()
        self.anchor_size = anchor_size
        self.box = RetinaNetRegressionHead(width, SCALES * ASPECTS)
        self.cls = RetinaNetClassificationHead(width, SCALES * ASPECTS, classes)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Offsets N x A x 4 (as `encode` gives them) and class logits N x A x classes."""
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

    @staticmethod
    def encode(boxes: Tensor, anchors: Tensor) -> Tensor:
        """The offsets that decode to `boxes`: the centre's shift in anchor sides, and the log of each side's ratio."""
        (centre, size), (anchor_centre, anchor_size) = _centre_and_size(boxes), _centre_and_size(anchors)
        return torch.cat([(centre - anchor_centre) / anchor_size, (size / anchor_size).log()], -1)

    def decode(self, rows: Tensor, height: int, width: int) -> Tensor:
        """Offsets to float32 x1, y1, x2, y2 in input pixels."""
        anchor_centre, anchor_size = _centre_and_size(self.anchors(height, width, rows.device))
        offsets = rows.float()
        centre = anchor_centre + offsets[..., :2] * anchor_size
        reach = offsets[..., 2:].clamp(max=LARGEST_LOG_SCALE).exp() * (anchor_size / 2)
        return torch.cat([centre - reach, centre + reach], -1)


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
