import copy

import pytest
import torch

from uavdet.models import build, preset
from uavdet.training.muon import Muon
from uavdet.training.optimizer import Optimizer


@pytest.mark.parametrize("shape", [(16, 32, 3, 3), (64, 16, 1, 1), (48, 24)])
def test_muon_steps_as_torch_does_on_matrices(shape):
    torch.manual_seed(0)
    ours = [torch.randn(shape) for _ in range(2)]
    start = torch.stack(ours).flatten(2)
    theirs = list(start.clone())
    muon = Muon(ours, torch.tensor(0.1), 0.05, torch.float32)
    reference = torch.optim.Muon(theirs, 0.1, weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for weight, matrix in zip(ours, theirs, strict=True):
            weight.grad = torch.randn(shape)
            matrix.grad = weight.grad.flatten(1).clone()
        muon.step()
        reference.step()
    moved = torch.stack(theirs) - start
    assert (torch.stack(ours).flatten(2) - start - moved).norm() < 0.05 * moved.norm()  # torch's runs in bfloat16


def test_sgd_is_the_papers_recipe():
    network = build(preset("fa-n"), 2)
    twin, optimizer = copy.deepcopy(network), Optimizer(network, "sgd", 5e-4, torch.device("cpu"))
    optimizer.lr.fill_(0.01)
    groups = [{"params": [weight], "weight_decay": 5e-4 * (weight.ndim > 1)} for weight in twin.parameters()]
    reference = torch.optim.SGD(groups, 0.01, 0.937, nesterov=True)
    for _ in range(2):
        for ours, theirs in zip(network.parameters(), twin.parameters(), strict=True):
            ours.grad = torch.randn_like(ours)
            theirs.grad = ours.grad.clone()
        optimizer.step()
        reference.step()
    torch.testing.assert_close(network.state_dict(), twin.state_dict(), atol=1e-6, rtol=0)
