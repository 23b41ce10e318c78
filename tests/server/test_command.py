import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.loopback import PASSWORD, PATIENCE_S, command, encode_video, environment, receive, server_process
from support.patch_server import jpeg, numbered
from uavdet import Detector
from uavdet.errors import OptionError
from uavdet_server.settings import read_settings

EXAMPLES = Path(__file__).parents[2] / "examples"


def settings(*flags, **variables):
    with mock.patch.dict(os.environ, environment(**variables), clear=True):
        return read_settings(flags)


def output(*arguments, **variables):
    run = subprocess.run([sys.executable, *arguments], env=environment(**variables), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_flags_override_variables():
    variables = {"UAVDET_PORT": "9", "UAVDET_SOURCE": "a=rtsp://x/1?b=c 'nose cam=/dev/video0'", "UAVDET_API_KEY": ""}
    inherited = settings(**variables)
    assert (inherited.host, inherited.port, inherited.api_key) == ("127.0.0.1", 9, None)
    assert [(spec.name, spec.kind) for spec in inherited.source] == [("a", "rtsp"), ("nose cam", "v4l2")]
    given = settings("--port", "7", "--source", "c=udp://x:1", **variables)
    assert (given.port, [spec.name for spec in given.source]) == (7, ["c"])
    assert settings(UAVDET_SIZE="320x192", UAVDET_RECORD="\r").size == (320, 192)


def test_options_count_as_given_only_when_a_flag_or_variable_gives_them():
    assert settings().updated().model_fields_set == set()
    options = settings("--conf", "0.4", UAVDET_TILE="auto", UAVDET_CLASSES="car, van").updated()
    assert (options.model_fields_set, options.classes) == ({"conf", "tile", "classes"}, ("car", "van"))


@pytest.mark.parametrize("name", ["CONF", "SIZE", "PORT", "NO_API_KEY", "ALLOW_ORIGIN", "SOURCE", "HANG_TIMEOUT"])
def test_a_bad_variable_is_named(name):
    with pytest.raises(OptionError, match=f"UAVDET_{name}"):
        settings(**{f"UAVDET_{name}": "'many"})


def test_listening_beyond_loopback_needs_a_key_or_an_outright_word():
    for host in ("0.0.0.0", "::", "", "drone.local"):
        with pytest.raises(OptionError, match="UAVDET_API_KEY"):
            settings("--host", host, UAVDET_NO_API_KEY="0")
    assert settings("--host", "0.0.0.0", UAVDET_API_KEY="k\r\n").api_key == "k"
    assert settings("--host", "0.0.0.0", UAVDET_NO_API_KEY="true").no_api_key


@pytest.mark.parametrize(
    "flags",
    [
        ["--source", f"rtsp://u:{PASSWORD}@x/1?a=b"],
        ["--source", "cam", f"rtsp://u:{PASSWORD}@x"],
        ["--source", f"cam=rstp://u:{PASSWORD}@x"],
        ["--source", f"cam=rtsp:/u:{PASSWORD}@x"],
        ["--source", f"../cam=rtsp://u:{PASSWORD}@x"],
        ["--source", "a=udp://x:1", "--source", f"A=rtsp://u:{PASSWORD}@x"],
        [f"--key={PASSWORD}"],
        [f"--a={PASSWORD}"],
        ["--api-key", f"{PASSWORD} é"],
        ["--max-queue", "0"],
        ["--port", "70000"],
    ],
)
def test_bad_flags_are_refused_without_showing_secrets(flags):
    with pytest.raises(OptionError) as refusal:
        settings(*flags)
    assert PASSWORD not in str(refusal.value)


@pytest.mark.slow
def test_faults_at_start_up_are_one_line(tmp_path):
    (tmp_path / "notes.mp4").write_text("notes")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            "is in use": ["--port", taken.getsockname()[1]],
            "No model": ["--model", tmp_path / "absent.onnx"],
            "no file": ["--source", f"a={tmp_path}/absent.mp4"],
            "not a video": ["--source", f"a={tmp_path}/notes.mp4"],
        }
        for words, flags in cases.items():
            run = subprocess.run(command(*flags), env=environment(), capture_output=True, text=True, timeout=PATIENCE_S)
            assert run.returncode and words in run.stderr and run.stderr.count("\n") == 1, run.stderr


@pytest.mark.slow
def test_the_command_serves_tells_systemd_and_exits_cleanly(tmp_path):
    photo, video = tmp_path / "photo.jpg", tmp_path / "clip.ts"
    photo.write_bytes(jpeg())
    video.write_bytes(encode_video([numbered(number) for number in range(5)], "mpegts"))
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"{folder}/notify")
        systemd.settimeout(PATIENCE_S)
        key = {"UAVDET_API_KEY": PASSWORD}
        with server_process("--size", 128, "--conf", 0, NOTIFY_SOCKET=f"{folder}/notify", **key) as server:
            assert (systemd.recv(99), systemd.recv(99)) == (b"READY=1", b"WATCHDOG=1")
            systemd.close()
            assert output(EXAMPLES / "detect_photo.py", photo, server.url, **key).count("\n") > 0
            libraries = " ".join(mapped.path for mapped in server.process.memory_maps())
            assert "av.libs" not in libraries and "libtorch" not in libraries
            assert "frame 4" in output(EXAMPLES / "stream_video.py", video, f"ws://127.0.0.1:{server.port}", **key)
            lines = output("-m", "uavdet", "detect", video, "--server", server.url, "--json", **key).splitlines()
            assert [json.loads(line)["frame"] for line in lines] == list(range(5))
            with server.socket(f"/v1/stream?format=h264&api_key={PASSWORD}"):
                server.process.terminate()
                assert server.process.wait(PATIENCE_S) == 0
            assert PASSWORD not in server.log() and "Traceback" not in server.log()


@pytest.mark.slow
def test_every_interface_gives_the_same_boxes_for_a_real_frame(frames):
    with Detector(size=320) as detector:
        expected = detector(frames[0], tile="off").to_dict()["detections"]
    with server_process("--size", 320) as server, server.socket() as stream:
        stream.send(frames[0].read_bytes())
        assert receive(stream)["detections"] == expected != []
        assert server.detect(frames[0].read_bytes(), tile="off").json()["detections"] == expected
    line = output("-m", "uavdet", "detect", frames[0], "--size", "320", "--tile", "off", "--json")
    assert json.loads(line)["detections"] == expected
