"""Real servers on loopback, for tests and benchmarks: `uavdet-server` and an RTSP camera, each a process."""

import io
import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import av
import httpx
import psutil
from websockets.sync.client import connect

PATIENCE_S = 60  # for a loaded machine: nothing here waits this long when all is well
SYSTEM_PYTHON = "/usr/bin/python3"
PASSWORD = "s3cret-pw"


def wait_for(condition, timeout=PATIENCE_S):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {timeout} s")
        time.sleep(0.02)
    return value


def receive(stream, timeout=PATIENCE_S):
    return json.loads(stream.recv(timeout))


def receive_until(stream, condition):
    """Every message up to the first that meets `condition`, which is the last."""
    deadline, messages = time.monotonic() + PATIENCE_S, [receive(stream)]
    while not condition(messages[-1]):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the last of {len(messages)} messages is {messages[-1]}")
        messages.append(receive(stream))
    return messages


def finish(stream):
    """End a stream. Gives its remaining messages, and the summary."""
    stream.send("end")
    *messages, summary = receive_until(stream, lambda message: "end" in message)
    return messages, summary


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_S, trust_env=False)

    def detect(self, image, **query):
        return self.http.post("/v1/detect", content=image, params=query)

    def socket(self, path="/v1/stream", **arguments):
        defaults = {"proxy": None, "max_size": None, "compression": None, "open_timeout": PATIENCE_S}
        return connect(f"ws://127.0.0.1:{self.port}{path}", **defaults | arguments)

    def raw(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE_S)

    def source(self, name):
        return next(source for source in self.http.get("/v1/sources").json()["sources"] if source["name"] == name)

    def metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"uavdet_{name} "))


def command(*flags):
    return [sys.executable, "-m", "uavdet_server", "--port", "0", *map(str, flags)]


def environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("UAVDET_")} | variables


@contextmanager
def server_process(*flags, prefix=(), **variables):
    """A Client, with `.process` and `.log()`."""
    with ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "log"
        output = stack.enter_context(log.open("w"))
        process = psutil.Popen([*prefix, *command(*flags)], stdout=output, stderr=output, env=environment(**variables))
        stack.callback(_end, process)

        def port():
            if process.poll() is not None:
                raise RuntimeError(f"the server did not start: {log.read_text()}")
            return re.search(r"Listening on http://\S+:(\d+)", log.read_text())

        client = Client(int(wait_for(port, 600)[1]))
        stack.enter_context(client.http)
        client.process, client.log = process, log.read_text
        yield client


def _end(process):
    if process.poll() is None:
        process.kill()
    process.wait()


class Camera:
    """An RTSP server with a password. Raises FileNotFoundError if GStreamer's is not installed."""

    def __init__(self, picture):
        self._picture = picture
        self.port = 0
        self.start()
        self.url = f"rtsp://pilot:{PASSWORD}@127.0.0.1:{self.port}/camera"

    def start(self):
        script = Path(__file__).with_name("rtsp_camera.py")
        arguments = [SYSTEM_PYTHON, script, str(self.port), self._picture, "pilot", PASSWORD]
        self._process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        with self._process.stdout as output:
            ready = output.readline()
        if not ready:
            self._process.wait()
            raise FileNotFoundError(
                "needs python3-gi, gir1.2-gst-rtsp-server-1.0 and GStreamer's good and ugly plugins"
            )
        self.port = int(ready)

    def kill(self):
        _end(self._process)

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def hang_up(self):
        self._process.send_signal(signal.SIGUSR1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def encode_video(pictures, container="h264", codec=None, rate=25, keyframes=10, b_frames=0, **muxer):
    codec = codec or ("libx265" if container == "hevc" else "libx264")
    settings = f"keyint={keyframes}:min-keyint={keyframes}:scenecut=0:bframes={b_frames}:b-adapt=0"
    options = {
        "libx264": {"x264-params": settings, "preset": "veryfast"},
        "libx265": {"x265-params": f"{settings}:log-level=none:repeat-headers=1:open-gop=0", "preset": "veryfast"},
    }
    data = io.BytesIO()
    with av.open(data, "w", format=container, options=muxer) as output:
        stream = output.add_stream(codec, rate, options.get(codec, {}))
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        for picture in pictures:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        output.mux(stream.encode())
    return data.getvalue()


def blank_png(side):
    """A valid, black, one-bit PNG, which is small however many pixels it has."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    packer, row = zlib.compressobj(), bytes(1 + (side + 7) // 8)
    rows = b"".join(packer.compress(row) for _ in range(side)) + packer.flush()
    header = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def vanish(stream):
    """Leave a WebSocket as a client that loses power does, with no closing handshake."""
    stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    stream.socket.shutdown(socket.SHUT_RDWR)
    stream.close_socket()
