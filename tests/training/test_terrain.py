from argparse import Namespace
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support.shapes import write_shapes
from uavdet import Detections, datasets
from uavdet.artifacts.manifest import Manifest
from uavdet.errors import DatasetError
from uavdet.media.images import read_image
from uavdet.training.data import load_splits
from uavdet.training.terrain import __main__ as terrain
from uavdet.training.terrain.mining import PATCH, mine
from uavdet.training.terrain.pasting import Cutout, cut_out, paste


class Jumpy:
    """A detector that sees an object every 100 pixels."""

    manifest = Manifest(name="jumpy", classes=("red", "blue"), architecture={}, input_size=3 * PATCH)

    def __init__(self, *_):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def __call__(self, pixels, **_):
        corners = np.mgrid[: pixels.shape[1] : 100, : pixels.shape[0] : 100].reshape(2, -1).T.astype(np.float32)
        scores, class_ids = np.full(len(corners), 0.5, np.float32), np.zeros(len(corners), np.int64)
        return Detections(np.hstack([corners, corners + 9]), scores, class_ids, ("red", "blue"), *pixels.shape[1::-1])


def redness(pixels):
    return pixels[..., 0].astype(int) - pixels[..., 1]


@pytest.fixture(scope="module")
def ground(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("terrain") / "ground", count=3, size=(1200, 900))


@pytest.fixture(scope="module")
def discs(tmp_path_factory):
    """The shapes, with their corners cut off, as a rectangle has no outline to find."""
    folder = write_shapes(tmp_path_factory.mktemp("terrain") / "discs")
    for sample in datasets.load(folder).samples:
        pixels = read_image(sample.path).copy()
        for x1, y1, x2, y2 in sample.boxes.astype(int):
            y, x = np.ogrid[-1 : 1 : (y2 - y1) * 1j, -1 : 1 : (x2 - x1) * 1j]
            pixels[y1:y2, x1:x2][x**2 + y**2 > 1] = 115
        Image.fromarray(pixels).save(sample.path)
    return folder


def test_no_mined_patch_holds_a_real_object(ground):
    sample = datasets.load(ground).samples[0]

    def reddest(sample):
        mined = [patch for seed in range(8) for _, patch in mine(Jumpy(), sample, np.random.default_rng(seed))]
        return max(redness(patch).max() for patch in mined)

    assert reddest(sample) < 70 < reddest(replace(sample, boxes=sample.boxes[:0]))


@pytest.mark.parametrize("seed", range(8))
def test_a_pasted_object_fills_its_box(seed):
    mask = np.pad(np.ones((40, 12), np.float32), 6)
    patch = np.full((PATCH, PATCH, 3), 100, np.uint8)
    cutout = Cutout(np.full((*mask.shape, 3), (250, 0, 0), np.uint8), mask, 100)
    left, top, width, height = paste(cutout, patch, np.random.default_rng(seed))
    rows, columns = np.nonzero(redness(patch) > 50)
    seen = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    assert seen == pytest.approx((left, top, left + width, top + height), abs=1)


def test_cutouts_hold_the_object_alone(discs):
    cutouts = [cutout for sample in datasets.load(discs).samples for cutout in cut_out(sample, 0, 3)]
    assert cutouts
    assert all((redness(cutout.pixels)[cutout.mask > 0] > 100).mean() > 0.95 for cutout in cutouts)


def test_the_written_set_joins_the_training_set_but_not_its_validation(discs, ground, tmp_path, monkeypatch):
    monkeypatch.setattr(terrain, "Detector", Jumpy)
    out = tmp_path / "mined"
    flags = Namespace(dataset=discs, terrain=ground, model="", paste=["Red"], out=out, looks=2, pictures=3)
    assert terrain.run(flags) == 0
    train, val = load_splits(discs, 0.25, [out])
    added = [sample for sample in train.samples if sample.path.parent == out]
    assert (len(train), len(added), len(val)) == (12, 3, 3)
    for sample in added:
        assert not sample.class_ids.any()
        for x1, y1, x2, y2 in sample.boxes.astype(int):
            assert redness(read_image(sample.path))[(y1 + y2) // 2, (x1 + x2) // 2] > 100


def test_more_data_sets_are_joined_by_class_name(shapes, tmp_path):
    swapped = write_shapes(tmp_path / "swapped", count=1, names=("Blue", "Red"))
    train, _ = load_splits(shapes, 0, [swapped])
    assert train.samples[-1].class_ids.tolist() == [1, 0]
    with pytest.raises(DatasetError, match="'green'"):
        load_splits(shapes, 0, [write_shapes(tmp_path / "other", count=1, names=("red", "green"))])
