"""Sources on real links, all on loopback."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle

import numpy as np
import pytest

from benchmarks.links import encode
from benchmarks.loopback import receive_until, wait_for
from benchmarks.senders import ROUTES, Sender, free_port
from support.clips import JOINED, clip, picture
from uavdet.media.capture import Capture
from uavdet.media.source_spec import SourceSpec


@contextmanager
def sending(port, datagrams):
    """Over and over."""
    stop = threading.Event()

    def send():
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for datagram in cycle(datagrams):
                sender.sendto(datagram, ("127.0.0.1", port))
                if stop.wait(0.003):
                    return

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def capturing(url, timeout=3):
    """The frames, and the reasons for which the link was opened again."""
    frames, reasons = [], []
    capture = Capture(SourceSpec.parse(f"cam={url}"), timeout, 2 * timeout, 10**7, frames.append, reasons.append, print)
    capture.thread.start()
    try:
        yield frames, reasons
    finally:
        capture.stop()
        capture.thread.join()


def cut(data, size=1316):
    return [data[start : start + size] for start in range(0, len(data), size)]


def in_rtp(payloads):
    return [b"\x80\x21" + number.to_bytes(2, "big") + bytes(8) + payload for number, payload in enumerate(payloads)]


def rtp(codec, width):
    pictures = (np.ascontiguousarray(picture(number)[:, :width]) for number in range(25))
    return [datagram for frame in encode(pictures, codec, rtp=True, bit_rate=300_000) for datagram in frame]


@pytest.fixture
def port():
    return free_port(socket.SOCK_DGRAM)


@pytest.mark.slow
def test_a_port_follows_its_sender_through_every_kind_of_stream(port):
    streams = [
        (320, cut(clip(), 1472)),
        (160, cut(clip(scale=2, mpegts_start_pid="65"))),
        (288, rtp("h264", 288)),
        (256, rtp("hevc", 256)),
        (320, cut(clip(container="hevc", codec="libx265"))),
        (160, in_rtp(cut(clip(scale=2)))),
        (320, cut(clip(container="h264"))),
    ]
    with capturing(f"udp://127.0.0.1:{port}") as (frames, _):
        for width, datagrams in streams:
            with sending(port, datagrams):
                wait_for(lambda width=width: frames and frames[-1].picture.width == width)
    assert [frame.index for frame in frames] == sorted({frame.index for frame in frames})


@pytest.mark.parametrize(
    ("datagrams", "words"), [([b"telemetry"], "it is not MPEG-TS"), (in_rtp([b"sound"] * 500), "it is RTP with no")]
)
def test_data_that_gives_no_picture_is_named(port, datagrams, words):
    with capturing(f"udp://127.0.0.1:{port}", 0.2) as (_, reasons), sending(port, datagrams):
        wait_for(lambda: any(reason.startswith("data but no picture") and words in reason for reason in reasons))


def test_a_source_is_opened_again_when_only_other_packets_go_on(port):
    with capturing(f"udp://127.0.0.1:{port}", 0.3) as (frames, reasons):
        video = cut(clip())
        with sending(port, video + [b"\x47\x01\x77\x10" + bytes(184)] * 400):
            wait_for(lambda: frames and "data but no picture for 0.3 s" in reasons)


def test_a_change_of_pid_is_followed_over_http():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(JOINED["pid_change"]())

    with HTTPServer(("127.0.0.1", 0), Handler) as camera:
        threading.Thread(target=camera.serve_forever, args=[0.05]).start()
        try:
            with capturing(f"http://127.0.0.1:{camera.server_port}/") as (frames, reasons):
                wait_for(lambda: reasons)
        finally:
            camera.shutdown()
    assert 29 in [frame.index for frame in frames]


def test_loss_shows_in_results_state_and_metrics(serve, port):
    server = serve(source=[SourceSpec.parse(f"cam=udp://127.0.0.1:{port}")], stall_timeout=1)
    datagrams = [datagram for number, datagram in enumerate(cut(clip())) if number % 20 != 15]
    with server.socket("/v1/sources/cam") as news, sending(port, datagrams):
        receive_until(news, lambda message: message.get("damaged"))
        wait_for(lambda: "being lost" in (server.source("cam")["warning"] or ""))
        status = server.source("cam")
        assert (status["condition"], status["damaged"] > 0) == ("damaged", True)
        assert server.metric('source_damaged_total{source="cam"}') > 0
        assert server.metric('source_condition{condition="damaged",source="cam"}') == 1


@pytest.mark.slow
def test_a_black_camera_does_not_look_healthy(serve, port):
    server = serve(source=[SourceSpec.parse(f"cam=udp://127.0.0.1:{port}")], stall_timeout=1)
    frames = encode([np.zeros((96, 160, 3), np.uint8)] * 25, rtp=True)
    with server.socket("/v1/sources/cam") as news, sending(port, [item for frame in frames for item in frame]):
        receive_until(news, lambda message: "black" in message.get("warning", ""))
        assert server.source("cam")["condition"] == "blank"


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ROUTES if "MPEG-TS" not in name])
def test_real_senders_go_live_joined_late_and_after_a_restart_with_other_settings(name):
    route = ROUTES[name]
    port = route.free_port()
    other_codec = "h264" if "RTMP" in name else "hevc"  # FFmpeg puts HEVC in RTMP only from 6.1 on
    url = route.url.format(port=port)

    def shows(frames, width):
        sender.keep_up()
        return frames and frames[-1].picture.width == width

    try:
        with route.relay(port), Sender(route, port) as sender:
            sender.start("h264", 320, refresh=False)
            with capturing(url) as (frames, _):
                wait_for(lambda: shows(frames, 320))
                sender.start(other_codec, 352, refresh=True)
                wait_for(lambda: shows(frames, 352))
            with capturing(url) as (frames, _):  # joined late: the stream's one keyframe has gone by
                wait_for(lambda: shows(frames, 352))
                sender.start("h264", 384, refresh=True)
                wait_for(lambda: shows(frames, 384))
            with capturing(url) as (frames, _):
                wait_for(lambda: shows(frames, 384))
    except FileNotFoundError as error:
        pytest.skip(str(error))
