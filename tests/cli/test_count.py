import csv
from pathlib import Path

import numpy as np
import pytest

from support.scenes import encode
from support.traffic import SIZE, picture, pose, write_clip
from uavdet.media.images import read_image
from uavdet.media.video import read_frames
from uavdet.media.writers import video_writer, write_picture

GATE = ["--line", "gate=160,20,160,130"]


def traffic(frame):
    """Red drives right, blue left, green passes beyond the line's end, and a second red is parked beside the line."""
    return [(100 + 6 * frame, 45, 0), (250 - 6 * frame, 75, 2), (100 + 6 * frame, 150, 1), (145, 110, 0)]


def clip(pictures):
    return write_clip(Path("clip.mp4"), pictures)


def table(name="counts.csv"):
    with Path("out", name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def counts(kind, *columns):
    return {
        tuple(row[name] for name in columns): int(row["count"])
        for row in table()
        if row["kind"] == kind and row["count"] not in ("0", "")
    }


def test_totals_lines_zones_intervals_and_files(uavdet, patches):
    video = clip(picture(traffic(frame)) for frame in range(20))
    outcome = uavdet(
        "count", video, *GATE, "--zone", "=east=200,20,300,20,300,100,200,100", "--every", 1, "--out", "out"
    )
    assert (outcome.status, "warning" in outcome.err) == (0, False)
    assert counts("total", "class", "start_s") == {("red", "0"): 2, ("green", "0"): 1, ("blue", "0"): 1}
    assert counts("line", "direction", "class", "start_s") == {("right", "red", "1"): 1, ("left", "blue", "1"): 1}
    assert counts("zone", "name", "class", "end_s") == {("'=east", "blue", "1"): 1, ("'=east", "red", "2"): 1}
    assert {row["in_view"] for row in table()} == {"1"}
    assert "line gate right: 1 red\nline gate left: 1 blue\n" in outcome.out

    mot = np.loadtxt("out/tracks.txt", delimiter=",")
    [blue] = [int(row["track_id"]) for row in table("tracks.csv") if row["class"] == "blue"]
    assert mot.shape == (4 * 19, 10)
    assert np.allclose(mot[mot[:, 1] == blue][-1, [0, 2, 3, 4, 5]], [20, 126, 69, 20, 12], atol=2)
    assert len(list(read_frames("out/annotated.mp4"))) == 20
    paths = read_image("out/paths.jpg")
    assert paths.shape[1::-1] == SIZE
    assert paths[90, 160].min() > 200


def test_a_line_stays_on_the_road_while_the_drone_drifts_and_turns(uavdet, patches):
    """In the picture, the parked car moves across the line's first place."""
    video = clip(picture(traffic(frame), pose(2.5 * frame, 0, frame)) for frame in range(20))
    uavdet("count", video, *GATE, "--no-video", "--out", "out")
    assert counts("line", "direction", "class") == {("right", "red"): 1, ("left", "blue"): 1}
    assert not Path("out/annotated.mp4").exists()


def test_a_lost_view_is_told_and_is_not_a_count_of_zero(uavdet, patches):
    away = [picture(seed=1)] * 10
    back = [picture(traffic(frame), pose(15, -10, 5)) for frame in range(20)]
    outcome = uavdet("count", clip([picture()] * 10 + away + back), *GATE, "--every", 1, "--no-video", "--out", "out")
    assert "the view was lost from 1.0 to 2.0 s" in outcome.err
    lines = [row for row in table() if (row["direction"], row["class"]) == ("right", "red")]
    assert [(row["count"], row["in_view"]) for row in lines] == [("0", "1"), ("", "0"), ("0", "1"), ("1", "1")]


def test_a_line_that_drifts_out_of_the_picture_is_told(uavdet, patches):
    video = clip(picture(camera=pose(-6 * frame)) for frame in range(20))
    assert (
        "the line west was in view for only 50%"
        in uavdet("count", video, "--line=west=56,20,56,90", "--out", "out").err
    )


def test_plain_ground_is_counted_as_under_a_still_camera(uavdet, patches):
    noise = np.random.default_rng(0)
    frames = [picture(traffic(frame)) for frame in range(20)]
    plain = [
        np.where(pixels.max(2, keepdims=True) > 200, pixels, noise.integers(58, 63, pixels.shape, np.uint8))
        for pixels in frames
    ]
    outcome = uavdet("count", clip(plain), *GATE, "--classes", "RED", "--no-video", "--out", "out")
    assert "too little texture" in outcome.err
    assert counts("line", "direction", "class") == {("right", "red"): 1}
    assert {row["class"] for row in table() + table("tracks.csv")} == {"red"}
    assert len(set(np.loadtxt("out/tracks.txt", delimiter=",")[:, 1])) == 2


def test_a_car_that_shudders_on_a_line_does_not_cross_it(uavdet, patches):
    video = clip(picture([(159 + 2 * (frame % 2), 70, 0)]) for frame in range(10))
    uavdet("count", video, *GATE, "--no-video", "--out", "out")
    assert (counts("line", "class"), counts("total", "class")) == ({}, {("red",): 1})


def test_a_cut_off_video_is_counted_as_far_as_it_goes(uavdet, patches):
    Path("cut.mjpeg").write_bytes(b"".join(encode(picture(traffic(frame)), quality=95) for frame in range(16))[:-9000])
    outcome = uavdet("count", "cut.mjpeg", *GATE, "--no-video", "--out", "out")
    assert (outcome.status, "cut off" in outcome.err) == (1, True)
    assert counts("line", "direction", "class") == {("right", "red"): 1}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--line", "1,2,3,4"], "NAME=X1"),
        (["--line", "a=1,2,3"], "NAME=X1"),
        (["--line", "a=1,2,nan,4"], "NAME=X1"),
        (["--line", "a=0.5,0,0.5,1"], "in pixels"),
        (["--line", "a=900,0,900,500"], "320x192"),
        (["--zone", "a=0,0,90,90"], "three or more"),
        ([*GATE, *GATE], "same name"),
        (["--every", "0"], "--every"),
        (["--classes", "tram"], "no class"),
    ],
)
def test_senseless_flags_are_refused(uavdet, patches, flags, cause):
    outcome = uavdet("count", clip([picture()]), *flags, "--out", "out")
    assert (outcome.status, cause in outcome.err, list(Path().glob("out/*"))) == (2, True, [])


def test_the_source_is_never_replaced(uavdet, patches):
    video = write_clip(Path("out/annotated.mp4"), [picture()])
    assert uavdet("count", video, "--out", "out").status == 2


@pytest.mark.parametrize("name", ["photo.jpg", "photo.png"])
def test_a_photo_is_refused_and_is_not_a_count_of_zero(uavdet, patches, name):
    write_picture(Path(name), picture(traffic(0)))
    outcome = uavdet("count", name, "--out", "out")
    assert (outcome.status, "uavdet detect" in outcome.err, list(Path().glob("out/*"))) == (1, True, [])


@pytest.mark.parametrize(("times", "status", "said"), [((0, 6, 12), 1, "too far"), ((0, 0.1, 6), 0, "counted anew")])
def test_frames_too_far_apart_to_follow_are_told(uavdet, patches, times, status, said):
    with video_writer(Path("lapse.mp4"), 30) as writer:
        for time_s in times:
            writer.write(picture(traffic(0)), time_s)
    outcome = uavdet("count", "lapse.mp4", "--out", "out")
    assert (outcome.status, said in outcome.err, Path("out/counts.csv").exists()) == (status, True, not status)
