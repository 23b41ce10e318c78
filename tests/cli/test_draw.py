import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uavdet import draw

BLACK = np.zeros((200, 400, 3), np.uint8)


def drawn(label, *boxes, pixels=BLACK):
    found = [{"box": box, "score": 0.5, "class_id": 3, "label": label} for box in boxes or [[150, 100, 180, 140]]]
    return draw.annotate(pixels, {"detections": found})


def test_a_box_gets_an_outline_a_label_and_a_legend_on_a_copy():
    picture = drawn("car")
    for y, x in ((120, 150), (140, 165)):
        assert tuple(picture[y, x]) == draw.colour_of(3)
    assert picture[86:99, 150:200].any() and picture[:13, :50].any()
    assert not picture[102:138, 152:178].any() and not BLACK.any()


def test_the_legend_makes_way_for_objects():
    picture = drawn("car", [2, 2, 30, 30])
    assert not picture[4:28, 4:28].any()
    assert picture[:13, -50:].any()


def test_what_lies_under_a_label_or_the_legend_can_still_be_seen():
    contrast = drawn("pedestrian", pixels=BLACK + 200).astype(int) - drawn("pedestrian")
    for covered in (contrast[87:100, 150:230], contrast[:13, :70]):
        assert (covered.min(axis=2) >= 80).mean() > 0.7


def test_a_thick_outline_leaves_a_small_object_clear():
    picture = drawn("car", [2000, 100, 2006, 106], pixels=np.zeros((200, 5000, 3), np.uint8))
    assert picture[103, 1996].any() and not picture[100:106, 2000:2006].any()


def test_labels_never_cover_objects():
    crowd = [[x, y, x + 12, y + 12] for x in range(100, 300, 14) for y in range(60, 150, 14)]
    picture = drawn("pedestrian", *crowd)
    assert not any(picture[y1 + 1 : y2, x1 + 1 : x2].any() for x1, y1, x2, y2 in crowd)


@pytest.mark.parametrize("pair", [("piéton", "piëton"), ("кот", "кит"), ("行人", "汽车")])
def test_names_beyond_ascii_are_drawn_as_written(pair):
    if not all(draw._font(name, 11) for name in pair):
        pytest.skip(f"needs a font for {pair[0]}")
    assert (drawn(pair[0]) != drawn(pair[1])).any()


def test_a_name_that_no_font_has_gives_way_to_the_class_id():
    assert (drawn("\U00013000") == drawn("class 3")).all()


@given(st.integers(1, 80), st.integers(1, 80), st.lists(st.floats(0, 1), min_size=4, max_size=4), st.text(max_size=9))
def test_any_box_and_name_fit_any_picture(width, height, corners, name):
    (x1, x2), (y1, y2) = sorted(corners[:2]), sorted(corners[2:])
    pixels = BLACK[:height, :width]
    picture = drawn(name, [x1 * width, y1 * height, x2 * width, y2 * height], pixels=pixels)
    assert picture.shape == pixels.shape and picture.any()
