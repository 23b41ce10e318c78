"""Checks the uavdet that is installed beside this interpreter. The argument is the repository it was built from."""

import io
import json
import re
import signal
import subprocess
import sys
from http.client import HTTPConnection
from importlib.metadata import files
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

from uavdet.media.writers import video_writer

PACKAGES = ("uavdet", "engines/uavdet_engines", "export/uavdet_export", "server/uavdet_server")
BIN = Path(sys.executable).parent


def check_contents(repository: Path) -> None:
    installed = {path for path in files("uavdet") or () if path.parts[0] != ".." and ".dist-info" not in path.parts[0]}
    roots = {path.parts[0] for path in installed}
    assert roots == {Path(package).name for package in PACKAGES}, f"top-level names: {roots}"
    for package in PACKAGES:
        listing = ["git", "ls-tree", "-r", "--name-only", "HEAD", Path(package).name]
        committed = subprocess.check_output(listing, cwd=(repository / package).parent, text=True).splitlines()
        missing = set(committed) - set(map(str, installed))
        assert committed and not missing, f"not installed: {missing}"
    for name in ("torch", "server", "export", "engines", "tests", "benchmarks"):
        assert not find_spec(name), f"{name} can be imported"


def check_commands() -> None:
    for name in ("detect", "bench", "doctor"):
        subprocess.run([BIN / "uavdet", name, "--help"], check=True, stdout=subprocess.DEVNULL)
    subprocess.run([BIN / "export-engine", "fa-n", "--target", "onnx", "--out", "exported"], check=True)
    for command in (["eval", "."], ["train", ".", "--model", "fa-n", "--out", "run"]):
        error = subprocess.run([BIN / "uavdet", *command], capture_output=True, text=True).stderr
        extra = f'pip install ".[{command[0]}]"'
        assert extra in error and "Traceback" not in error, f"uavdet {command[0]} should ask for {extra}: {error}"


def check_video() -> None:
    """Each version of Python gets another version of PyAV."""
    with video_writer(Path("clip.mp4"), 10) as writer:
        for index in range(3):
            writer.write(np.full((120, 160, 3), 128, np.uint8), index / 10)
    lines = subprocess.check_output([BIN / "uavdet", "detect", "clip.mp4", "--json", "--out", "annotated"]).splitlines()
    assert [json.loads(line)["frame"] for line in lines] == [0, 1, 2]


def request(port: int, method: str, path: str, body: bytes | None = None) -> bytes:
    connection = HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request(method, path, body)
    response = connection.getresponse()
    content = response.read()
    assert response.status == 200, f"{path}: {response.status} {content!r}"
    return content


def serve(image: bytes) -> list[str]:
    """The labels that a newly started server finds."""
    server = subprocess.Popen([BIN / "uavdet-server", "--port", "0"], stderr=subprocess.PIPE, text=True)
    try:
        log = ""
        while not (address := re.search(r"http://127\.0\.0\.1:(\d+)", log)):
            line = server.stderr.readline()
            assert line, f"the server ended: {log}"
            log += line
        port = int(address[1])
        assert b"<html" in request(port, "GET", "/")
        result = json.loads(request(port, "POST", "/v1/detect", image))
        server.terminate()
        assert server.wait(30) == 0
    finally:
        server.kill()
    return [item["label"] for item in result["detections"]]


def check_serving(repository: Path) -> None:
    frames = sorted(repository.parent.glob("shared/data/visdrone-val/images/*.jpg"))
    if frames:
        labels = serve(frames[0].read_bytes())
        assert "car" in labels, f"no car among {labels}"
        print(f"Served a real frame: {len(labels)} objects")
    else:
        blank = io.BytesIO()
        Image.new("RGB", (1920, 1080), "grey").save(blank, "JPEG")
        assert serve(blank.getvalue()) == []
        print("Served a blank frame, as ../shared has no real one")


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("the check hangs"))
    signal.alarm(600)
    check_contents(Path(sys.argv[1]))
    check_commands()
    check_video()
    check_serving(Path(sys.argv[1]))
