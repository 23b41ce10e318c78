import lap
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scenes import encode
from support.traffic import HEIGHT, SIZE, WIDTH, picture, pose
from uavdet import Detections, Options
from uavdet.detections import NO_TRACK
from uavdet.frames import FrameStep
from uavdet.geometry import Size
from uavdet.tracking.assignment import assign, nearby
from uavdet.tracking.camera import CameraMotion, project, small_grey

STILL = picture()
NO_BOXES = np.empty((0, 4), np.float32)
CORNERS = np.array([(40, 40), (280, 40), (160, 150)], float)


def found_at(*objects):
    """Each is a centre's x and y, and optionally a class and a score. They are 20 x 12 pixels."""
    table = np.float32([(*item, *(0, 0.8)[len(item) - 2 :]) for item in objects]).reshape(-1, 4)
    boxes = table[:, [0, 1, 0, 1]] + np.float32([-10, -6, 10, 6])
    return Detections(boxes, table[:, 3], table[:, 2].astype(np.int64), ("car", "van", "rider"), *SIZE)


def tracked(frames, rate=30, **options):
    step = FrameStep(Options(**{"conf": 0.25} | options), track=True)
    return [step.finish(found_at(*objects), STILL, index, index / rate) for index, objects in enumerate(frames)]


def ids_of(results):
    return [found.track_ids.tolist() for found in results]


def test_an_id_is_null_until_confirmed_and_then_stays():
    results = tracked([(20 + 3 * frame, 50)] for frame in range(20))
    assert [found.to_dict()["detections"][0]["track_id"] for found in results] == [None] * 2 + [1] * 18
    assert Detections.from_dict(results[0].to_dict()).track_ids.tolist() == [NO_TRACK]


@pytest.mark.parametrize("conf", [0.05, 0.25, 0.78])
def test_any_threshold_confirms_a_steady_object(conf):
    assert ids_of(tracked([[(50, 50)]] * 5, conf=conf))[-1] == [1]


def test_a_flicker_gets_no_id():
    assert set(sum(ids_of(tracked([[(50, 50, 0, 0.4)], [], []] * 20)), [])) == {NO_TRACK}  # noqa: RUF017


def test_weak_boxes_carry_a_track_round_a_corner_but_start_none_and_are_not_shown():
    weak = [[(60, 50 + frame, 0, 0.2), (200, 100, 0, 0.2)] for frame in range(90)]
    results = tracked([[(50 + frame, 50)] for frame in range(10)] + weak + [[(60, 140)]])
    assert ids_of(results)[9:] == [[1], *[[]] * 90, [1]]


def test_a_hidden_object_keeps_its_id_for_two_seconds():
    def drive(hidden):
        return [[] if 20 <= frame < 20 + hidden else [(30 + 2 * frame, 50)] for frame in range(25 + hidden)]

    assert (ids_of(tracked(drive(40)))[-1], ids_of(tracked(drive(70)))[-1]) == ([1], [2])


def test_objects_that_pass_each_other_keep_their_ids():
    results = tracked(([(40 + 12 * frame, 50), (280 - 12 * frame, 56)] for frame in range(20)), rate=6)
    assert ids_of(results)[1:] == [[1, 2]] * 19


def test_a_car_that_enters_does_not_take_the_id_of_one_that_left():
    leaving = [[(min(270 + 2 * frame, 310), 50)] for frame in range(24)]
    entering = [[(310 - 2 * frame, 50)] for frame in range(10)]
    assert ids_of(tracked([*leaving, *[[]] * 15, *entering]))[-1] == [2]


def test_a_class_is_settled_over_the_life_of_a_track_and_then_filtered():
    frames = [[(50, 50, int(frame % 4 == 3))] for frame in range(12)]
    assert [found.labels for found in tracked(frames, classes="car")] == [["car"]] * 12
    assert not any(map(len, tracked(frames, classes="van")))


