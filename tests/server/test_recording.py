import json
import shutil
import socket

import pytest

from benchmarks.loopback import PATIENCE_S, encode_video, receive_until, wait_for
from support.patch_server import number_of, numbered
from uavdet_server.feeds.recorder import Recorder


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.mark.parametrize("stall_first", [False, True])
def test_the_last_frames_before_a_link_drops_are_kept(serve, tmp_path, stall_first):
    with socket.create_server(("127.0.0.1", 0)) as camera:
        camera.settimeout(PATIENCE_S)
        source = [f"cam=tcp://127.0.0.1:{camera.getsockname()[1]}"]
        server = serve(source=source, record=tmp_path, stall_timeout=2 if stall_first else PATIENCE_S)
        server.network.hold()
        with camera.accept()[0] as link:
            data = encode_video([numbered(number) for number in range(40)], "mpegts")
            link.sendall(data[: len(data) // 2])
            assert server.network.entered.wait(PATIENCE_S)
            link.sendall(data[len(data) // 2 :])
    with server.socket("/v1/sources/cam") as events:
        wait_for(lambda: server.source("cam")["reconnects"])
        if stall_first:
            wait_for(lambda: server.source("cam")["state"] == "stalled")
        server.network.gate.set()
        messages = receive_until(events, lambda message: message.get("state") == "stalled")
    wait_for(lambda: len(records(tmp_path / "cam.jsonl")) == 2)
    first, last = map(number_of, records(tmp_path / "cam.jsonl"))
    assert first < last and last >= 37
    sent = [number_of(message) for message in messages if "detections" in message]
    assert sent == ([] if stall_first else [first, last])


@pytest.mark.parametrize("fate", ["deleted", "rotated", "replaced", "emptied", "folder deleted"])
def test_recording_goes_on_when_its_file_is_taken_away(tmp_path, fate):
    path = tmp_path / "flights" / "cam.jsonl"
    recorder = Recorder(path, pytest.fail)
    recorder.append({"frame": 0})
    wait_for(lambda: records(path))
    actions = {
        "deleted": path.unlink,
        "rotated": lambda: path.rename(tmp_path / "old"),
        "replaced": lambda: (path.rename(tmp_path / "old"), path.touch()),
        "emptied": lambda: path.write_text(""),
        "folder deleted": lambda: shutil.rmtree(path.parent),
    }
    actions[fate]()
    recorder.append({"frame": 1})
    recorder.close()
    assert (records(path), recorder.error) == ([{"frame": 1}], None)


def test_a_file_that_cannot_be_made_again_is_an_error_until_it_can(tmp_path):
    path, lost = tmp_path / "flights" / "cam.jsonl", []
    recorder = Recorder(path, lost.append)
    shutil.rmtree(path.parent)
    path.parent.touch()
    recorder.append({"frame": 0})
    wait_for(lambda: lost)
    assert (lost, bool(recorder.error)) == ([1], True)
    path.parent.unlink()
    recorder.append({"frame": 1})
    recorder.close()
    assert (records(path), recorder.error) == ([{"frame": 1}], None)
