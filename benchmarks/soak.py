"""Twenty minutes of streams, REST, bad input, vanishing clients and a camera that hangs up: errors, and memory."""

import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from websockets.exceptions import ConnectionClosed

from benchmarks.loopback import Camera, Client, blank_png, encode_video, finish, receive, server_process, vanish
from benchmarks.served import Report, parser_for
from uavdet.media.images import read_image

CLIENTS = 3
WARM_UP = 0.25  # of the run


class Traffic:
    """Each public method is one thing that a client does. It returns what came of it."""

    def __init__(self, server: Client, camera: Camera, photo: Path) -> None:
        self._server, self._camera, self._photo = server, camera, photo.read_bytes()
        pixels = read_image(photo)
        self._still = cv2.imencode(".jpg", cv2.resize(pixels[..., ::-1], (4000, 3000)))[1].tobytes()
        pan = [np.ascontiguousarray(pixels[:360, 8 * step : 8 * step + 640]) for step in range(12)]
        self._videos = {kind: encode_video(pan, kind, keyframes=4) for kind in ("h264", "hevc", "mpegts")}
        self._bad = [b"", b"no image", self._photo[: len(self._photo) // 2], blank_png(30_000)]

    def request(self, chance: random.Random) -> str:
        if chance.random() < 0.5:
            return str(self._server.http.post("/v1/detect", files={"file": self._photo}).status_code)
        return str(self._server.detect(self._still if chance.random() < 0.2 else self._photo).status_code)

    def bad_request(self, chance: random.Random) -> str:
        return str(self._server.detect(chance.choice(self._bad), conf=chance.choice([0.3, 0.3, "nan"])).status_code)

    def image_stream(self, chance: random.Random) -> str:
        with self._server.socket(f"/v1/stream?drop={chance.random() < 0.7}") as stream:
            for image in chance.choices([self._photo] * 8 + self._bad, k=6):
                stream.send(image)
            _, summary = finish(stream)
        return "ok" if summary["answered"] + summary["dropped"] == 6 else "miscounted"

    def video_stream(self, chance: random.Random) -> str:
        kind = chance.choice(list(self._videos))
        with self._server.socket(f"/v1/stream?format={kind}") as stream:
            stream.send(self._videos[kind][chance.choice([0, 999]) :])
            messages, _ = finish(stream)
        return "ok" if "detections" in messages[-1] else "no result"

    def bad_video(self, chance: random.Random) -> str:
        with self._server.socket(f"/v1/stream?format={chance.choice(list(self._videos))}") as stream:
            with suppress(ConnectionClosed):
                stream.send(chance.randbytes(200_000))
                stream.send("end")
            return "ok" if "detail" in receive(stream) else "no error"

    def vanishing_stream(self, chance: random.Random) -> str:
        kind = chance.choice(["image", *self._videos])
        with self._server.socket(f"/v1/stream?format={kind}&drop={chance.random() < 0.5}") as stream:
            for _ in range(3):
                stream.send(self._videos.get(kind, self._photo))
            time.sleep(chance.random() / 10)
            vanish(stream)
        return "ok"

    def vanishing_request(self, chance: random.Random) -> str:
        head = f"POST /v1/detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(self._photo)}\r\n\r\n"
        with self._server.raw() as connection:
            connection.sendall(head.encode() + self._photo[: chance.choice([1000, None])])
        return "ok"

    def vanishing_viewer(self, _: random.Random) -> str:
        with self._server.socket("/v1/sources/camera?pictures=true") as stream:
            time.sleep(0.5)
            vanish(stream)
        return "ok"

    def status(self, chance: random.Random) -> str:
        if chance.random() < 0.3:
            self._camera.hang_up()
        return str(self._server.http.get(chance.choice(["/metrics", "/healthz", "/v1/sources", "/"])).status_code)


def act(traffic: Traffic, seed: int, deadline: float, pause: float) -> Counter[tuple[str, str]]:
    chance, outcomes = random.Random(seed), Counter[tuple[str, str]]()
    actions = [name for name in vars(Traffic) if not name.startswith("_")] + ["request"] * 2
    while time.monotonic() < deadline:
        name = chance.choice(actions)
        try:
            outcomes[name, getattr(traffic, name)(chance)] += 1
        except Exception as error:  # noqa: BLE001 - counted as a failure
            outcomes[name, repr(error)] += 1
        time.sleep(2 * pause * chance.random())
    return outcomes


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--pause", type=float, default=0.5, help="mean seconds between a client's actions")
    args, flags = parser.parse_known_args()
    report, memory = Report(), []
    with (
        tempfile.TemporaryDirectory() as record,
        Camera(args.photo) as camera,
        server_process("--source", f"camera={camera.url}", "--record", record, *flags) as server,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        traffic, deadline = Traffic(server, camera, args.photo), time.monotonic() + 60 * args.minutes
        clients = [pool.submit(act, traffic, seed, deadline, args.pause) for seed in range(CLIENTS)]
        while time.monotonic() < deadline:
            time.sleep(1)
            memory.append(server.process.memory_info().rss / 1e6)
            if len(memory) % 60 == 0:
                print(f"minute {len(memory) // 60}: {statistics.median(memory[-60:]):.0f} MB", flush=True)
        outcomes = sum((client.result() for client in clients), Counter[tuple[str, str]]())
        for (name, outcome), count in sorted(outcomes.items()):
            print(f"{count:>6}  {name}: {outcome}")
        print(server.source("camera"))
        expected = ("ok", "200", "400", "413", "422")
        report.at_most("500s and other failures", sum(n for (_, got), n in outcomes.items() if got not in expected), 0)
        report.at_most("Tracebacks in the server's log", server.log().count("Traceback"), 0)
        start, window = int(WARM_UP * len(memory)), len(memory) // 10
        growth = statistics.median(memory[-window:]) / statistics.median(memory[start : start + window]) - 1
        report.at_most("Growth of resident memory after warm-up, in per cent", 100 * growth, 5)
        server.process.terminate()
        report.at_most("Exit status after SIGTERM", abs(server.process.wait(30)), 0)
    return report.status


if __name__ == "__main__":
    sys.exit(main())
