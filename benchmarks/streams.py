"""Streams that are sent frames three times as fast as the server can work: the age of results, and fair shares."""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.loopback import Client, receive, server_process
from benchmarks.served import Report, parser_for, timed


def flood(server: Client, photo: bytes, interval: float, seconds: float) -> tuple[list[float], int]:
    """Each result's age by the client's own clock, and how many frames were neither answered nor dropped."""
    sent: list[float] = []

    def send() -> None:
        began = time.perf_counter()
        while time.perf_counter() - began < seconds:
            time.sleep(max(0, began + len(sent) * interval - time.perf_counter()))
            sent.append(time.perf_counter())
            stream.send(photo)
        stream.send("end")

    ages, dropped = [], 0
    with server.socket() as stream, ThreadPoolExecutor(1) as sender:
        sending = sender.submit(send)
        while "end" not in (message := receive(stream)):
            if "detail" in message:
                raise RuntimeError(message["detail"])
            ages.append(time.perf_counter() - sent[message["frame"]])
            dropped = message["dropped"]
        sending.result()
    print(f"  sent {len(sent) / seconds:.0f} frames a second, {len(ages) / seconds:.0f} answered")
    return ages, abs(len(sent) - len(ages) - dropped)


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    args, flags = parser.parse_known_args()
    photo, report = args.photo.read_bytes(), Report()
    with server_process(*flags) as server, ThreadPoolExecutor(4) as clients:
        times = [timed(lambda: server.detect(photo, tile="off").raise_for_status()) for _ in range(60)]
        single = statistics.median(times[10:])
        print(f"A single request takes {1e3 * single:.1f} ms.")
        ages, missing = flood(server, photo, single / 3, args.seconds)
        report.at_most("One stream: p95 age, in single-request times", float(np.percentile(ages, 95)) / single, 3)
        report.at_most("One stream: frames neither answered nor dropped", missing, 0)
        four = list(clients.map(lambda _: flood(server, photo, single / 3, args.seconds), range(4)))
        counts = [len(ages) for ages, _ in four]
        report.at_least(
            "Four streams: the least, as a part of an even share", min(counts) / statistics.mean(counts), 0.8
        )
        report.at_most("Four streams: frames neither answered nor dropped", sum(missing for _, missing in four), 0)
    return report.status


if __name__ == "__main__":
    sys.exit(main())
