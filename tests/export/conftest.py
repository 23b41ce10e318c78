import numpy as np
import pytest

from support.engine_fixtures import *  # noqa: F403
from uavdet.artifacts.manifest import Manifest
from uavdet.artifacts.parity import made_up_frame
from uavdet.geometry import Size


@pytest.fixture(scope="session")
def hybrid(tmp_path_factory):
    torch = pytest.importorskip("torch")
    from uavdet import models
    from uavdet.models import checkpoint

    torch.manual_seed(0)
    architecture = models.preset("hybrid-n")
    network = models.build(architecture, 3)
    with torch.no_grad():  # without BatchNorm statistics, the outputs would hardly depend on the image
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        network(
            torch.from_numpy(np.stack([made_up_frame(Size(256, 192), seed) for seed in (7, 8)])).permute(0, 3, 1, 2)
            / 255
        )
    path = tmp_path_factory.mktemp("hybrid") / "seeded.safetensors"
    manifest = Manifest(name="seeded", classes=("a", "b", "c"), architecture=architecture, size_multiple=64)
    checkpoint.save(path, network, manifest)
    return path
