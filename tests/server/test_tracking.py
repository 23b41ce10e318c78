import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.loopback import encode_video, finish, wait_for
from benchmarks.thin_link import LoopCamera
from support.scenes import encode, scene
from uavdet.client import stream_video
from uavdet.detections import NO_TRACK, Detections
from uavdet.media.images import read_image
from uavdet.options import Options
from uavdet_server.feeds import crops
from uavdet_server.feeds.crops import CropRecorder
from uavdet_server.feeds.totals import TrackTotals

PICTURES = [scene(320, 192, [(20 + step, 30, 60 + step, 70), (200, 120, 230, 150)]) for step in range(12)]
NOISE = np.random.default_rng(0).integers(0, 255, (192, 320, 3), np.uint8)


def ids(result):
    return {found["label"]: found["track_id"] for found in result["detections"]}


@pytest.mark.parametrize("kind", ["image", "mpegts"])
def test_a_stream_gets_track_ids_when_it_asks(server, kind):
    pieces = [encode(picture) for picture in PICTURES] if kind == "image" else [encode_video(PICTURES, kind)]
    with server.socket(f"/v1/stream?format={kind}&drop=false&track=true") as stream:
        for piece in pieces:
            stream.send(piece)
        results, _ = finish(stream)
    assert ids(results[0]) == {"red": None, "green": None}
    assert set(ids(results[-1]).values()) == {1, 2} and all(ids(result) == ids(results[-1]) for result in results[3:])


def test_the_client_can_ask_for_tracks(server, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(encode_video(PICTURES, "mp4"))
    *_, last = stream_video(server.url, tmp_path / "clip.mp4", Options(), track=True)
    assert set(ids(last).values()) == {1, 2}


def test_recording_tracks_a_source_and_keeps_a_crop_of_each_track(serve, tmp_path):
    with LoopCamera(PICTURES[:2]) as camera, LoopCamera(PICTURES[:2]) as other:
        sources = [f"cam={camera.url}", f"plain={other.url}"]
        server = serve(source=sources, source_option=["plain.track=false"], record=tmp_path)
        wait_for(lambda: len(list(tmp_path.glob("cam.crops/1/*.json"))) >= 2 and server.source("plain")["answered"])
        assert (server.source("cam")["totals"].keys(), server.source("plain")["totals"]) == ({"red", "green"}, None)
    lines = [json.loads(line) for line in (tmp_path / "cam.jsonl").read_text().split("\n")[:-1]]
    for track_id in (1, 2):
        record = json.loads((tmp_path / f"cam.crops/1/{track_id}.json").read_text())
        line = next(line for line in lines if line["frame"] == record["frame"])
        assert (line["model"], line["run"], ids(line)[record["label"]]) == (record["model"], 1, track_id)
        crop = read_image(tmp_path / f"cam.crops/1/{track_id}.jpg")
        assert crop[len(crop) // 2, len(crop) // 2].argmax() == record["class_id"]
    assert not (tmp_path / "plain.crops").exists()


def sighting(track_id=1, score=0.5, class_id=0, **fields):
    boxes, scores = np.array([[0, 0, 20, 20]], np.float32), np.array([score], np.float32)
    found = Detections(boxes, scores, np.array([class_id]), ("car", "van"), 320, 192, track_ids=np.array([track_id]))
    return replace(found, **fields)


def test_a_track_counts_once_under_its_latest_class():
    tracks = TrackTotals()
    for found in (sighting(NO_TRACK), sighting(1), sighting(1), sighting(2), sighting(1, class_id=1)):
        tracks(found, NOISE)
    assert tracks.totals == {"car": 1, "van": 1}


def test_the_best_undamaged_sighting_is_kept_and_each_start_is_a_new_run(tmp_path):
    for _ in range(2):
        recorder = CropRecorder(tmp_path, 10**6, "m", pytest.fail)
        tracks = TrackTotals(recorder.offer)
        for frame, (score, damaged) in enumerate([(0.9, True), (0.4, False), (0.6, False), (0.5, False), (1, True)]):
            tracks(sighting(score=score, frame=frame, damaged=damaged), NOISE)
        recorder.close()
    records = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*/1.json"))]
    assert [(record["run"], record["frame"], record["region"]) for record in records] == [
        (run, 2, [0, 0, 40, 40]) for run in (1, 2)
    ]


def test_crops_stay_within_the_budget_across_runs_until_room_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(crops, "_WRITE_INTERVAL_S", 0.01)
    monkeypatch.setattr(crops, "_MEASURE_INTERVAL_S", 0)
    lost = []
    first = CropRecorder(tmp_path, 3 * 8192, "m", lost.append)
    for track_id in (1, 2):
        first.offer(sighting(track_id), 0, NOISE)
    first.close()
    second = CropRecorder(tmp_path, 3 * 8192, "m", lost.append)
    for track_id in (1, 2, 3):
        second.offer(sighting(track_id), 0, NOISE)
    wait_for(lambda: sum(lost) == 2)
    assert (len(list(tmp_path.glob("*/*.jpg"))), "--max-crops-mb" in second.error) == (3, True)
    for path in tmp_path.glob("1/*"):
        path.unlink()
    second.offer(sighting(4), 0, NOISE)
    second.close()
    assert ((tmp_path / "2/4.jpg").exists(), second.error) == (True, None)
