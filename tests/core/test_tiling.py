import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scenes import PatchNetwork, detector_on, random_rows, scene
from uavdet import Detector, Options
from uavdet.artifacts.manifest import Manifest
from uavdet.errors import LimitError
from uavdet.frames import FrameStep
from uavdet.geometry import Framing, Size, iou
from uavdet.media.images import read_image
from uavdet.media.writers import video_writer
from uavdet.pipeline import merging
from uavdet.pipeline.cpu import CpuPipeline
from uavdet.pipeline.merging import merge
from uavdet.pipeline.nms import Found
from uavdet.pipeline.tiling import MAX_TILES, OVERLAP, plan

FRAMING = Framing.of(640, 32)
ENGINE = Framing(Size(960, 960), 32, (Size(960, 544), Size(960, 768), Size(768, 960)))


def regions_of(image, tile, framing=FRAMING, min_scale=1 / 3):
    return [view.region for view in plan(Size(*image), tile, framing, min_scale)]


def found_at(*rows):
    """Each row is a box, a class and a score."""
    table = np.float32([(*box, class_id, score) for box, class_id, score in rows]).reshape(-1, 6)
    return Found(table[:, :4], table[:, 5], table[:, 4].astype(np.int64), False)


@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(500, 3000) | st.just("auto"))
def test_equal_tiles_cover_the_image_and_overlap(width, height, side):
    whole, *tiles = regions_of((width, height), side)
    assert whole == (0, 0, width, height)
    if side != "auto":
        assert bool(tiles) == (max(width, height) > side)
        assert {tile.size for tile in tiles} <= {(min(side, width), min(side, height))}
    for axis, extent in enumerate((width, height) if tiles else ()):
        [length] = {tile.size[axis] for tile in tiles}
        starts = sorted({tile[axis] for tile in tiles})
        assert (starts[0], starts[-1]) == (0, extent - length)
        assert (np.diff(starts) <= length * (1 - OVERLAP) + 8).all()


@given(
    st.integers(300, 9000),
    st.floats(0.1, 1.8),
    st.floats(0.15, 1),
    st.sampled_from([FRAMING, Framing.of(960, 32), Framing.of((640, 384), 32), ENGINE]),
)
def test_the_scale_has_a_floor_and_no_cliff(width, aspect, min_scale, framing):
    width = min(width, round(3000 / min_scale))
    sizes = [Size(round(width * growth), round(width * growth * aspect)) for growth in (1, 1.02)]
    before, after = (plan(size, "auto", framing, min_scale)[-1].scale for size in sizes)
    assert min(before, after) >= 0.95 * min_scale
    assert 0.97 < after / before < 1.14


@pytest.mark.parametrize("size", [640, 960])
@pytest.mark.parametrize("image", [(1920, 1080), (1080, 1920), (640, 512)])
def test_a_model_that_records_no_scale_takes_1080p_whole(size, image):
    stored = f'{{"name": "m", "classes": ["a"], "architecture": {{}}, "input_size": {size}}}'
    min_scale = Manifest.parse(stored, "m").min_scale
    assert len(regions_of(image, "auto", Framing.of(size, 32), min_scale)) == 1
    assert plan(Size(4000, 3000), "auto", Framing.of(size, 32), min_scale)[-1].scale == 0.5


def test_a_model_of_large_objects_is_tiled_only_on_request(monkeypatch):
    detector = detector_on(CpuPipeline(network := PatchNetwork()), monkeypatch, min_scale=None)
    assert Manifest.parse(detector.manifest.model_dump_json(), "m").min_scale is None
    found = detector(np.zeros((2160, 3840), np.uint8))
    assert (len(network.shapes), detector.scale_warning(found)) == (1, None)
    assert len(regions_of((3840, 2160), 2000, min_scale=None)) > 1


def test_a_shrunk_live_frame_gets_a_warning(patches):
    frame, options = np.zeros((2160, 3840), np.uint8), patches.resolve(Options())
    assert "seen at 17%" in patches.scale_warning(patches(frame, FrameStep(options, live=True).options))
    asked = FrameStep(options.updated(tile="auto"), live=True)
    assert patches.scale_warning(patches(frame, asked.options)) is None


def test_the_tile_limit_refuses_a_number_but_never_auto():
    with pytest.raises(LimitError, match="tiles"):
        regions_of((4000, 3000), 64)
    assert len(regions_of((14000, 10000), "auto", Framing.of(64, 32))) <= 1 + MAX_TILES


