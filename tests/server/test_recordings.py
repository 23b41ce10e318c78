"""Recordings with the traits of real ones, over a WebSocket, as a source, and through the client."""

import pytest

from benchmarks.loopback import finish, wait_for
from support.clips import JOINED, clip, joined_at, number_in, two_tracks
from uavdet.client import stream_video
from uavdet.errors import ImageError
from uavdet.media.source_spec import SourceSpec
from uavdet.media.video import read_frames
from uavdet.options import Options


@pytest.mark.parametrize("case", JOINED)
def test_every_part_is_answered_over_a_websocket(server, case):
    with server.socket("/v1/stream?format=mpegts&drop=false") as stream:
        stream.send(JOINED[case]())
        results, _ = finish(stream)
    assert [(result["frame"], number_in(result)) for result in results] == [(number, number) for number in range(30)]
    assert results[-1]["time_s"] == pytest.approx(29 / 25)


@pytest.mark.parametrize(
    ("make", "frames", "reason"),
    [
        (JOINED["pid_change"], 30, None),
        (two_tracks, 10, "track 0"),
        (lambda: joined_at(clip(20), 4), 16, "6 could not"),
    ],
)
def test_a_source_plays_every_part_and_names_what_it_could_not(serve, tmp_path, make, frames, reason):
    (tmp_path / "clip").write_bytes(make())
    server = serve(source=[SourceSpec.parse(f"cam={tmp_path}/clip")])
    wait_for(lambda: server.source("cam")["state"] == "ended")
    status = server.source("cam")
    assert status["answered"] + status["dropped"] == frames
    assert reason in status["reason"] if reason else status["reason"] is None


def collect(items):
    collected = []
    try:
        collected.extend(items)
    except ImageError:
        return collected, "fault"
    return collected, None


@pytest.mark.parametrize(
    "make",
    [
        JOINED["clock_jumps_back"],
        JOINED["size_change"],
        two_tracks,
        lambda: clip(10, "mjpeg", "mjpeg"),
        lambda: clip(30, "matroska")[:-3000],
        lambda: joined_at(clip(), 4),
        lambda: joined_at(clip(codec="mpeg2video"), 4),
        lambda: joined_at(clip(40, refresh=True), 4),
        lambda: joined_at(clip(40, codec="libx265", refresh=True), 4),
    ],
)
def test_the_client_gets_the_frames_and_the_fault_that_a_local_run_does(server, tmp_path, make):
    (tmp_path / "clip").write_bytes(make())
    frames, fault = collect(read_frames(tmp_path / "clip"))
    messages, remote_fault = collect(stream_video(server.url, tmp_path / "clip", Options()))
    results = [(item["frame"], item["time_s"], "damaged" in item) for item in messages if "detections" in item]
    assert results == [(frame.index, pytest.approx(frame.time_s), frame.damaged) for frame in frames] != []
    assert remote_fault == fault
