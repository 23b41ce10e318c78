"""Sources on bad links, over loopback.

python -m benchmarks.links loss PHOTO [--codec hevc] [--rtp]   # frames answered and marked at 1 % and 2 % datagram loss
python -m benchmarks.links restart                             # time to come back after a sender restarts
python -m benchmarks.links overload [--refresh]                # the stated age against the true one
"""

import io
import socket
import time
from argparse import ArgumentParser
from contextlib import contextmanager, suppress
from itertools import pairwise
from unittest.mock import patch

import av
import cv2
import numpy as np

from benchmarks.loopback import wait_for
from benchmarks.senders import ROUTES, Sender, free_port
from uavdet import Detector
from uavdet.geometry import iou
from uavdet.media.capture import Capture
from uavdet.media.decoder import Decoder
from uavdet.media.images import MAX_PIXELS, read_image
from uavdet.media.source_spec import SourceSpec

RATE = 25
DATAGRAM = 1316


@contextmanager
def capturing(url, on_frame):
    capture = Capture(SourceSpec.parse(f"cam={url}"), 3, 5, MAX_PIXELS, on_frame, lambda _: None, lambda _: None)
    capture.thread.start()
    try:
        yield
    finally:
        capture.stop()
        capture.thread.join()


class Datagrams(list):
    def write(self, data):
        self.append(bytes(data))


def encode(pictures, codec="h264", *, rtp=False, refresh=False, bit_rate=4_000_000):
    """The datagrams of each frame."""
    settings = f"keyint={RATE}:bframes=0:repeat-headers=1:intra-refresh={int(refresh)}"
    name, options = {
        "h264": ("libx264", {"x264-params": settings}),
        "hevc": ("libx265", {"x265-params": f"{settings}:log-level=none:open-gop=0"}),
    }[codec]
    pieces, frames = Datagrams(), []
    muxer = {"packetsize": str(DATAGRAM), "rtpflags": "skip_rtcp"} if rtp else {"flush_packets": "1"}
    with av.open(pieces, "w", "rtp" if rtp else "mpegts", container_options=muxer) as output:
        stream = output.add_stream(name, RATE, options | {"preset": "ultrafast", "tune": "zerolatency"})
        stream.codec_context.bit_rate = bit_rate
        stream.codec_context.thread_count = 1
        for picture in pictures:
            if not frames:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            output.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
            data = io.BytesIO(b"".join(pieces))
            frames.append(list(pieces if rtp else iter(lambda data=data: data.read(DATAGRAM), b"")))
            pieces.clear()
    return frames


def send(frames, port, rate):
    """When each frame had been sent."""
    began, sent = time.monotonic(), []
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for number, datagrams in enumerate(frames):
            time.sleep(max(0, began + number / rate - time.monotonic()))
            for datagram in datagrams:
                sender.sendto(datagram, ("127.0.0.1", port))
            sent.append(time.monotonic())
    return sent


def receive(frames, rate):
    port, received = free_port(socket.SOCK_DGRAM), []
    with capturing(f"udp://127.0.0.1:{port}", received.append):
        time.sleep(1)
        send(frames, port, rate)
        time.sleep(1)
    return {round(frame.time_s * RATE): frame for frame in received}