@given(st.integers(0, 9999))
def test_objects_of_any_size_are_found_once_and_whole(seed):
    random = np.random.default_rng(seed)
    truth = np.empty((0, 4), np.float32)
    for side in np.geomspace(1500, 12, 80):
        size = side * random.uniform(0.4, 1, 2)
        corner = random.uniform(0, (4000, 3000) - size)
        box = np.float32([[*corner, *(corner + size)]])
        truth = truth if iou(box, truth).any() else np.vstack([truth, box])
    views, parts = plan(Size(4000, 3000), "auto", FRAMING, 1 / 3), []
    regions = [view.region for view in views]
    for region in regions:
        left, top, right, bottom = region.corners
        seen = truth.clip([left, top] * 2, [right, bottom] * 2).astype(np.float32)
        seen = seen[(seen[:, 2:] - seen[:, :2]).min(1) > 2]
        seen = seen[: 0 if region == regions[0] and seed % 2 else None]  # the whole-image pass may miss all
        parts.append(Found(seen, random.random(len(seen), np.float32), np.zeros(len(seen), np.int64), False))
    found = merge(views, parts)
    assert len(found.boxes) == len(truth)
    assert iou(truth, found.boxes).max(1).min() > 0.9
    assert (np.diff(found.scores) <= 0).all()


TWO_TILES = plan(Size(1800, 1000), 1000, FRAMING, None)


def test_two_tiles_that_name_one_object_differently_give_one_box():
    parts = [found_at(((850, 100, 900, 140), index, 0.3 + 0.1 * index)) for index in range(3)]
    assert merge(TWO_TILES, parts).class_ids.tolist() == [2]


def test_a_box_that_takes_its_partners_class_is_no_double():
    car, van = ((850, 100, 950, 200), 0, 0.5), ((872, 100, 972, 200), 1, 0.4)
    seen_as_van = ((836, 100, 936, 200), 1, 0.9)
    merged = merge(TWO_TILES, [found_at(seen_as_van), found_at(car, van), found_at()])
    assert merged.class_ids.tolist() == [1, 1]
    assert merging.without_doubles(merged, TWO_TILES[1:], 0.6).scores == pytest.approx([0.9])


def test_a_weak_box_of_a_tile_does_not_hide_a_confident_one():
    parts = [found_at(((100, 100, 200, 160), 0, 0.8)), found_at(((101, 100, 200, 161), 1, 0.16)), found_at()]
    found = merge(TWO_TILES, parts)
    assert (found.boxes.tolist(), found.class_ids.tolist()) == ([[101, 100, 200, 161]], [0])
    assert found.scores == pytest.approx([0.8])


def test_a_tile_does_not_add_the_wheel_of_a_large_car():
    car, wheel = ((100, 100, 600, 400), 0, 0.8), ((150, 320, 230, 400), 1, 0.4)
    seen_whole, tiny = ((500, 200, 560, 380), 2, 0.5), ((300, 200, 310, 220), 2, 0.3)
    found = merge(TWO_TILES, [found_at(car, seen_whole), found_at(seen_whole, wheel, tiny), found_at()])
    assert found.boxes.tolist() == [list(box) for box, _, _ in (car, seen_whole, tiny)]


def test_a_class_filter_does_not_bring_back_a_runner_up(monkeypatch):
    detector = detector_on(CpuPipeline(PatchNetwork()), monkeypatch)
    yellow = scene(640, 360, [(10, 10, 90, 60), (10, 10, 88, 60)])
    assert (detector(yellow).labels, detector(yellow, classes="green").labels) == (["red"], [])


@pytest.mark.slow
def test_merging_is_bounded_and_says_so(monkeypatch):
    class Noise:
        def run(self, tensor):
            return [rows[None] for rows in random_rows(0, 9000, extent=600)]

    monkeypatch.setattr(merging, "MAX_IN_ALL", 10_000)
    detector = detector_on(CpuPipeline(Noise()), monkeypatch)
    tracemalloc.start()
    found = detector(np.zeros((1000, 1100), np.uint8), conf=0, iou=1, max_detections=100_000, tile=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.truncated
    assert 3000 < len(found) <= 10_000
    assert peak < 100 * 2**20


def test_tiles_find_what_shrinking_erases_in_stills_and_video(patches, tmp_path):
    boxes = [(x, y, x + 4, y + 4) for x in range(4, 3840, 450) for y in range(4, 2160, 400)]
    image = scene(3840, 2160, boxes)
    assert sorted(patches(image).boxes.tolist()) == sorted(map(list, boxes))
    assert len(patches(image, tile="off")) < len(boxes) / 2
    with video_writer(tmp_path / "4k.mp4", 25) as writer:
        writer.write(image, 0)
    [(frame, found)] = patches.video(tmp_path / "4k.mp4")
    assert found.scale == 0.5
    assert len(found) == len(patches(frame.pixels)) > 0.9 * len(boxes)


@pytest.mark.slow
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
