"""What ten times the pixels, objects or streams costs the server, in time and in peak memory."""

import statistics
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np

from benchmarks.loopback import Client, receive, server_process
from benchmarks.served import Report, parser_for, peak_megabytes, timed

BOUND = 11  # "about ten"
FRAMES = 10  # on each stream

Load = Callable[[Client], object]


def still(photo: np.ndarray, megapixels: float) -> bytes:
    """The photo repeated or cut to that area, so that its objects keep their size and density."""
    height, width = (round(side * (megapixels * 1e6 / (16 * 9)) ** 0.5 / 8) * 8 for side in (9, 16))
    repeats = -(-height // photo.shape[0]), -(-width // photo.shape[1]), 1
    return cv2.imencode(".jpg", np.tile(photo, repeats)[:height, :width], [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


def post(image: bytes, server: Client, **query: object) -> dict:
    return server.detect(image, max_detections=100_000, **query).raise_for_status().json()


def streams(image: bytes, count: int, server: Client) -> None:
    def one(_: int) -> None:
        with server.socket("/v1/stream?drop=false") as stream:
            for _ in range(FRAMES):
                stream.send(image)
                if "detail" in (message := receive(stream)):
                    raise RuntimeError(message["detail"])

    with ThreadPoolExecutor(count) as clients:
        list(clients.map(one, range(count)))


def cost(load: Load, flags: Sequence[str]) -> tuple[float, float]:
    """Seconds and megabytes, on a server of its own. The first run warms it up."""
    with server_process(*flags) as server:
        seconds = [timed(lambda: load(server)) for _ in range(4)]
        return statistics.median(seconds[1:]), peak_megabytes(server.process.pid)


def main() -> int:
    args, flags = parser_for(__doc__).parse_known_args()
    encoded, report = args.photo.read_bytes(), Report()
    photo = cv2.imread(str(args.photo))
    stills = {megapixels: still(photo, megapixels) for megapixels in (0.2, 2, 12, 20, 120)}
    with server_process(*flags) as server:
        scores = [found["score"] for found in post(stills[12], server, conf=0.001)["detections"]]
    most = min(len(scores) - 1, 10_000)
    cases: dict[str, list[Load]] = {
        "0.2 to 2 megapixels": [partial(post, stills[size]) for size in (0.2, 2)],
        "2 to 20 megapixels, where tiling sets in": [partial(post, stills[size]) for size in (2, 20)],
        "2 to 20 megapixels, tile=off": [partial(post, stills[size], tile="off") for size in (2, 20)],
        "2 to 20 megapixels, tile=1280": [partial(post, stills[size], tile=1280) for size in (2, 20)],
        "12 to 120 megapixels": [partial(post, stills[size]) for size in (12, 120)],
        f"{most // 10} to {most} objects in a still": [
            partial(post, stills[12], conf=scores[count]) for count in (most // 10, most)
        ],
        "4 to 40 streams": [partial(streams, encoded, count) for count in (4, 40)],
    }
    for name, loads in cases.items():
        (small_s, small_mb), (large_s, large_mb) = (cost(load, flags) for load in loads)
        report.at_most(f"{name}: time", large_s / small_s, BOUND)
        report.at_most(f"{name}: memory", large_mb / small_mb, BOUND)
    return report.status


if __name__ == "__main__":
    sys.exit(main())
