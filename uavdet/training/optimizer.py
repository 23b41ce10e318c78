"""The two recipes, behind one interface. The rate and all state are tensors that stay put, as a CUDA graph needs."""

from typing import Any

import torch
from torch import Tensor

from uavdet.models import DetectionNetwork
from uavdet.training.hardware import fast_dtype
from uavdet.training.muon import Muon
from uavdet.training.settings import Recipe

DEFAULT_LR: dict[Recipe, float] = {"muon": 2e-3, "sgd": 1e-2}
DEFAULT_WEIGHT_DECAY: dict[Recipe, float] = {"muon": 0.05, "sgd": 5e-4}
SGD_MOMENTUM = 0.937
MIN_MUON_SIDE = 16  # thinner matrices, such as depthwise kernels, have too few directions to orthogonalise


class Optimizer:
    def __init__(self, network: DetectionNetwork, recipe: Recipe, weight_decay: float, device: torch.device) -> None:
        self.lr = torch.zeros((), device=device)
        weights: dict[str, Tensor] = dict(network.named_parameters())
        names = [name for name, weight in weights.items() if weight.ndim > 1]
        if recipe == "muon":
            names = [name for name in names if min(weights[name].shape[:2]) >= MIN_MUON_SIDE]
            # The output layers' rows are classes and sides rather than features.
            outputs = {layer.weight for layer in network.head.box_layers() + network.head.class_layers()}
            names = [name for name in names if weights[name] not in outputs]
        decayed, others = [weights.pop(name) for name in names], list(weights.values())
        self._muon = Muon(decayed, self.lr, weight_decay, fast_dtype(device)) if recipe == "muon" else None
        self._plain: torch.optim.Optimizer
        if self._muon:
            self._plain = torch.optim.AdamW(others, self.lr, (0.9, 0.99), weight_decay=0, fused=True)
            self._plain.param_groups[0]["capturable"] = device.type == "cuda"
        else:
            groups: list[dict[str, Any]] = [{"params": decayed, "weight_decay": weight_decay}, {"params": others}]
            self._plain = torch.optim.SGD(groups, self.lr, SGD_MOMENTUM, nesterov=True, fused=True)
        self._create_state(decayed + others)

    def step(self) -> None:
        if self._muon:
            self._muon.step()
        self._plain.step()

    def tensors(self) -> dict[str, Tensor]:
        """The state itself, not a copy."""
        states = enumerate(self._plain.state.values())
        plain = {f"{key}.{index}": tensor for index, state in states for key, tensor in state.items()}
        return plain | {f"muon.{i}": momentum for i, momentum in enumerate(self._muon.momenta if self._muon else [])}

    def _create_state(self, weights: list[Tensor]) -> None:
        """torch makes it in the first step, so take one at a rate of zero."""
        for weight in weights:
            weight.grad = torch.zeros_like(weight)
        self._plain.step()
        for tensor in self.tensors().values():
            tensor.zero_()


def rate_share(step: int, progress: float) -> float:
    """The share of the full learning rate: a short rise, a plateau, and a straight fall over the last 70 %."""
    return min(max((step + 1) / 200, progress / 0.05), 1, (1.007 - progress) / 0.7)
