import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time

import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from benchmarks.loopback import PASSWORD, PATIENCE_S, encode_video, receive, receive_until, wait_for
from support.patch_server import number_of, numbered
from support.scenes import scene
from uavdet.media.source_spec import SourceSpec
from uavdet_server.api import serving
from uavdet_server.feeds.recorder import Recorder

PICTURES = [numbered(number) for number in range(30)]


def source(location):
    return [SourceSpec.parse(f"cam={location}")]


def is_result(message):
    return "detections" in message


def test_a_file_is_paced_recorded_and_ends(serve, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(encode_video(PICTURES, "mp4", b_frames=2))
    (tmp_path / "cam.jsonl").write_bytes(b'{"earlier": 1}\n{"torn\0\0\0')
    began = time.monotonic()
    server = serve(source=source(tmp_path / "clip.mp4"), record=tmp_path)
    wait_for(lambda: server.source("cam")["state"] == "ended")
    assert time.monotonic() - began >= 29 / 25
    status = server.source("cam")
    assert (status["answered"] + status["dropped"], status["reason"]) == (30, None)
    assert server.metric('source_state{source="cam",state="ended"}') == 1
    wait_for(lambda: (tmp_path / "cam.jsonl").read_text().count("\n") == 1 + status["answered"])
    earlier, *results = map(json.loads, (tmp_path / "cam.jsonl").read_text().splitlines())
    assert (earlier, results[-1]["frame"]) == ({"earlier": 1}, 29)
    assert all(number_of(result) == result["frame"] == round(25 * result["time_s"]) for result in results)
    with server.socket("/v1/sources/cam") as news:
        assert receive(news)["state"] == "ended"


def test_a_source_that_is_shrunk_too_far_says_so_with_its_first_result(serve, tmp_path, caplog):
    (tmp_path / "clip.mp4").write_bytes(encode_video([scene(1280, 64, [])] * 3, "mp4"))
    server = serve(source=source(tmp_path / "clip.mp4"), manifest={"min_scale": 0.5})
    wait_for(lambda: server.source("cam")["answered"])
    assert "25%" in server.source("cam")["warning"]
    with server.socket("/v1/sources/cam") as events:
        assert "25%" in receive(events)["warning"]
    wait_for(lambda: server.source("cam")["state"] == "ended")
    assert caplog.text.count("25%") == 1


def test_a_udp_source_goes_live_stalls_and_resumes(serve):
    with socket.socket(type=socket.SOCK_DGRAM) as finder:
        finder.bind(("127.0.0.1", 0))
        address = finder.getsockname()
    server = serve(source=source(f"udp://127.0.0.1:{address[1]}"), stall_timeout=1)
    data = encode_video(PICTURES, "mpegts")

    def send_until_answered():
        before = server.source("cam")["answered"]
        with socket.socket(type=socket.SOCK_DGRAM) as sender:

            def answered():
                for start in range(0, len(data), 1316):
                    sender.sendto(data[start : start + 1316], address)
                    time.sleep(0.02)
                return server.source("cam")["answered"] > before

            wait_for(answered)

    with server.socket("/v1/sources/cam") as news:
        assert receive(news)["state"] == "connecting"
        frames = []
        for _ in range(2):
            send_until_answered()
            frames.append(receive_until(news, is_result)[-1]["frame"])
            receive_until(news, lambda message: message.get("state") == "stalled")
    assert frames[0] < frames[1]
    bound = wait_for(lambda: [link.laddr for link in psutil.Process().net_connections("udp")])
    assert bound == [address]


@pytest.mark.parametrize(("begin", "end"), [("kill", "start"), pytest.param("freeze", "thaw", marks=pytest.mark.slow)])
def test_an_rtsp_outage_is_shown_and_survived(serve, camera, caplog, begin, end):
    caplog.set_level(logging.INFO, "uavdet_server")
    server = serve(source=source(camera.url))
    with server.socket("/v1/sources/cam") as news:
        first = receive_until(news, is_result)[-1]
        assert first["detections"][0]["box"] == pytest.approx([100, 100, 200, 180], abs=4)
        attempts = server.source("cam")["reconnects"]
        getattr(camera, begin)()
        receive_until(news, lambda message: message.get("state") == "stalled")
        wait_for(lambda: server.source("cam")["reconnects"] >= attempts + 2)
        stalled = server.source("cam")
        shown = [stalled, server.http.get("/metrics").text, caplog.text]
        getattr(camera, end)()
        resumed = receive_until(news, lambda message: is_result(message) and message["frame"] > first["frame"])
    assert stalled["state"] == "stalled" and stalled["reason"]
    assert [message["state"] for message in resumed if "state" in message][-1] == "live"
    assert "Source cam: stalled" in caplog.text and PASSWORD not in str([shown, resumed])


def test_a_wrong_password_is_named_but_not_shown(serve, camera):
    server = serve(source=source(camera.url.replace(PASSWORD, "wr0ng")))
    wait_for(lambda: "401" in (server.source("cam")["reason"] or ""))
    assert server.source("cam")["state"] == "connecting" and "wr0ng" not in str(server.source("cam"))


def test_reconnects_leave_no_threads_or_descriptors(serve, camera):
    server = serve(source=source(camera.url))

    def reconnect():
        before = server.source("cam")["reconnects"]
        camera.hang_up()
        wait_for(lambda: server.source("cam")["reconnects"] > before)
        lost = time.monotonic()
        # The state stays "live" until the old connection's frames are answered, so only a new picture proves a new one.
        wait_for(lambda: time.monotonic() - lost > server.source("cam")["last_picture_s"] + 0.01)
        return psutil.Process().num_fds(), threading.active_count()

    wait_for(lambda: server.source("cam")["state"] == "live")
    first, *_, last = [reconnect() for _ in range(8)]
    assert last[0] - first[0] < 4 and last[1] - first[1] < 4  # a leak would be one or more each time


def test_a_camera_that_is_not_plugged_in_is_waited_for(serve, tmp_path):
    server = serve(source=source(f"v4l2://{tmp_path}/video0?video_size=640x480"))
    wait_for(lambda: server.source("cam")["reconnects"] >= 2)
    assert (server.source("cam")["state"], server.source("cam")["reason"]) == ("connecting", os.strerror(2))


def test_a_subscriber_does_not_hold_up_a_stop(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "DRAIN_S", 2 * PATIENCE_S)
    server = serve(source=source(f"v4l2://{tmp_path}/video0"))
    with server.socket("/v1/sources/cam") as news:
        receive(news)
        server.server.should_exit = True
        with pytest.raises(ConnectionClosed, match="1012"):
            receive_until(news, is_result)


def test_a_full_disk_costs_records_but_tears_no_line(tmp_path):
    script = """
import pathlib, resource, sys
from uavdet_server.api import serving
from uavdet_server.feeds.recorder import Recorder
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
lost = []
recorder = Recorder(pathlib.Path(sys.argv[1]), lost.append)
for number in range(20):
    recorder.append({"frame": number})
recorder.close()
print(sum(lost))
"""
    path = tmp_path / "cam.jsonl"
    run = subprocess.run([sys.executable, "-Bc", script, path], capture_output=True, text=True, check=True)
    assert [json.loads(line)["frame"] for line in path.read_text().splitlines()] == list(range(8))
    assert (run.stdout, "not being recorded" in run.stderr) == ("12\n", True)


def test_records_are_synced_and_earlier_flights_kept(tmp_path, monkeypatch):
    path, synced = tmp_path / "new" / "cam.jsonl", []
    monkeypatch.setattr(os, "fsync", lambda _: synced.append(path.read_text()))
    for flight in range(2):
        recorder = Recorder(path, pytest.fail)
        recorder.append({"flight": flight})
        recorder.close()
    assert synced[-1] == path.read_text() == '{"flight":0}\n{"flight":1}\n'
