"""Blur and block compression, as a moving camera and a video link leave them. Runs on the training device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 8
_YUV = ((0.299, 0.587, 0.114), (-0.169, -0.331, 0.5), (0.5, -0.419, -0.081))
_CHROMA_COARSENESS = 2.0


class Degrader:
    def __init__(self, device: torch.device) -> None:
        order = torch.arange(BLOCK, dtype=torch.float32)
        cosines = F.normalize(torch.cos(math.pi / BLOCK * order[:, None] * (order + 0.5)), dim=1)
        # One matrix takes a block's 8 x 8 x 3 values to its DCT coefficients in YUV.
        transform = torch.kron(torch.kron(cosines, cosines), torch.tensor(_YUV))
        steps = (1 + (order[:, None] + order) / 3)[..., None] * torch.tensor([1, *[_CHROMA_COARSENESS] * 2])
        encode = transform.T / steps.flatten()
        self._encode, self._decode = encode.to(device), encode.inverse().to(device)

    def __call__(self, images: Tensor, damage: Tensor) -> Tensor:
        """Changes the first K of N x 3 x H x W images. `damage` is K x 3: blur along x and y, and the finest step."""
        count = len(damage)
        if not count:
            return images
        blur_x, blur_y, step = damage.T[..., None, None, None]
        pixels = images[:count].permute(0, 2, 3, 1)
        pixels = self._compress(_blur(_blur(pixels, blur_x, 2), blur_y, 1), step)
        return torch.cat([pixels, images[count:].permute(0, 2, 3, 1)]).permute(0, 3, 1, 2)

    def _compress(self, pixels: Tensor, step: Tensor) -> Tensor:
        count, height, width, _ = pixels.shape
        blocks = pixels.reshape(count, height // BLOCK, BLOCK, width // BLOCK, BLOCK, 3).transpose(2, 3).flatten(3)
        blocks = ((blocks @ self._encode / step).round() * step) @ self._decode
        return blocks.reshape(*blocks.shape[:3], BLOCK, BLOCK, 3).transpose(2, 3).reshape(pixels.shape).clamp(0, 1)


def _blur(pixels: Tensor, amount: Tensor, dim: int) -> Tensor:
    return pixels.lerp((pixels.roll(1, dim) + pixels + pixels.roll(-1, dim)) / 3, amount)
