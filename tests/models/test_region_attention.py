import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from uavdet.models.hybrid.region_attention import RegionAttention, Router

WIDTH, HEAD = 64, 32


def projected(height, width, **layout):
    torch.manual_seed(0)
    attention = RegionAttention(WIDTH, **layout).eval().requires_grad_(False)
    x = 4 * torch.randn(2, WIDTH, height, width)
    return attention, x, [part(x).permute(0, 2, 3, 1) for part in (attention.query, attention.key, attention.value)]


def attend(q, k, v):
    """Eq. 9 on cells x channels, head by head."""
    heads = zip(q.split(HEAD, 1), k.split(HEAD, 1), v.split(HEAD, 1), strict=True)
    return torch.cat([(q @ k.T / math.sqrt(HEAD)).softmax(1) @ v for q, k, v in heads], 1)


@pytest.mark.parametrize(
    ("height", "width", "layout"),
    [
        pytest.param(8, 12, {"side": 4, "top_k": 5}, id="exact"),
        pytest.param(7, 10, {"side": 4, "top_k": 5}, id="padded"),
        pytest.param(9, 11, {"grid": 3, "top_k": 8}, id="grid, padded"),
        pytest.param(4, 8, {"side": 4}, id="fewer regions than k"),
        pytest.param(3, 5, {"side": 4}, id="fewer regions than k, padded"),
        pytest.param(1, 1, {"grid": 7}, id="one cell"),
    ],
)
def test_equals_dense_attention_when_k_covers_all_regions(height, width, layout):
    attention, x, maps = projected(height, width, **layout)
    dense = torch.stack([attend(*(t[n].flatten(0, 1) for t in maps)) for n in range(len(x))])
    torch.testing.assert_close(attention(x), attention.out(dense).unflatten(1, (height, width)))


@pytest.mark.parametrize(
    ("height", "width", "layout", "tall", "wide"),
    [
        pytest.param(12, 16, {"side": 4}, 4, 4, id="exact"),
        pytest.param(13, 14, {"side": 4}, 4, 4, id="padded"),
        pytest.param(14, 21, {"grid": 7}, 2, 3, id="grid, exact"),
        pytest.param(20, 22, {"grid": 7}, 3, 4, id="grid, padded"),
    ],
)
def test_equals_a_plain_loop(height, width, layout, tall, wide):
    attention, x, (q, k, v) = projected(height, width, **layout)
    corners = itertools.product(range(0, height, tall), range(0, width, wide))
    regions = [(slice(top, top + tall), slice(left, left + wide)) for top, left in corners]
    expected = torch.empty_like(q)
    for n in range(len(x)):
        queries, keys, values = ([t[n][region].flatten(0, 1) for region in regions] for t in (q, k, v))
        for i, region in enumerate(regions):
            cosines = [float((F.normalize(queries[i]) @ F.normalize(key).T).mean()) for key in keys]  # eq. 4
            others = sorted((j for j in range(len(regions)) if j != i), key=cosines.__getitem__, reverse=True)
            chosen = [i, *others[:3]]
            y = attend(queries[i], torch.cat([keys[j] for j in chosen]), torch.cat([values[j] for j in chosen]))
            expected[n][region] = y.reshape(expected[n][region].shape)
    torch.testing.assert_close(attention(x), attention.out(expected))


def test_routing_tells_apart_scores_that_tie_in_16_bits():
    angles = torch.tensor([0.0, 0.008, 0.002, 0.006, 0.004, 0.01])
    vectors = torch.stack([angles.cos(), angles.sin()], 1)[:, None].half()
    with torch.autocast("cpu", torch.bfloat16):
        assert Router(3)(vectors, vectors, None, 6)[0, 0].tolist() == [0, 2, 4, 3]


def test_bfloat16_on_a_cpu_agrees_with_float32():
    attention, x, _ = projected(8, 12, side=4, top_k=5)  # all regions, so that rounding cannot change a route
    with torch.autocast("cpu", torch.bfloat16):
        mixed = attention(x)
    torch.testing.assert_close(mixed.float(), attention(x), atol=0.02, rtol=0.02)
