from pathlib import Path

import pytest

from benchmarks.loopback import encode_video, server_process
from uavdet.media.images import read_image
from uavdet.media.video import read_frames

KEY = "test-key"


@pytest.fixture(scope="module")
def server():
    with server_process(UAVDET_API_KEY=KEY) as client:
        yield client.url


@pytest.fixture
def flight(frames, tmp_path, monkeypatch):
    monkeypatch.setenv("UAVDET_API_KEY", KEY)
    pixels = read_image(frames[0])
    pictures = [pixels[400:1040, 700 + shift : 1340 + shift].copy() for shift in range(0, 120, 20)]
    folder = tmp_path / "flight"
    folder.mkdir()
    (folder / "bad.jpg").write_bytes(b"no picture")
    (folder / "clip.mp4").write_bytes(encode_video(pictures, "mp4", b_frames=2))
    (folder / "photo.jpg").write_bytes(frames[0].read_bytes())
    return folder


def test_a_server_gives_what_this_process_gives(uavdet, server, flight):
    arguments = ("detect", flight, "--json", "--classes", "car,van", "--conf", 0.2, "--track")
    here, there = uavdet(*arguments, "--out", "here"), uavdet(*arguments, "--out", "there", "--server", server)
    assert (here.status, there.status) == (1, 1)
    assert "bad.jpg: not a JPEG" in there.err
    assert len(here.results) == 7 and here.results[-1]["detections"]
    for mine, theirs in zip(here.results, there.results, strict=True):
        for field in ("source", "frame", "time_s", "width", "detections"):
            assert mine.get(field) == theirs.get(field)
    for mine, theirs in zip(read_frames("here/clip.mp4"), read_frames("there/clip.mp4"), strict=True):
        assert (mine.pixels == theirs.pixels).all()
    assert Path("here/photo.jpg").read_bytes() == Path("there/photo.jpg").read_bytes()


def test_a_wrong_key_stops_at_once(uavdet, server, flight, monkeypatch):
    monkeypatch.setenv("UAVDET_API_KEY", "wrong")
    status, out, err = uavdet("detect", flight, "--server", server)
    assert (status, out) == (1, "")
    assert err.count("\n") == 1 and "UAVDET_API_KEY" in err