def test_a_rider_and_a_bike_are_two_tracks_and_a_second_label_is_none():
    frames = [[(50, 50, 0, 0.9), (50, 46, 2, 0.8), (50, 50, 1, 0.7)]] * 6
    assert ids_of(tracked(frames))[-1] == [1, 2, NO_TRACK]


def test_the_cap_applies_after_tracking():
    found = tracked([[(50, 50), (150, 50)]] * 4, max_detections=1)[-1]
    assert (found.track_ids.tolist(), found.truncated) == ([1], True)


@pytest.mark.parametrize("encoded", [False, True])
def test_ids_survive_dropped_frames_under_a_camera_that_jerks_and_turns(encoded):
    random, step, results = np.random.default_rng(0), FrameStep(Options(conf=0.25), track=True), []
    for index in range(0, 100, 5):
        camera = pose(*random.integers(-20, 21, 2), degrees=index / 2)
        centres = np.array([(100 + index + 26 * car, 90 + 16 * lane, 1) for car in range(2) for lane in range(2)])
        pixels = picture(camera=camera)
        found = found_at(*(centres @ camera.T))
        results.append(step.finish(found, encode(pixels) if encoded else pixels, index, index / 30))
    assert ids_of(results)[1:] == [[1, 2, 3, 4]] * 19


def test_time_that_starts_again_or_is_missing_does_not_end_tracks():
    step = FrameStep(Options(conf=0.25), track=True)
    times = [5.0, 5.1, 5.2, 0.0, 0.0, None, None]
    assert [step.finish(found_at((50, 50)), STILL, *stamp).track_ids[0] for stamp in enumerate(times)][2:] == [1] * 5


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 2000, 3), (HEIGHT, WIDTH, 3)])
def test_blank_and_odd_pictures_are_tracked_as_still(shape):
    step = FrameStep(Options(conf=0.25), track=True)
    step.finish(found_at(), STILL, 0, 0)
    results = [step.finish(found_at((50, 50)), np.zeros(shape, np.uint8), index, index / 30) for index in range(1, 6)]
    assert ids_of(results)[-1] == [1]


@given(st.integers(-45, 45), st.integers(-30, 30), st.integers(-40, 40))
def test_camera_motion_is_measured_to_a_pixel(x, y, degrees):
    camera, matrix = CameraMotion(64), pose(x, y, degrees)
    camera.update(small_grey(STILL, 256), Size(*SIZE), NO_BOXES)
    motion = camera.update(small_grey(picture(camera=matrix), 256), Size(*SIZE), NO_BOXES)
    assert np.allclose(project(motion, CORNERS), CORNERS @ matrix[:, :2].T + matrix[:, 2], atol=1)


def test_a_cut_to_other_ground_is_no_motion():
    camera = CameraMotion(64)
    camera.update(small_grey(STILL, 256), Size(*SIZE), NO_BOXES)
    assert camera.update(small_grey(picture(seed=1), 256), Size(*SIZE), NO_BOXES) is None


@given(st.integers(0, 9999), st.integers(0, 40), st.integers(0, 40), st.booleans())
def test_sparse_assignment_equals_the_dense_optimum(seed, height, width, ties):
    random = np.random.default_rng(seed)
    centres, points = random.integers(0, 50, (height, 2)), random.integers(0, 50, (width, 2))
    radii = random.integers(0, 15, height)
    gains = random.integers(1, 4, (height, width)).astype(float) if ties else random.uniform(0.1, 25, (height, width))
    rows, columns = nearby(centres, radii, points)
    near = np.abs(centres[:, None] - points).max(2) <= radii[:, None]
    assert sorted(zip(rows, columns, strict=True)) == list(zip(*np.nonzero(near), strict=True))
    rows, columns = assign(rows, columns, gains[rows, columns])
    assert len(set(rows)) == len(set(columns)) == len(rows) == near[rows, columns].sum()
    best = -lap.lapjv(-gains * near, extend_cost=True)[0] if near.any() else 0
    assert gains[rows, columns].sum() == pytest.approx(best)
