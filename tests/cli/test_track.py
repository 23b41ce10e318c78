from support.scenes import encode
from support.traffic import picture, write_clip
from uavdet import Detector


def two_cars(path):
    return write_clip(path, (picture([(40 + 8 * frame, 50, 0), (250 - 8 * frame, 120, 2)]) for frame in range(6)))


def ids_by_label(result):
    return {item["label"]: item["track_id"] for item in result["detections"]}


def test_the_command_and_python_give_the_same_ids(uavdet, patches, tmp_path):
    clip = two_cars(tmp_path / "clip.mp4")
    ids = list(map(ids_by_label, uavdet("detect", clip, "--track", "--json").results))
    assert ids == [ids_by_label(found.to_dict()) for _, found in Detector().video(clip, track=True)]
    assert ids[0] == {"red": None, "blue": None}
    assert ids[1:] == [ids[1]] * 5
    assert set(ids[1].values()) == {1, 2}
    assert "track_id" not in uavdet("detect", clip, "--json").out


def test_each_video_has_its_own_ids_and_images_have_none(uavdet, patches, tmp_path):
    (tmp_path / "photo.png").write_bytes(encode(picture([(40, 50, 0)]), "PNG"))
    outcome = uavdet("detect", two_cars(tmp_path / "a.mp4"), two_cars(tmp_path / "b.mp4"), "photo.png", "--track")
    assert (outcome.status, outcome.out.count("(ids 1 2)")) == (0, 10)
    assert "single images get none" in outcome.err
