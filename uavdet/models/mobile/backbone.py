"""MobileNetV4-Conv-Small (Qin et al., 2024) from timm, without its classifier."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
TERMS = "Apache-2.0; trained on ImageNet-1k by Ross Wightman (timm)"
MEAN, DEVIATION = 0.45, 0.226  # ImageNet's, over all three colours


class Fp32Depthwise(nn.Conv2d):
    """On a CPU, a 5x5 or strided depthwise layer trains 2 to 8 times as fast in FP32 as in bfloat16."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or x.is_cuda:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


class MobileBackbone(nn.Module):
    widths = (32, 64, 96, 128)  # at strides 4 to 32

    def __init__(self, **weights: Any) -> None:
        import timm  # it takes seconds to import, and only this family needs it

        super().__init__()
        whole: Any = timm.create_model(NAME, **weights)
        self.stem = nn.Sequential(whole.conv_stem, whole.bn1)
        self.stages = whole.blocks[: len(self.widths)]
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1 and (layer.kernel_size[0] > 3 or layer.stride[0] > 1):
                layer.__class__ = Fp32Depthwise

    @classmethod
    def pretrained(cls, file: Path | None) -> "MobileBackbone":
        """With the published weights: from their .safetensors `file`, or else from huggingface.co."""
        return cls(pretrained=True, pretrained_cfg_overlay={"file": str(file)} if file else None)

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.stem((x - MEAN) * (1 / DEVIATION))
        return [x := stage(x) for stage in self.stages]
