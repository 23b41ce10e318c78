"""Cheaper forms of trained modules, for inference. Each gives the result of what it replaces, up to rounding.

They take modules whose BatchNorm has been folded, and take them over.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavdet.models.fa.c2f import C2f
from uavdet.models.fa.carafe import KERNEL, SUBPIXELS, TAPS, Carafe, spread
from uavdet.models.hybrid.fusion import Fusion
from uavdet.models.layers import Conv

PAIR_TAPS = KERNEL * (KERNEL + 1)  # the cells under the kernels of two neighbours in a row
SLOTS = 32  # those, rounded up to whole SIMD vectors
UNUSED_LOGIT = -24.0  # beside centred logits, its share of a softmax is below FP32's resolution


def _conv(weight: Tensor, bias: Tensor | None) -> nn.Conv2d:
    outputs, inputs, kernel, _ = weight.shape
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, device="meta")
    conv.weight = nn.Parameter(weight.clone())
    conv.bias = None if bias is None else nn.Parameter(bias.clone())
    return conv


def _slotted(parameter: Tensor, filler: float) -> Tensor:
    """CARAFE's encoder weights or biases, with each kernel's taps centred, column by column, and padded to SLOTS."""
    taps = parameter.reshape(SUBPIXELS, KERNEL, KERNEL, -1).transpose(1, 2).flatten(1, 2)
    padded = F.pad(taps - taps.mean(1, True), (0, 0, 0, SLOTS - TAPS), value=filler)
    return padded.reshape(-1, *parameter.shape[1:])


class CarafeC2f(nn.Module):
    """CARAFE and the C2f after it, for coarse maps of even width.

    CARAFE treats all channels alike, so the C2f's first 1x1 can come before it, on a quarter of the cells, and leave
    it half the channels. Two neighbouring cells then share one gather of their 30 taps and one matrix product.
    """

    def __init__(self, carafe: Carafe, c2f: C2f) -> None:
        super().__init__()
        assert carafe.encode.bias is not None
        weight, coarse = c2f.split.conv.weight, carafe.compress.conv.in_channels
        self.coarse = _conv(weight[:, :coarse], None)
        self.fine = _conv(weight[:, coarse:], c2f.split.conv.bias)
        self.encode = _conv(_slotted(carafe.encode.weight, 0), _slotted(carafe.encode.bias, UNUSED_LOGIT))
        self.compress, self.c2f = carafe.compress, c2f
        del c2f.split

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        h, w = coarse.shape[2:]
        upsampled = spread(self._kernels(coarse) @ self._taps(self.coarse(coarse)), h, w, self.coarse.out_channels)
        return self.c2f.finish(F.silu(self.fine(fine) + upsampled))

    def _kernels(self, x: Tensor) -> Tensor:
        """Pairs x 8 subpixels x SLOTS."""
        cell = SUBPIXELS * SLOTS
        logits: Tensor = self.encode(self.compress(x))
        pairs = logits.permute(0, 2, 3, 1).reshape(-1, SLOTS).softmax(-1).reshape(-1, 2 * cell)
        # The right-hand cell's taps start one column later: its weights slide along into their unused slots.
        slid = torch.cat([pairs[:, :cell], pairs[:, cell - KERNEL : 2 * cell - KERNEL]], 1)
        return slid.reshape(-1, 2 * SUBPIXELS, SLOTS)

    def _taps(self, x: Tensor) -> Tensor:
        """Pairs x SLOTS x channels."""
        h, w = x.shape[2:]
        pitch = w + KERNEL - 1
        padded = F.pad(x.permute(0, 2, 3, 1), [0, 0] + [KERNEL // 2] * 4).flatten(1, 2)
        corners = torch.arange(h, device=x.device)[:, None] * pitch + torch.arange(0, w, 2, device=x.device)
        taps = torch.arange(SLOTS, device=x.device) % PAIR_TAPS
        cells = corners[..., None] + (taps % KERNEL * pitch + taps // KERNEL)
        return padded.index_select(1, cells.flatten()).reshape(-1, SLOTS, self.coarse.out_channels)


class InPlacePeak(nn.Module):
    """`Peak` with no change of layout."""

    def forward(self, x: Tensor) -> Tensor:
        return x.amax((2, 3))


class SideBySideFusion(nn.Module):
    """Fusion that interleaves only the channels' means, as interleaving maps moves them one number at a time.

    `reader`, the convolution that takes the result, has its inputs reordered to match.
    """

    def __init__(self, fusion: Fusion, reader: Conv) -> None:
        super().__init__()
        self.fusion = fusion
        weight = reader.conv.weight
        reader.conv.weight = nn.Parameter(torch.cat([weight[:, 0::2], weight[:, 1::2]], 1))

    def forward(self, local: Tensor, distant: Tensor) -> Tensor:
        gate = self.fusion.gate(local, distant)
        y: Tensor = self.fusion.reduce(torch.cat([local * gate[:, 0::2], distant * gate[:, 1::2]], 1))
        return y
