"""How fast oversize input is refused, by a server that may not take more than 2 GB."""

import itertools
import sys
from functools import partial
from typing import Any

from benchmarks.loopback import Client, blank_png, server_process
from benchmarks.served import Report, parser_for, timed

CAP = 2 * 10**9
MEGABYTE = bytes(10**6)


def refuse(server: Client, request: dict[str, Any]) -> None:
    response = server.http.post("/v1/detect", **request)
    if response.status_code != 413:
        raise RuntimeError(f"expected 413, not {response.status_code}: {response.text}")


def main() -> int:
    args, flags = parser_for(__doc__).parse_known_args()
    requests: dict[str, dict[str, Any]] = {
        "A 900-megapixel PNG": {"content": blank_png(30_000)},
        "A 1 GB upload": {"content": itertools.repeat(MEGABYTE, 1000), "headers": {"Content-Length": str(10**9)}},
        "A 1 GB upload of unstated length": {"content": itertools.repeat(MEGABYTE, 1000)},
    }
    report = Report()
    with server_process(*flags, prefix=["prlimit", f"--data={CAP}"]) as server:
        server.detect(args.photo.read_bytes()).raise_for_status()
        for name, request in requests.items():
            report.at_most(f"{name}: seconds to 413", timed(partial(refuse, server, request)), 0.5)
        found = server.detect(args.photo.read_bytes()).raise_for_status().json()["detections"]
        report.at_least("Objects found in the photo afterwards", len(found), 1)
        report.at_most("Resident memory afterwards, in MB", server.process.memory_info().rss / 1e6, CAP / 1e6)
    return report.status


if __name__ == "__main__":
    sys.exit(main())
