"""A survey on one and then two one-core Ray nodes of this machine: python -m benchmarks.ray_nodes PHOTOS"""

import os
import resource
import sys
import time
from tempfile import TemporaryDirectory

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # loopback only

from ray.cluster_utils import Cluster

from uavdet.commands import main
from uavdet.survey.cluster import without_api_server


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
        one = seconds(sys.argv[1], nodes.address)
        nodes.add_node(num_cpus=1)
        two = seconds(sys.argv[1], nodes.address)
    finally:
        nodes.shutdown()
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"one node {one:.1f} s, two {two:.1f} s: {one / two:.2f}x. The command's peak memory: {peak_mb:.0f} MB")
