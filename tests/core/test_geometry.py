import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uavdet.errors import OptionError
from uavdet.geometry import PAD_VALUE, Framing, Region, Size, iou, render, restore

sizes = st.builds(Size, st.integers(1, 9000), st.integers(1, 9000))


@given(sizes, st.integers(32, 2000), st.sampled_from([32, 64]))
def test_long_side_is_met_on_the_smallest_canvas(image, long_side, multiple):
    resized, canvas, _ = Framing.of(long_side, multiple).place(image)
    assert max(resized) == long_side
    for side, padded, source in zip(resized, canvas, image, strict=True):
        assert padded % multiple == 0
        assert 0 <= padded - side < multiple
        assert abs(side - source * long_side / max(image)) <= 1


@given(sizes, sizes)
def test_the_resized_area_restores_to_the_region(corner, size):
    region = Region(*corner, *size)
    placement = Framing.of(640, 32).place(size)
    boxes = np.array([[0, 0, *placement.resized], [-50, -50, 9999, 9999]], np.float32)
    assert np.allclose(restore(boxes, placement, region), region.corners, atol=0.01)


@pytest.mark.parametrize(
    ("image", "canvas"), [((1920, 1080), (640, 384)), ((4000, 3000), (640, 640)), ((1080, 1920), (640, 640))]
)
def test_fixed_canvases_keep_the_scale_and_then_save_work(image, canvas):
    framing = Framing(Size(640, 640), 32, (Size(640, 640), Size(640, 384)))
    assert framing.place(Size(*image)).canvas == canvas


def test_render_averages_and_pads():
    stripes = np.zeros((90, 192, 3), np.uint8)
    stripes[:, ::3] = 240
    canvas = render(stripes, Framing.of(64, 32).place(Size(192, 90)))
    assert (canvas[:30] == 80).all()
    assert (canvas[30:] == PAD_VALUE).all()


@pytest.mark.parametrize(("long_side", "levels"), [(64, {80}), (128, {0, 60, 180})])
def test_a_bilinear_framing_averages_only_below_half_size(long_side, levels):
    stripes = np.zeros((96, 192, 3), np.uint8)
    stripes[:, ::3] = 240
    placement = Framing(Size(long_side, long_side), 32, bilinear=True).place(Size(192, 96))
    assert set(np.unique(render(stripes, placement))) <= levels


@pytest.mark.parametrize("size", [0, -640, 31, 5000, (640, 0)])
def test_senseless_sizes_are_refused(size):
    with pytest.raises(OptionError, match="size must be"):
        Framing.of(size, 32)


def test_iou():
    boxes = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 5, 5]], np.float32)
    assert np.allclose(iou(boxes, boxes), [[1, 1 / 3, 0], [1 / 3, 1, 0], [0, 0, 0]])
