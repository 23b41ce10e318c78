"""The heads as they are served: maps in, boxes and scores out. Each `decoder` works in FP32 at any precision."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uavdet.models.heads.dense import BINS, DenseHead
from uavdet.models.heads.retina import RetinaHead
from uavdet.models.layers import cell_centres, to_rows

LARGEST_LOGIT = 80.0  # its exponential times the longest reach is finite in FP32


class LevelDecoder(nn.Module):
    """Decodes one level of the dense head, whose side logits have been centred.

    A softmax's mean is a ratio of two weighted sums of exponentials, so one small product replaces the softmax.
    """

    sums: Tensor

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride
        side = torch.eye(4).repeat_interleave(BINS, 0)
        reach = side * torch.arange(BINS).repeat(4)[:, None] * torch.tensor([-stride, -stride, stride, stride])
        self.register_buffer("sums", torch.cat([reach, side], 1))

    def forward(self, sides: Tensor, logits: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
        sums = to_rows(sides.float().clamp(max=LARGEST_LOGIT).exp()) @ self.sums.float()
        centres = cell_centres(height, width, self.stride, sides.device)
        return sums[..., :4] / sums[..., 4:] + torch.cat([centres, centres], 1), to_rows(logits.float().sigmoid())


class ServedDenseHead(nn.Module):
    """Decodes before joining the levels, so that 4 numbers a row are moved and not 64. Takes over `head`'s towers."""

    def __init__(self, head: DenseHead) -> None:
        super().__init__()
        self.box, self.cls = head.box, head.cls
        self.decoder = nn.ModuleList(LevelDecoder(stride) for stride in head.strides)
        # A softmax does not notice a shift. With a mean of zero, a side's exponentials cannot all underflow.
        for tower in head.box:
            for parameter in list(tower.children())[-1].parameters():
                sides = parameter.data.reshape(4, BINS, -1)
                parameter.data = (sides - sides.mean(1, True)).reshape(parameter.shape)

    def forward(self, maps: Sequence[Tensor], height: int, width: int) -> tuple[Tensor, Tensor]:
        levels = zip(self.decoder, self.box, self.cls, maps, strict=True)
        boxes, scores = zip(*(decode(box(x), cls(x), height, width) for decode, box, cls, x in levels), strict=True)
        return torch.cat(boxes, 1), torch.cat(scores, 1)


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
