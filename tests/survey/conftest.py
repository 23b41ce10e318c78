import json
from typing import NamedTuple

import pytest

from support.scenes import PatchNetwork, detector_on
from uavdet.commands import main
from uavdet.pipeline.cpu import CpuPipeline


class Outcome(NamedTuple):
    status: int
    err: str
    finds: list


@pytest.fixture
def network(monkeypatch):
    network = PatchNetwork()
    detector_on(CpuPipeline(network), monkeypatch)
    return network


@pytest.fixture
def survey(network, tmp_path, capsys):
    """Adds photos to a card, and surveys it with a detector of red, green and blue patches."""

    def run(photos, *flags):
        (tmp_path / "card").mkdir(exist_ok=True)
        for name, data in photos.items():
            (tmp_path / "card" / name).write_bytes(data)
        status = main(["survey", str(tmp_path / "card"), "--out", str(tmp_path / "out"), *map(str, flags)])
        finds = json.loads((tmp_path / "out/finds.geojson").read_bytes())["features"]
        return Outcome(status, capsys.readouterr().err, finds)

    return run
