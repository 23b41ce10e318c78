"""The `mobile` family's backbones, from timm, without their classifiers."""

from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

MEAN, DEVIATION = 0.45, 0.226  # ImageNet's, over all three colours


class Fp32Depthwise(nn.Conv2d):
    """On a CPU, a 5x5 or strided depthwise layer trains 2 to 8 times as fast in FP32 as in bfloat16."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or x.is_cuda:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(x.dtype)


class TimmBackbone(nn.Module):
    name: ClassVar[str]
    terms: ClassVar[str]
    widths: ClassVar[tuple[int, ...]]  # at strides 4 to 32
    stem: nn.Module
    stages: nn.Sequential

    def __init__(self, **weights: Any) -> None:
        import timm  # it takes seconds to import, and only this family needs it

        super().__init__()
        self._take(timm.create_model(self.name, **weights))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1 and (layer.kernel_size[0] > 3 or layer.stride[0] > 1):
                layer.__class__ = Fp32Depthwise

    @classmethod
    def pretrained(cls, file: Path | None) -> "TimmBackbone":
        """With the published weights: from their .safetensors `file`, or else from huggingface.co."""
        return cls(pretrained=True, pretrained_cfg_overlay={"file": str(file)} if file else None)

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.stem((x - MEAN) * (1 / DEVIATION))
        return [x := stage(x) for stage in self.stages]

    def _take(self, whole: Any) -> None:
        """Keep the stem and stages of timm's model."""
        raise NotImplementedError


class MobileNet(TimmBackbone):
    """MobileNetV4-Conv-Small (Qin et al., 2024)."""

    name = "mobilenetv4_conv_small.e2400_r224_in1k"
    terms = "Apache-2.0; trained on ImageNet-1k by Ross Wightman (timm)"
    widths = (32, 64, 96, 128)

    def _take(self, whole: Any) -> None:
        self.stem = nn.Sequential(whole.conv_stem, whole.bn1)
        self.stages = whole.blocks[: len(self.widths)]


class ConvNext(TimmBackbone):
    """ConvNeXt-T (Liu et al., 2022). It is too slow for a drone's computer, and meant for teachers."""

    name = "convnext_tiny.fb_in22k_ft_in1k"
    terms = "Apache-2.0; trained on ImageNet-22k and ImageNet-1k by Meta (Liu et al., 2022)"
    widths = (96, 192, 384, 768)

    def _take(self, whole: Any) -> None:
        self.stem, self.stages = whole.stem, whole.stages
        # Its stages' outputs differ greatly in scale, and the pyramid joins them.
        self.norms = nn.ModuleList(type(whole.head.norm)(width) for width in self.widths)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [norm(level) for norm, level in zip(self.norms, super().forward(x), strict=True)]


BACKBONES: dict[str, type[TimmBackbone]] = {"mobilenet": MobileNet, "convnext": ConvNext}
