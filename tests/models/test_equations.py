"""CARAFE and fusion against plain loops over the papers' equations."""

import itertools
import math

import pytest
import torch

from uavdet.models.fa.carafe import Carafe
from uavdet.models.hybrid.fusion import Fusion


@torch.no_grad()
def test_carafe_reassembles_each_pixel_with_its_own_kernel():
    torch.manual_seed(0)
    carafe, x = Carafe(6).eval(), torch.randn(2, 6, 4, 7)
    torch.nn.init.normal_(carafe.encode.weight, std=0.3)
    logits = carafe.encode(carafe.compress(x))
    expected = torch.zeros(2, 6, 8, 14)
    for row, column in itertools.product(range(8), range(14)):
        subpixel = 2 * (row % 2) + column % 2
        kernel = logits[:, 25 * subpixel : 25 * subpixel + 25, row // 2, column // 2].softmax(1)
        for tap, (down, right) in enumerate(itertools.product(range(-2, 3), repeat=2)):
            i, j = row // 2 + down, column // 2 + right
            if 0 <= i < 4 and 0 <= j < 7:
                expected[:, :, row, column] += kernel[:, tap, None] * x[:, :, i, j]
    torch.testing.assert_close(carafe(x), expected)


@pytest.mark.parametrize("kind", ["add", "concat", "interleave", "context", "attention", "reduced"])
@torch.no_grad()
def test_fusion_follows_equations_14_to_18(kind):
    torch.manual_seed(0)
    fusion = Fusion(4, kind).eval()
    local, distant = torch.randn(2, 2, 4, 3, 5) + torch.randn(2, 2, 4, 1, 1)
    joined = torch.empty(2, 8, 3, 5)
    joined[:, 0::2], joined[:, 1::2] = local, distant  # eq. 14
    means = joined.sum((2, 3)) / 15  # eq. 15
    context = math.sqrt(8) * means / (means.square().sum(1, True) + 8e-5).sqrt()  # eq. 16

    def attended():
        taps = fusion.mix.weight.flatten()
        mixed = [sum(taps[j - i + 2] * context[:, j] for j in range(8) if abs(j - i) <= 2) for i in range(8)]  # eq. 17
        return joined * torch.stack(mixed, 1).sigmoid()[..., None, None]  # eq. 18

    expected = {
        "add": lambda: local + distant,
        "concat": lambda: torch.cat([local, distant], 1),
        "interleave": lambda: joined,
        "context": lambda: joined * context.sigmoid()[..., None, None],
        "attention": attended,
        "reduced": lambda: fusion.reduce(attended()),
    }[kind]()
    torch.testing.assert_close(fusion(local, distant), expected)
    assert expected.shape[1] == fusion.outputs
