"""Runs in a process of its own, as Ray reads its settings on import: python ray_nodes.py CARD OUT MODEL"""

import os
import sys

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # loopback only

from ray.cluster_utils import Cluster

from uavdet.commands import main, survey
from uavdet.survey import photos, store
from uavdet.survey.cluster import without_api_server


def crash_or_examine(detector, path, **keywords):
    if path.stem == "crash":
        os._exit(1)
    return photos.examine(detector, path, **keywords)


def survey_and_kill_a_node(card, out, model):
    quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    with without_api_server():
        nodes = Cluster(
            True, head_node_args={"num_cpus": 1, "include_dashboard": False, "_system_config": quick_to_notice}
        )
    second = nodes.add_node(num_cpus=1)
    save, saved = store.Store.save, []

    def save_and_kill(self, key, examined):
        save(self, key, examined)
        saved.append(key)
        if len(saved) == 3:
            nodes.remove_node(second, allow_graceful=False)
            print("killed a node", flush=True)

    store.Store.save = save_and_kill
    survey.examine = crash_or_examine
    try:
        return main(["survey", card, "--out", out, "--model", model, "--ray", nodes.address])
    finally:
        nodes.shutdown()


if __name__ == "__main__":
    sys.exit(survey_and_kill_a_node(*sys.argv[1:]))
