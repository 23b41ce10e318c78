"""The server's examples in the README and manual of release 0.1.0, word for word."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from unittest import mock

import pytest

from benchmarks.loopback import encode_video, environment, finish, receive, wait_for
from support.patch_server import jpeg, numbered
from uavdet_server.settings import read_settings

RESULT = {"width", "height", "truncated", "timing_ms", "detections"}
STREAM_RESULT = RESULT | {"frame", "dropped", "age_ms", "time_s"}
SOURCE_STATUS = "name kind state reason conf answered dropped reconnects last_picture_s recording_error"
METRICS = """stage_seconds responses_total stream_answered_total stream_dropped_total source_state source_answered_total
source_dropped_total source_reconnects_total source_unrecorded_total queue_depth requests_in_hand decode_bytes
upload_bytes video_bytes healthy"""


# These name cameras and fixed ports, so they are read and not started.
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("uavdet-server", {"host": "127.0.0.1", "port": 8000}),
        ("uavdet-server --source nose=udp://127.0.0.1:5600", {"source": [("nose", "udp")]}),
        (
            "uavdet-server --source nose=rtsp://user:password@192.168.144.25:8554/main --source belly=/dev/video0"
            " --record flights",
            {"source": [("nose", "rtsp"), ("belly", "v4l2")]},
        ),
        (
            'UAVDET_PORT=8080 UAVDET_SOURCE="nose=udp://127.0.0.1:5600 belly=/dev/video0" uavdet-server',
            {"port": 8080, "source": [("nose", "udp"), ("belly", "v4l2")]},
        ),
        ("uavdet-server --allow-origin http://ground-station:3000", {"allow_origin": ["http://ground-station:3000"]}),
        (
            "UAVDET_BACKEND=tensorrt UAVDET_HOST=0.0.0.0 UAVDET_API_KEY=0123 UAVDET_MODEL= UAVDET_SIZE= uavdet-server",
            {"backend": "tensorrt", "api_key": "0123", "size": None},
        ),
    ],
)
def test_command_lines_mean_what_they_did(line, expected):
    variables, _, flags = line.partition("uavdet-server")
    variables = dict(word.split("=", 1) for word in shlex.split(variables))
    with mock.patch.dict(os.environ, environment(**variables), clear=True):
        settings = read_settings(shlex.split(flags))
    values = dict(settings) | {"source": [(spec.name, spec.kind) for spec in settings.source]}
    assert {name: values[name] for name in expected} == expected


def run(line, server, folder):
    """Only the port differs from the manual."""
    program, *arguments = shlex.split(line.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}"))
    command = [sys.executable, "-m", "uavdet"] if program == "uavdet" else [program]
    variables = environment(no_proxy="127.0.0.1")
    return subprocess.run(command + arguments, cwd=folder, env=variables, capture_output=True, check=True).stdout


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize(
    "line",
    [
        "curl --data-binary @photo.jpg http://127.0.0.1:8000/v1/detect",
        'curl -F file=@photo.jpg "http://127.0.0.1:8000/v1/detect?conf=0.4&classes=car,van"',
    ],
)
def test_curl(serve, tmp_path, line):
    (tmp_path / "photo.jpg").write_bytes(jpeg())
    result = json.loads(run(line, serve(manifest={"classes": ("van", "car", "bus")}), tmp_path))
    (found,) = result["detections"]
    assert result.keys() >= RESULT and result["timing_ms"].keys() == {"decode", "detect"}
    assert (found.keys(), found["label"]) == ({"box", "score", "class_id", "label"}, "van")


def test_detect_on_a_server(server, tmp_path):
    (tmp_path / "flight.mp4").write_bytes(encode_video([numbered(0)] * 3, "mp4"))
    assert b"red" in run("uavdet detect flight.mp4 --server http://127.0.0.1:8000", server, tmp_path)


def test_messages_keep_their_fields(serve, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(encode_video([numbered(0)] * 3, "mp4"))
    server = serve(source=[f"nose={tmp_path}/clip.mp4"], record=tmp_path)
    with server.socket("/v1/stream?format=mpegts&drop=false&conf=0.3&iou=0.5&max_detections=9&tile=off") as stream:
        stream.send(encode_video([numbered(0)] * 3, "mpegts"))
        results, summary = finish(stream)
    assert results[0].keys() >= STREAM_RESULT
    assert summary == {"end": True, "frames": 3, "answered": 3, "dropped": 0}

    wait_for(lambda: server.source("nose")["state"] == "ended")
    assert server.source("nose").keys() >= set(SOURCE_STATUS.split())
    with server.socket("/v1/sources/nose?pictures=true") as events:
        assert receive(events) == {"source": "nose", "state": "ended", "reason": None}
    line = wait_for((tmp_path / "nose.jsonl").read_text).splitlines()[0]
    assert json.loads(line).keys() >= STREAM_RESULT | {"source", "received_at"}

    assert server.http.get("/v1/model").json().keys() >= {"classes", "backend", "precision", "device", "size", "batch"}
    metrics = server.http.get("/metrics").text
    assert [name for name in METRICS.split() if f"# TYPE uavdet_{name} " not in metrics] == []
    paths = server.http.get("/openapi.json").json()["paths"]
    operations = {operation["operationId"] for path in paths.values() for operation in path.values()}
    assert operations >= {"detect", "model", "sources", "healthz", "readyz", "metrics"}
