from types import SimpleNamespace

import numpy as np
import pytest

from uavdet.training.scale import min_scale


def sample(width, *sides):
    boxes = np.float32([(0, 0, side, side / 2) for side in sides]).reshape(-1, 4)
    return SimpleNamespace(width=width, height=width * 3 // 4, boxes=boxes)


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([sample(1152, 400, 250, 90), sample(4000)], None),
        ([sample(1280, 20, 30, 200)], 1 / 3),
        ([sample(640, 20, 30)], 2 / 3),
        ([sample(320, 10)], 1),
        ([sample(4000, 48)], 0.5),
    ],
    ids=["large objects", "video frames", "thermal frames", "chips", "large stills"],
)
def test_the_scale_follows_the_data(samples, expected):
    assert min_scale(samples, 640) == pytest.approx(expected)
