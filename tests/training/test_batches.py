import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.shapes import write_shapes
from uavdet import datasets
from uavdet.geometry import PAD_VALUE, Framing
from uavdet.media.images import read_image
from uavdet.training.augment import draw
from uavdet.training.mosaic import Mosaic
from uavdet.training.pool import ImagePool
from uavdet.training.views import Viewer


def filled(samples, budget=2**30, size=128):
    viewer = Viewer(samples, Framing.of(size, 32), min_scale=1 / 3)
    pool = ImagePool(samples, viewer, budget, torch.device("cpu"), np.random.default_rng(0))
    list(pool.fill())
    return closing(pool)


def drawn(pool, plan, crop):
    images, ignored = draw(pool.pixels, *map(torch.from_numpy, plan[:3]), crop)
    return images.permute(0, 2, 3, 1).numpy(), ignored.numpy()


@pytest.fixture(scope="module")
def samples(shapes):
    return datasets.load(shapes).samples


@pytest.fixture(scope="module")
def pool(samples):
    """Here the blue boxes are ignored regions as well."""
    with filled([replace(s, ignored=s.boxes[s.class_ids == 1]) for s in samples]) as pool:
        yield pool


@given(seed=st.integers(0, 2**32), calm=st.booleans())
def test_labels_and_ignored_flags_follow_the_pixels(pool, seed, calm):
    plan = Mosaic(3, 96).plan(pool.views, np.random.default_rng(seed), calm=calm)
    images, ignored = drawn(pool, plan, 96)
    redness = images[..., 0] - images[..., 2]
    assert len(plan.labels)
    for image, class_id, x1, y1, x2, y2 in plan.labels.round().astype(int):
        inner = image, slice(y1 + 2, y2 - 2), slice(x1 + 2, x2 - 2)
        assert (redness[inner] * (1 - 2 * class_id) > 0.1).all()
        assert (ignored[inner] == class_id).all()


def test_a_plain_cell_is_the_image_and_then_padding(pool, samples):
    plan = Mosaic(1, 128).plan(pool.views, np.random.default_rng(0))
    plan.centres[:] = 128
    plan.cells[:] = [5, 128, 96, 1, 1, 0, 0, 1, 0, 1, 1, 1]
    image = (drawn(pool, plan, 128)[0][0] * 255).round()
    assert np.array_equal(image[:96], read_image(samples[5].path))
    assert (image[96:] == PAD_VALUE).all()


def test_mixup_blends_two_scenes_and_keeps_the_labels_of_both(pool):
    mixed, apart = (mosaic.plan(pool.views, np.random.default_rng(1)) for mosaic in (Mosaic(2, 96, 1), Mosaic(3, 96)))
    (first, second, extra), weight = drawn(pool, apart, 96)[0], mixed.blend[0]
    np.testing.assert_allclose(drawn(pool, mixed, 96)[0], [first + weight * (extra - first), second], atol=1e-5)
    assert 2 in apart.labels[:, 0]
    assert np.array_equal(mixed.labels[:, 0], apart.labels[:, 0] % 2)


def test_images_that_do_not_fit_take_turns_with_their_own_labels(samples):
    unseen = {sample.boxes.astype(float).tobytes(): sample for sample in samples}
    with filled(samples, budget=3 * 4 * 128 * 96) as pool:
        deadline = time.monotonic() + 60
        while unseen and time.monotonic() < deadline:
            assert len(pool.views) == len(pool.pixels) == 3
            for view, pixels in zip(pool.views, pool.pixels, strict=True):
                if sample := unseen.pop(view.boxes.tobytes(), None):
                    assert np.array_equal(
                        pixels.numpy().view(np.uint8).reshape(96, 128, 4)[..., :3], read_image(sample.path)
                    )
            pool.refresh(2)
    assert not unseen


def test_a_large_still_is_also_learnt_at_the_scale_of_its_tiles(tmp_path):
    (sample,) = datasets.load(write_shapes(tmp_path / "large", count=1, size=(900, 600))).samples
    with filled([sample]) as pool:
        widths = [width for view in pool.views for width in (view.boxes[:, 2] - view.boxes[:, 0]) * view.scale]
    assert max(widths) == pytest.approx((sample.boxes[:, 2] - sample.boxes[:, 0]).max() / 2, rel=0.01)
