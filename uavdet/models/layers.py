"""The convolution unit and the map arithmetic that every network here shares."""

import torch
from torch import Tensor, nn


class Conv(nn.Module):
    """Convolution, BatchNorm and SiLU, padded so that only the stride changes the map's size."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        dilation: int = 1,
        groups: int = 1,
        act: bool = True,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, groups, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)
        self.act: nn.Module = nn.SiLU() if act else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.act(self.norm(self.conv(x)))
        return y


def to_rows(x: Tensor) -> Tensor:
    """N x C x H x W to N x HW x C."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def ceil_div(dividend: int, divisor: int) -> int:
    # Not -(-a // b): ONNX rounds integer quotients towards zero.
    return (dividend + divisor - 1) // divisor


def cell_centres(height: int, width: int, stride: int, device: torch.device | str | None) -> Tensor:
    """The x and y, in input pixels, of each cell of the map at `stride`, row by row."""
    x = (torch.arange(ceil_div(width, stride), device=device).float() + 0.5) * stride
    y = (torch.arange(ceil_div(height, stride), device=device).float() + 0.5) * stride
    rows, columns = torch.meshgrid(y, x, indexing="ij")
    return torch.stack([columns, rows], -1).flatten(0, 1)
