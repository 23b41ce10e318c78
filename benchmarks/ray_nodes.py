"""A survey on one and then two one-core Ray nodes of this machine: python -m benchmarks.ray_nodes PHOTOS

Each node is held to a core of its own. The command runs on the first node's.
"""

import os
import resource
import secrets
import sys
import time
from tempfile import TemporaryDirectory

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # loopback only
os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
FIRST_CORE, SECOND_CORE, *_ = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, [FIRST_CORE])  # before any library starts a thread

from ray.cluster_utils import Cluster  # noqa: E402

from uavdet.commands import main  # noqa: E402
from uavdet.survey.cluster import without_api_server  # noqa: E402


def seconds(photos: str, address: str) -> float:
    with TemporaryDirectory() as out:
        began = time.perf_counter()
        if main(["survey", photos, "--out", out, "--ray", address]):
            sys.exit("The survey failed.")
        return time.perf_counter() - began


if __name__ == "__main__":
    with without_api_server():
        nodes = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    try:
        one = min(seconds(sys.argv[1], nodes.address) for _ in range(2))  # the first run fills the compile cache
        os.sched_setaffinity(0, [SECOND_CORE])  # the node's processes inherit it
        nodes.add_node(num_cpus=1)
        os.sched_setaffinity(0, [FIRST_CORE])
        two = seconds(sys.argv[1], nodes.address)
    finally:
        nodes.shutdown()
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"one node {one:.1f} s, two {two:.1f} s: {one / two:.2f}x. The command's peak memory: {peak_mb:.0f} MB")
