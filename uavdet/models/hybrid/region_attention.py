"""Region-pixel two-stage attention: each region attends to itself and to the few others that resemble it most.

Paper: "Detection of Military Targets on Ground and Sea by UAVs with Low-Altitude Oblique Perspective" (the hybrid
paper, of which we take only the architecture), section 3.1.1, eqs. 2 to 9. Departures:
- Eq. 5 sums unit vectors, which overflows FP16. We average them, and route in FP32, once for all heads.
- W[i, i] is not 1, as Q and K differ, so the diagonal is masked and a region's own index is inserted.
- Eq. 7's gather is one `index_select` over batch and region, which exports as a plain Gather.
- Eq. 9 is scaled by the head's width, not the map's.
- Maps that the regions do not divide are padded; padding joins no descriptor and is masked as a key.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavdet.models.layers import Conv, ceil_div

HEAD_WIDTH = 32
MASKED = -1e4  # an attention logit that softmax turns to zero, yet finite in FP16


@dataclass(frozen=True)
class Regions:
    """A map of `height` x `width` cells, cut into `rows` x `columns` regions of `tall` x `wide` cells."""

    height: int
    width: int
    tall: int
    wide: int
    rows: int
    columns: int
    padded: bool

    @property
    def count(self) -> int:
        return self.rows * self.columns

    def split(self, x: Tensor) -> Tensor:
        """N x H x W x C to (N * count) x cells x C."""
        c = x.shape[3]
        if self.padded:
            x = F.pad(x, (0, 0, 0, self.columns * self.wide - self.width, 0, self.rows * self.tall - self.height))
        x = x.reshape(-1, self.tall, self.columns, self.wide * c).transpose(1, 2)
        return x.reshape(-1, self.tall * self.wide, c)

    def join(self, x: Tensor, channels: int) -> Tensor:
        """The inverse of `split`."""
        x = x.reshape(-1, self.columns, self.tall, self.wide * channels).transpose(1, 2)
        x = x.reshape(-1, self.rows * self.tall, self.columns * self.wide, channels)
        return x[:, : self.height, : self.width] if self.padded else x


class Router(nn.Module):
    """The region stage (eqs. 3 to 6)."""

    def __init__(self, top_k: int) -> None:
        super().__init__()
        self.top_k = top_k

    def forward(self, query: Tensor, key: Tensor, inside: Tensor | None, count: int) -> Tensor:
        """N x count x (1 + top_k) region indices, own first and then best first. Slots from `count` on are fillers.

        `query` and `key` are (N * count) x cells x C. `inside`, count x cells, is 0 for padding and 1 elsewhere.
        """

        def descriptor(x: Tensor) -> Tensor:
            mean = F.normalize(x.detach().float(), dim=-1).mean(1).reshape(-1, count, x.shape[2])
            return mean if inside is None else mean / inside.float().mean(1, True)

        own = torch.arange(count, device=query.device)[:, None]
        with torch.autocast(query.device.type, enabled=False):  # close scores tie in 16 bits
            affinity = descriptor(query) @ descriptor(key).transpose(1, 2)
        # Affinities lie in [-1, 1], so the own region now ranks first. Spare columns rank last and keep K constant,
        # as TensorRT demands, however few regions there are.
        ranked = F.pad(affinity + 4.0 * (own == own.T).float(), (0, self.top_k), value=-4.0)
        best = ranked.topk(1 + self.top_k).indices
        return torch.where(best < count, best, own)


class RegionAttention(nn.Module):
    """Regions are `side` cells wide if that is given, and otherwise form a `grid` x `grid` layout at most."""

    def __init__(self, width: int, *, side: int | None = None, grid: int = 7, top_k: int = 3) -> None:
        super().__init__()
        self.side, self.grid, self.width = side, grid, width
        self.head_width = HEAD_WIDTH if width % HEAD_WIDTH == 0 else width
        self.scale = self.head_width**-0.5
        self.query, self.key, self.value = (
            nn.Sequential(Conv(width, width, 3, groups=width, act=False), nn.Conv2d(width, width, 1)) for _ in range(3)
        )
        self.router = Router(top_k)
        self.out = nn.Linear(width, width)

    def regions(self, height: int, width: int) -> Regions:
        if self.side is None:
            tall, wide, padded = ceil_div(height, self.grid), ceil_div(width, self.grid), True
        else:
            tall = wide = self.side
            # An exported graph takes only multiples of the network's `size_multiple`, which need no padding.
            padded = not torch.onnx.is_in_onnx_export() and (height % tall != 0 or width % wide != 0)
        return Regions(height, width, tall, wide, ceil_div(height, tall), ceil_div(width, wide), padded)

    def forward(self, x: Tensor) -> Tensor:
        """N x C x H x W in, N x H x W x C out."""
        n, _, h, w = x.shape
        regions = self.regions(h, w)
        q, k, v = (regions.split(project(x).permute(0, 2, 3, 1)) for project in (self.query, self.key, self.value))
        inside = regions.split(torch.ones(1, h, w, 1, device=x.device))[..., 0] if regions.padded else None
        routes = self.router(q, k, inside, regions.count)
        mask = self._mask(routes, inside, regions, q.dtype)
        routes = (routes + regions.count * torch.arange(n, device=x.device)[:, None, None]).flatten()

        def heads(t: Tensor) -> Tensor:
            return t.reshape(n * regions.count, -1, self.width // self.head_width, self.head_width).transpose(1, 2)

        k, v = k.index_select(0, routes), v.index_select(0, routes)
        y = self._attend(heads(q), heads(k), heads(v), mask)
        joined: Tensor = self.out(regions.join(y.transpose(1, 2), self.width))
        return joined

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        """Eq. 9. On a CPU, the fused kernel's backward pass takes twice as long as plain products in bfloat16."""
        if q.is_cpu and q.dtype == torch.bfloat16 and mask is None:
            return torch.matmul(((q * self.scale) @ k.mT).softmax(-1), v)
        return F.scaled_dot_product_attention(q, k, v, mask, scale=self.scale)

    def _mask(self, routes: Tensor, inside: Tensor | None, regions: Regions, dtype: torch.dtype) -> Tensor | None:
        """What to add to the attention logits to hide padding and filler routes, if there can be any."""
        slots, cells = 1 + self.router.top_k, regions.tall * regions.wide
        if inside is None and not torch.onnx.is_in_onnx_export() and regions.count >= slots:
            return None
        real = (torch.arange(slots, device=routes.device) < regions.count).float()
        # A mask for every region, not one to broadcast, which OpenVINO's bfloat16 attention misreads.
        real = real[:, None].expand(routes.shape[0] * regions.count, slots, cells)
        if inside is not None:
            real = real * inside.index_select(0, routes.flatten()).reshape(-1, slots, cells)
        return ((1 - real) * MASKED).reshape(-1, 1, 1, slots * cells).to(dtype)
