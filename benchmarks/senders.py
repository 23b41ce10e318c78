"""Real senders of live video on loopback: FFmpeg, GStreamer and MediaMTX. A missing one raises FileNotFoundError."""

import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from benchmarks.loopback import wait_for

RATE = 10


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as finder:
        finder.bind(("127.0.0.1", 0))
        return finder.getsockname()[1]


@contextmanager
def running(command):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def ffmpeg(output, codec, width, refresh):
    settings = f"keyint={RATE}:bframes=0:repeat-headers=1:intra-refresh={int(refresh)}"
    encoder = {
        "h264": f"libx264 -x264-params {settings}",
        "hevc": f"libx265 -x265-params {settings}:log-level=none:pools=none",
    }[codec]
    source = f"-re -f lavfi -i testsrc2=s={width}x192:r={RATE}"
    return f"ffmpeg -v fatal {source} -threads 1 -preset ultrafast -tune zerolatency -c:v {encoder} {output}".split()


def gstreamer(port, codec, width, refresh):
    encoder = {
        "h264": f"x264enc threads=1 intra-refresh={str(refresh).lower()}",
        "hevc": f"x265enc option-string=intra-refresh={int(refresh)}:repeat-headers=1:pools=none log-level=none",
    }[codec]
    if subprocess.run(["gst-inspect-1.0", "--exists", encoder.split()[0]], check=False).returncode:
        raise FileNotFoundError(f"GStreamer lacks {encoder.split()[0]}")
    name = codec.replace("hevc", "h265")
    return (
        f"gst-launch-1.0 -q videotestsrc is-live=true horizontal-speed=2"
        f" ! video/x-raw,format=I420,width={width},height=192,framerate={RATE}/1"
        f" ! {encoder} tune=zerolatency speed-preset=ultrafast key-int-max={RATE}"
        f" ! video/x-{name},stream-format=byte-stream ! rtp{name}pay ! udpsink host=127.0.0.1 port={port}"
    ).split()


@contextmanager
def mediamtx(port):
    program = shutil.which("mediamtx") or Path(__file__).parents[1] / ".tools/bin/mediamtx"
    if not Path(program).exists():
        raise FileNotFoundError("needs MediaMTX: micromamba create -p .tools -c conda-forge mediamtx")
    settings = [f"rtspAddress: 127.0.0.1:{port}", "rtspTransports: [tcp]", "paths: {camera: {}}"]
    settings += [f"{protocol}: false" for protocol in ("rtmp", "hls", "webrtc", "srt")]
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "mediamtx.yml")
        config.write_text("\n".join(settings))
        with running([program, config]):
            wait_for(lambda: _accepts(port))
            yield


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass(frozen=True)
class Route:
    """A way from a sender to a source. `command` takes the port, codec, width and whether to use intra-refresh."""

    url: str
    command: Callable[..., list[str]]
    relay: Callable = nullcontext

    def free_port(self):
        return free_port(socket.SOCK_DGRAM if self.url.startswith("udp") else socket.SOCK_STREAM)


def _by_ffmpeg(output):
    return lambda port, *settings: ffmpeg(output.format(port=port), *settings)


_UDP = "udp://127.0.0.1:{port}"
ROUTES = {
    "RTP from GStreamer": Route(_UDP, gstreamer),
    "RTP from FFmpeg": Route(_UDP, _by_ffmpeg("-f rtp rtp://127.0.0.1:{port}?rtcpport={port}")),
    "MPEG-TS from FFmpeg": Route(_UDP, _by_ffmpeg(f"-f mpegts {_UDP}")),
    "RTMP from FFmpeg": Route(
        "rtmp://127.0.0.1:{port}/live/camera?listen", _by_ffmpeg("-f flv rtmp://127.0.0.1:{port}/live/camera")
    ),
    "RTSP through MediaMTX": Route(
        "rtsp://127.0.0.1:{port}/camera",
        _by_ffmpeg("-f rtsp -rtsp_transport tcp rtsp://127.0.0.1:{port}/camera"),
        mediamtx,
    ),
}


class Sender:
    """Sends along `route`, and starts again if the receiver was not there yet, as a drone's app does."""

    def __init__(self, route, port):
        self._route = route
        self._port = port
        self._process = None

    def start(self, codec, width, *, refresh):
        self.stop()
        self._command = self._route.command(self._port, codec, width, refresh)
        self.keep_up()

    def keep_up(self):
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
