"""`--ray`, on real Ray nodes that listen on this machine's loopback address."""

import json
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from PIL import Image

from benchmarks.loopback import encode_video
from support.flights import ground, photo_of
from support.scenes import scene
from support.tiny_graph import tiny_graph
from uavdet.commands import main

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("ray"), reason="needs ray")]


@pytest.fixture
def card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny.onnx").write_bytes(tiny_graph())
    Path("card").mkdir()
    park = ground([(0, 0), (9, 4)])
    for n in range(24):
        Path(f"card/{n:02}.jpg").write_bytes(photo_of(park, 4 * n - 46, 0))
    Path("card/05 bad.jpg").write_bytes(b"junk")
    return Path("card")


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)


def untimed(out):
    return [json.loads(line) | {"timing_ms": 0} for line in out.splitlines()]


def test_an_address_that_does_not_answer_is_refused(card, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert main(["detect", "card", "--model", "tiny.onnx", "--ray", f"127.0.0.1:{closed.getsockname()[1]}"]) == 1
    assert "Cannot reach a Ray cluster" in capsys.readouterr().err


def test_a_killed_node_and_a_crashing_photo_lose_nothing_else(card):
    assert main(["survey", "card", "--out", "alone", "--model", "tiny.onnx"]) == 1
    (card / "crash.jpg").write_bytes(b"")
    run = python(Path(__file__).parents[1] / "support/ray_nodes.py", card, "shared", "tiny.onnx")
    assert (run.returncode, "killed a node" in run.stdout) == (1, True), run.stderr
    assert "05 bad.jpg: not a JPEG" in run.stderr and "crash.jpg: Ray's workers failed" in run.stderr
    assert "2 files were not looked at" in run.stderr
    alone, shared = (json.loads(Path(out, "finds.geojson").read_bytes()) for out in ("alone", "shared"))
    assert alone["features"] and shared == alone


def test_detect_on_a_local_cluster_gives_the_same_lines(card, capsys):
    frames = [scene(128, 96, [[10 * n, 10, 10 * n + 30, 40]]) for n in range(3)]
    (card / "03.mp4").write_bytes(encode_video(frames, "mp4"))
    (card / "04.mp4").write_bytes(b"junk")
    Image.fromarray(frames[0]).save(card / "06.tif", save_all=True, append_images=[Image.fromarray(frames[1])])
    arguments = ["detect", "card", "--json", "--model", "tiny.onnx", "--max-detections", "3", "--track"]
    assert main(arguments) == 1
    expected = capsys.readouterr().out
    run = python("-m", "uavdet", *arguments, "--ray", "local")
    alone, shared = untimed(expected), untimed(run.stdout)
    assert (run.returncode, len(shared)) == (1, 24 + 3 + 2), run.stderr
    assert shared == alone