def loss(args):
    photo = cv2.resize(read_image(args.photo), (1280 + 2 * args.frames, 900), interpolation=cv2.INTER_AREA)
    pictures = (np.ascontiguousarray(photo[90:810, 2 * number : 2 * number + 1280]) for number in range(args.frames))
    frames = encode(pictures, args.codec, rtp=args.rtp, refresh=args.refresh)
    clean = receive(frames, args.rate)
    detector, random = Detector(), np.random.default_rng(0)
    expected = {number: detector(clean[number].pixels).boxes for number in list(clean)[::8]}
    print(f"No loss: {len(clean)} of {len(frames)} frames, {sum(frame.damaged for frame in clean.values())} marked")
    for share in (0.01, 0.02):
        # The first frame is spared, so that times count from it.
        lossy = frames[:1] + [[item for item in frame if random.random() >= share] for frame in frames[1:]]
        got = {number: frame for number, frame in receive(lossy, args.rate).items() if number in clean}
        gap_s = max(later - earlier for earlier, later in pairwise(sorted({*got, max(clean)}))) / RATE
        unmarked = [number for number, frame in got.items() if not frame.damaged]
        wrong = sum(not np.array_equal(got[number].pixels, clean[number].pixels) for number in unmarked)
        print(
            f"{share:.0%} loss: {len(got) / len(clean):.1%} give a picture, longest gap {gap_s:.2f} s, "
            f"{len(got) - len(unmarked)} marked, {wrong} unmarked that differ from the clean run's"
        )
        for name, damaged in (("marked", True), ("unmarked", False)):
            numbers = [number for number in expected if number in got and got[number].damaged == damaged]
            found = [iou(expected[n], detector(got[n].pixels).boxes).max(1, initial=0) >= 0.5 for n in numbers]
            if found:
                print(
                    f"  {name}: {np.concatenate(found).mean():.1%} of the clean run's objects, in {len(found)} frames"
                )


def restart(_):
    for name, route in ROUTES.items():
        port, widths = route.free_port(), set()
        url = route.url.format(port=port)
        with (
            suppress(FileNotFoundError),
            route.relay(port),
            Sender(route, port) as sender,
            capturing(url, lambda frame, widths=widths: widths.add(frame.picture.width)),
        ):
            seconds = []
            other = "h264" if "RTMP" in name else "hevc"
            for codec, width, refresh in (("h264", 320, False), (other, 352, True), ("h264", 384, True)):
                began = time.monotonic()
                sender.start(codec, width, refresh=refresh)
                wait_for(lambda width=width, widths=widths, sender=sender: sender.keep_up() or width in widths)
                seconds.append(time.monotonic() - began)
            print(f"{name}: back after {seconds[1]:.1f} and {seconds[2]:.1f} s, the sender's own start included")


def overload(args):
    """Decoding is slowed to take two frame intervals, so that the load is the same on every machine."""
    count = args.seconds * RATE
    noise = np.random.default_rng(0).integers(0, 255, (96, 160, 3), np.uint8)
    frames = encode((np.roll(noise, number, 0) for number in range(count)), refresh=args.refresh)
    port, answers = free_port(socket.SOCK_DGRAM), []
    decode = Decoder.decode

    def slow(*arguments):
        time.sleep(2 / RATE)
        return decode(*arguments)

    def on_frame(frame):
        answers.append((frame.index, time.monotonic(), frame.arrived))

    with patch.object(Decoder, "decode", slow), capturing(f"udp://127.0.0.1:{port}", on_frame):
        time.sleep(1)
        sent = send(frames, port, RATE)
    true = np.array([at - sent[index] for index, at, _ in answers])
    stated = np.array([at - arrived for _, at, arrived in answers])
    quarters = ", ".join(f"{np.median(part):.2f}" for part in np.array_split(true, 4))
    gap_s = np.diff([at for _, at, _ in answers]).max()
    print(f"{len(answers)} of {count} frames, longest gap {gap_s:.1f} s. True age by quarter: {quarters} s")
    print(f"Greatest true age {true.max():.2f} s. The stated age is off by at most {abs(stated / true - 1).max():.1%}")


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["loss", "restart", "overload"])
    parser.add_argument("photo", nargs="?")
    parser.add_argument("--codec", choices=["h264", "hevc"], default="h264")
    parser.add_argument("--rtp", action="store_true")
    parser.add_argument("--refresh", action="store_true", help="intra-refresh in place of keyframes")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--rate", type=float, default=RATE, help="frames sent a second; lower it on a busy machine")
    parser.add_argument("--seconds", type=int, default=120)
    args = parser.parse_args()
    {"loss": loss, "restart": restart, "overload": overload}[args.check](args)


if __name__ == "__main__":
    main()
