import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scenes import scene
from uavdet import Detector
from uavdet.errors import LimitError
from uavdet.geometry import Framing, Region, Size, iou
from uavdet.media.images import read_image
from uavdet.pipeline.nms import Found
from uavdet.pipeline.tiling import MAX_TILES, OVERLAP, merge, plan

FRAMING = Framing.of(640, 32)


@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(500, 3000))
def test_equal_tiles_cover_the_image_and_overlap(width, height, side):
    whole, *tiles = plan(Size(width, height), side, FRAMING)
    assert whole == (0, 0, width, height)
    assert bool(tiles) == (max(width, height) > side)
    assert {tile.size for tile in tiles} <= {(min(side, width), min(side, height))}
    for axis, extent in enumerate((width, height) if tiles else ()):
        starts = sorted({tile[axis] for tile in tiles})
        assert (starts[0], starts[-1]) == (0, extent - min(side, extent))
        assert (np.diff(starts) <= side * (1 - OVERLAP) + 8).all()


@pytest.mark.parametrize(
    ("image", "tiles"), [((640, 512), 0), ((1920, 1080), 0), ((1080, 1920), 0), ((4000, 3000), 12), ((6000, 400), 6)]
)
def test_auto_leaves_video_frames_whole(image, tiles):
    assert len(plan(Size(*image), "auto", FRAMING)) == 1 + tiles
    assert len(plan(Size(*image), "off", FRAMING)) == 1


def test_the_tile_limit_refuses_a_number_but_never_auto():
    with pytest.raises(LimitError, match="tiles"):
        plan(Size(4000, 3000), 64, FRAMING)
    assert len(plan(Size(14000, 10000), "auto", Framing.of(64, 32))) <= 1 + MAX_TILES


@given(st.integers(0, 9999))
def test_objects_of_any_size_are_found_once_and_whole(seed):
    random = np.random.default_rng(seed)
    truth = np.empty((0, 4), np.float32)
    for side in np.geomspace(1500, 12, 80):
        size = side * random.uniform(0.4, 1, 2)
        corner = random.uniform(0, (4000, 3000) - size)
        box = np.float32([[*corner, *(corner + size)]])
        truth = truth if iou(box, truth).any() else np.vstack([truth, box])
    regions, parts = plan(Size(4000, 3000), "auto", FRAMING), []
    for region in regions:
        left, top, right, bottom = region.corners
        seen = truth.clip([left, top] * 2, [right, bottom] * 2).astype(np.float32)
        seen = seen[(seen[:, 2:] - seen[:, :2]).min(1) > 2]
        seen = seen[: 0 if region == regions[0] and seed % 2 else None]  # the whole-image pass may miss all
        parts.append(Found(seen, random.random(len(seen), np.float32), np.zeros(len(seen), np.int64), False))
    found = merge(regions, parts)
    assert len(found.boxes) == len(truth)
    assert iou(truth, found.boxes).max(1).min() > 0.9
    assert (np.diff(found.scores) <= 0).all()


def test_two_tiles_that_name_one_object_differently_give_one_box():
    regions = [Region(0, 0, 1800, 1000), Region(0, 0, 1000, 1000), Region(800, 0, 1000, 1000)]
    box = np.float32([[850, 100, 900, 140]])
    parts = [Found(box.copy(), np.float32([0.3 + 0.1 * index]), np.array([index]), False) for index in range(3)]
    assert merge(regions, parts).class_ids.tolist() == [2]


def test_tiles_find_what_shrinking_erases(patches):
    boxes = [(x, y, x + 4, y + 4) for x in range(4, 4000, 450) for y in range(4, 3000, 400)]
    image = scene(4000, 3000, boxes)
    assert sorted(patches(image).boxes.tolist()) == sorted(map(list, boxes))
    assert len(patches(image, tile="off")) < len(boxes) / 2


def test_nine_real_frames_joined_keep_their_objects_without_doubles(frames):
    pictures = [picture for picture in map(read_image, frames[::7]) if picture.shape == (765, 1360, 3)][:9]
    detector = Detector()
    alone = np.vstack(
        [
            detector(picture, conf=0.5).boxes + np.float32([index % 3 * 1360, index // 3 * 765] * 2)
            for index, picture in enumerate(pictures)
        ]
    )
    joined = detector(np.vstack([np.hstack(pictures[row : row + 3]) for row in (0, 3, 6)]))
    assert len(alone) > 50
    assert (iou(alone, joined.boxes).max(1) > 0.5).mean() >= 0.9
    same_class = joined.class_ids[:, None] == joined.class_ids
    assert not (np.triu(iou(joined.boxes, joined.boxes) * same_class, 1) > 0.65).any()
