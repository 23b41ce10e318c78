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
from uavdet.training import augment, augment_cpu
from uavdet.training.augment import draw
from uavdet.training.degrade import Degrader
from uavdet.training.mosaic import Mosaic
from uavdet.training.palettes import random_palette
from uavdet.training.pool import ImagePool
from uavdet.training.views import Viewer


def filled(samples, budget=2**30, size=128):
    viewer = Viewer(samples, Framing.of(size, 32), min_scale=1 / 3)
    pool = ImagePool(samples, viewer, budget, torch.device("cpu"), np.random.default_rng(0))
    list(pool.fill())
    return closing(pool)


def drawn(pool, plan, crop):
    images, ignored = draw(pool.pixels, *map(torch.from_numpy, plan[:4]), crop)
    return images.permute(0, 2, 3, 1).numpy(), ignored.numpy()


@pytest.fixture(scope="module")
def samples(shapes):
    return datasets.load(shapes).samples


@pytest.fixture(scope="module")
def pool(samples):
    """Here the blue boxes are ignored regions as well."""
    with filled([replace(s, ignored=s.boxes[s.class_ids == 1]) for s in samples]) as pool:
        yield pool


@given(seed=st.integers(0, 2**32), mild=st.booleans())
def test_labels_and_ignored_flags_follow_the_pixels(pool, seed, mild):
    plan = Mosaic(3, 96, turned_share=0.5).plan(pool.views, np.random.default_rng(seed), mild=mild)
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
    plan.cells[:] = [5, 0, 128, 96, 1, 1, 0, 0, 1, 0, 1, 1, 1]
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


@pytest.mark.parametrize("thermal", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_opencv_draws_what_the_gpu_s_arithmetic_draws(pool, seed, thermal):
    plan = Mosaic(4, 96, turned_share=0.75, thermal=thermal).plan(pool.views, np.random.default_rng(seed))
    parts = pool.pixels, *map(torch.from_numpy, (plan.centres, plan.cells, plan.palettes)), 96
    (images, ignored), (expected, expected_ignored) = augment_cpu.draw_crops(*parts), augment.draw_crops(*parts)
    assert (images - expected).abs().mean() < 1 / 255
    assert ((images - expected).abs() > 0.06).float().mean() < 1e-3
    assert (ignored != expected_ignored).float().mean() < 0.02  # they round an edge differently


def test_the_asked_share_of_scenes_is_turned(pool):
    for share in (0, 0.5):
        cells = Mosaic(100, 96, turned_share=share).plan(pool.views, np.random.default_rng(0)).cells
        turns = 2 * cells[..., 1].astype(int) + (cells[..., 5] < 0)
        assert np.bincount(turns.ravel(), minlength=4) / 400 == pytest.approx([1 - share, *[share / 3] * 3], abs=0.06)


def test_palettes_are_white_hot_black_hot_or_colours():
    rng = np.random.default_rng(0)
    palettes = np.array([random_palette(rng) for _ in range(300)])
    assert palettes.min() >= 0 and palettes.max() <= 1
    grey = np.ptp(palettes, axis=2).max(1) == 0
    rising = palettes[:, -1, 0] > palettes[:, 0, 0]
    assert [(grey & rising).mean(), (grey & ~rising).mean()] == pytest.approx([0.3, 0.2], abs=0.07)


def test_blur_and_compression_take_detail_from_the_first_crops_only():
    images = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0)) * 0.1 + 0.4
    damage = torch.tensor([[0, 0, 1e-5], [1, 0, 1e-5], [0, 0, 0.08]])
    clean, blurred, compressed, untouched = Degrader(torch.device("cpu"))(images, damage)
    torch.testing.assert_close(clean, images[0], atol=1e-3, rtol=0)
    torch.testing.assert_close(blurred[..., 1], images[1, ..., :3].mean(-1), atol=1e-3, rtol=0)
    assert compressed.std() < 0.6 * images[2].std()
    assert abs(compressed.mean() - images[2].mean()) < 0.01
    assert torch.equal(untouched, images[3])
