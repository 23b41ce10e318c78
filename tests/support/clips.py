"""Short clips with the traits of real recordings. Picture N is `numbered(N % 40)`."""

import io
from functools import cache

import av
import numpy as np

from support.patch_server import numbered

PACKET = 188
_NOISE = np.random.default_rng(0).integers(0, 60, (192, 320, 1), np.uint8)


def picture(number):
    """With texture that moves, so that each frame takes several packets."""
    return np.maximum(numbered(number % 40), np.roll(_NOISE, 3 * number, 0))


@cache
def clip(count=30, container="mpegts", codec="libx264", *, first=0, start_s=0, refresh=False, scale=1, **muxer):
    settings = f"keyint=10:min-keyint=10:scenecut=0:bframes=0:repeat-headers=1:intra-refresh={int(refresh)}"
    options = {
        "libx264": {"x264-params": settings, "preset": "ultrafast"},
        "libx265": {"x265-params": f"{settings}:log-level=none:open-gop=0:pools=none", "preset": "ultrafast"},
    }
    data = Unseekable()
    with av.open(data, "w", format=container, options=muxer) as output:
        stream = output.add_stream(codec, 25, options.get(codec, {}), width=320 // scale, height=192 // scale)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(picture(first + number))
            frame.pts = 25 * start_s + number
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return bytes(data)


class Unseekable(bytearray):
    """As a recorder's output is to a file that it never gets to finish."""

    write = bytearray.extend


def frame_starts(data):
    with av.open(io.BytesIO(data)) as container:
        return [packet.pos for packet in container.demux(video=0) if packet.size]


def joined_at(data, frame):
    return data[frame_starts(data)[frame] :]


def two_tracks(container="mp4", *, mark_default=True):
    """A black preview, and then the camera."""
    data = io.BytesIO()
    with av.open(data, "w", format=container) as output:
        preview = output.add_stream("libx264", 25, width=160, height=96)
        camera = output.add_stream("libx264", 25, width=320, height=192)
        if mark_default:
            camera.disposition = av.stream.Disposition.default.value
        for number in range(10):
            output.mux(preview.encode(av.VideoFrame.from_ndarray(np.zeros((96, 160, 3), np.uint8))))
            output.mux(camera.encode(av.VideoFrame.from_ndarray(numbered(number))))
        output.mux([*preview.encode(), *camera.encode()])
    return data.getvalue()


# Thirty frames each, in two parts.
JOINED = {
    "pid_change": lambda: clip(20) + clip(10, first=20, mpegts_start_pid="65"),
    "program_change": lambda: clip(20) + clip(10, first=20, mpegts_start_pid="65", mpegts_service_id="7"),
    "codec_change": lambda: clip(20) + clip(10, codec="libx265", first=20),
    "clock_jumps_back": lambda: clip(20, start_s=3600) + clip(10, first=20),
    "clock_jumps_on": lambda: clip(20) + clip(10, first=20, start_s=7200),
    "size_change": lambda: clip(20, scale=2) + clip(10, first=20),
}


def number_in(result):
    """Which picture a result is of, at whatever size."""
    left = max(result["detections"], key=lambda item: item["score"])["box"][0]
    return round((left * 320 / result["width"] - 10) / 6)
