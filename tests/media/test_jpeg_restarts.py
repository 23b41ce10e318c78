import numpy as np
import pytest

from support.scenes import encode
from uavdet.errors import ImageError
from uavdet.media.images import read_image

DATA = encode(np.random.default_rng(0).integers(0, 256, (160, 320, 3), np.uint8), restart_marker_rows=1)


def test_a_hole_that_leaves_an_interval_too_long_is_an_error():
    start, end = DATA.rindex(b"\xff\xd2") - 200, DATA.rindex(b"\xff\xd4") + 200
    with pytest.raises(ImageError, match="cut off or damaged"):
        read_image(DATA[:start] + DATA[end:])


def test_a_webcams_padding_before_a_restart_marker_is_harmless():
    padded = DATA.replace(b"\xff\xd2", bytes(20) + b"\xff\xd2")
    np.testing.assert_array_equal(read_image(padded), read_image(DATA))
