"""Fusion of the two branches by channel attention: the hybrid paper's section 3.3, eqs. 14 to 18, and Table 6.

Eq. 14's second slice is `1::2`. The text calls eq. 15 an l1 norm; it is a plain mean, as written. Eq. 18 names no
gate function; we use a sigmoid.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavdet.models.architecture import FusionKind
from uavdet.models.layers import Conv

NEIGHBOURS = 5  # eq. 17's K


class GlobalContext(nn.Module):
    """Eqs. 15 and 16, in FP32: both maps' channel means, interleaved as N x 1 x 2C, with a mean square of one."""

    def forward(self, local: Tensor, distant: Tensor) -> Tensor:
        means = torch.stack([F.adaptive_avg_pool2d(x.float(), 1) for x in (local, distant)], -1).flatten(1)[:, None]
        return means * torch.rsqrt((means * means).mean(2, True) + 1e-5)


class Fusion(nn.Module):
    """Table 6's rows. After `add` and `concat`, each kind is the one before it and one more step:

    `interleave` (eq. 14), `context` (gated by eq. 16), `attention` (the gate filtered by eq. 17; the paper's choice)
    and `reduced` (a 1x1 convolution back to one branch's width).
    """

    def __init__(self, width: int, kind: FusionKind = "attention") -> None:
        super().__init__()
        self.kind = kind
        self.outputs = width if kind in ("add", "reduced") else 2 * width
        self.gated = kind in ("context", "attention", "reduced")
        self.context = GlobalContext()
        filtered = kind in ("attention", "reduced")
        self.mix = nn.Conv1d(1, 1, NEIGHBOURS, padding=NEIGHBOURS // 2, bias=False) if filtered else nn.Identity()
        self.reduce = Conv(2 * width, width) if kind == "reduced" else nn.Identity()

    def forward(self, local: Tensor, distant: Tensor) -> Tensor:
        if self.kind == "add":
            return local + distant
        if self.kind == "concat":
            return torch.cat([local, distant], 1)
        x = torch.stack([local.permute(0, 2, 3, 1), distant.permute(0, 2, 3, 1)], -1).flatten(3).permute(0, 3, 1, 2)
        y: Tensor = self.reduce(x * self.gate(local, distant) if self.gated else x)
        return y

    def gate(self, local: Tensor, distant: Tensor) -> Tensor:
        """N x 2C x 1 x 1 weights for the interleaved channels."""
        logits: Tensor = self.mix(self.context(local, distant).to(local.dtype))
        return logits.sigmoid().flatten(1)[..., None, None].to(local.dtype)
