"""A source against GStreamer's RTSP server, which is killed, frozen and restarted, and then hangs up 200 times."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from benchmarks.loopback import Camera, Client, receive, receive_until, server_process, wait_for
from benchmarks.served import Report, parser_for, timed

OUTAGE_S = 12  # long enough for the pause between attempts to reach its longest


def outage(server: Client, name: str, begin: Callable[[], None], end: Callable[[], None], report: Report) -> None:
    with server.socket("/v1/sources/camera") as news:
        receive_until(news, lambda message: "detections" in message)
        begin()
        noticed = timed(lambda: receive_until(news, lambda message: message.get("state") == "stalled"))
        report.at_most(f"{name}: seconds until the state is stalled", noticed, 5)
        meanwhile: list[dict[str, Any]] = []
        deadline = time.monotonic() + OUTAGE_S
        with suppress(TimeoutError):
            while True:
                meanwhile.append(receive(news, max(0, deadline - time.monotonic())))
        made_up = [message for message in meanwhile if message.get("state") != "stalled"]
        report.at_most(f"{name}: results or other states meanwhile", len(made_up), 0)
        end()
        resumed = timed(lambda: receive_until(news, lambda message: "detections" in message))
        report.at_most(f"{name}: seconds from its return to a result", resumed, 5)


def reconnect(server: Client, camera: Camera) -> None:
    before = server.source("camera")["reconnects"]
    camera.hang_up()
    wait_for(lambda: (source := server.source("camera"))["reconnects"] > before and source["state"] == "live")


def held(server: Client) -> tuple[int, int, float]:
    time.sleep(2)
    return server.process.num_threads(), server.process.num_fds(), server.process.memory_info().rss / 1e6


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--reconnects", type=int, default=200)
    args, flags = parser.parse_known_args()
    report = Report()
    with Camera(args.photo) as camera, server_process("--source", f"camera={camera.url}", *flags) as server:
        outage(server, "Killed and restarted", camera.kill, camera.start, report)
        outage(server, "Frozen and thawed", camera.freeze, camera.thaw, report)
        reconnect(server, camera)
        before = held(server)
        for _ in range(args.reconnects):
            reconnect(server, camera)
        after = held(server)
        print(f"Threads, descriptors and MB: {before} before, {after} after.")
        report.at_most(f"Threads gained in {args.reconnects} reconnects", after[0] - before[0], 0)
        report.at_most(f"Descriptors gained in {args.reconnects} reconnects", after[1] - before[1], 0)
    return report.status


if __name__ == "__main__":
    sys.exit(main())
