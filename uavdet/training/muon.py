"""Muon (Jordan et al., 2024): momentum, orthogonalised by Newton-Schulz steps.

torch.optim.Muon takes no convolution weights and works one matrix at a time; this batches those of one shape.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

MOMENTUM = 0.95


class Muon:
    def __init__(self, weights: Iterable[Tensor], lr: Tensor, weight_decay: float, dtype: torch.dtype) -> None:
        groups = defaultdict(list)
        for weight in weights:
            groups[weight.shape].append(weight)
        self._groups = list(groups.values())
        self._lr, self._weight_decay, self._dtype = lr, weight_decay, dtype
        self.momenta = [group[0].new_zeros(len(group), *group[0].flatten(1).shape) for group in self._groups]

    @torch.no_grad()
    def step(self) -> None:
        weights, updates = [], []
        for group, momentum in zip(self._groups, self.momenta, strict=True):
            # Channels last is the weights' order in memory, so these reshapes copy nothing.
            grads = torch.stack([weight.grad.movedim(1, -1) for weight in group if weight.grad is not None])
            direction = grads.flatten(2).lerp(momentum.lerp_(grads.flatten(2), 1 - MOMENTUM), MOMENTUM)
            size = 0.2 * max(direction.shape[1:]) ** 0.5  # that of AdamW's steps, so that one rate serves both
            update = orthogonalise(direction, self._dtype).float().contiguous() * (self._lr * size)
            weights += group
            updates += update.view(grads.shape).movedim(-1, 2).unbind()
        torch._foreach_mul_(weights, 1 - self._lr * self._weight_decay)
        torch._foreach_sub_(weights, updates)


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Bring the singular values of N matrices close to 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = F.normalize(matrices.mT if tall else matrices, dim=(1, 2)).to(dtype)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x
