"""CARAFE: 2x upsampling in which each output pixel predicts its own 5x5 kernel over the coarse map.

C2f-FA paper, section 2.5. It leaves the sizes open; these are CARAFE's usual ones. Only standard operators are used,
as `unfold` exports badly.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavdet.models.layers import Conv

COMPRESSED = 64
KERNEL = 5
TAPS = KERNEL * KERNEL
SUBPIXELS = 4


class Carafe(nn.Module):
    """The encoder's channel is 25 * subpixel + tap, both counted row by row."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.compress = Conv(width, COMPRESSED)
        self.encode = nn.Conv2d(COMPRESSED, SUBPIXELS * TAPS, 3, padding=1)
        nn.init.normal_(self.encode.weight, std=1e-3)
        start = torch.zeros(SUBPIXELS, TAPS)
        start[:, TAPS // 2] = 4.0  # close to nearest-neighbour
        self.encode.bias = nn.Parameter(start.flatten())

    def forward(self, x: Tensor) -> Tensor:
        n, c, h, w = x.shape
        kernels = self.encode(self.compress(x)).permute(0, 2, 3, 1).reshape(n, h, w, SUBPIXELS, TAPS).softmax(-1)
        padded = F.pad(x, [KERNEL // 2] * 4).permute(0, 2, 3, 1)
        taps = torch.stack([padded[:, i : i + h, j : j + w] for i in range(KERNEL) for j in range(KERNEL)], 3)
        return spread(kernels.to(taps.dtype) @ taps, h, w, c)


def spread(subpixels: Tensor, height: int, width: int, channels: int) -> Tensor:
    """N x H x W x 4 x C to N x C x 2H x 2W."""
    y = subpixels.reshape(-1, width, 2, 2 * channels).transpose(1, 2)
    return y.reshape(-1, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)
