"""Distillation: a trained network shows a new one what to give for every cell, where labels speak of few."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from uavdet.errors import OptionError
from uavdet.models import DetectionNetwork
from uavdet.models.heads.box_coding import BINS
from uavdet.models.heads.dense import DenseHead

MAP_GAIN = 20.0  # at the start of a run
OUTPUT_GAIN = 3.0
TEMPERATURE = 1.5  # lifts the teacher's faint scores, which say what nearly looks like an object


class Teacher(ABC):
    def __init__(self, network: DetectionNetwork) -> None:
        self.network = network.eval().requires_grad_(False)

    @abstractmethod
    def gain(self, progress: float) -> float:
        """The weight of the gap in the loss."""

    @abstractmethod
    def gap(self, images: Tensor, maps: Sequence[Tensor], box_rows: Tensor, logits: Tensor) -> Tensor:
        """How far a student's maps or outputs for `images` are from the teacher's."""


class MapTeacher(Teacher):
    """FitNets (Romero et al., 2015). The classes may differ, and a new backbone learns much sooner."""

    def gain(self, progress: float) -> float:
        return MAP_GAIN * (1 - progress)  # it fades, so that the labels can lead past the teacher

    def gap(self, images: Tensor, maps: Sequence[Tensor], box_rows: Tensor, logits: Tensor) -> Tensor:
        """The squared distance between the maps, as a share of the teacher's mean square."""
        with torch.no_grad():
            shown = [x.float() for x in self.network.maps(images)]
        pairs = zip(maps, shown, strict=True)
        return torch.stack([(ours - theirs).square().mean() / theirs.square().mean() for ours, theirs in pairs]).mean()


class OutputTeacher(Teacher):
    """Soft targets (Hinton et al., 2015) for scores and box sides. The teacher may be of any width."""

    def gain(self, progress: float) -> float:
        return OUTPUT_GAIN

    def gap(self, images: Tensor, maps: Sequence[Tensor], box_rows: Tensor, logits: Tensor) -> Tensor:
        """The KL divergences of the scores and sides, over the sum of the teacher's best scores."""
        with torch.no_grad():
            their_rows, their_logits = (x.float() for x in self.network(images))
        ours, theirs = logits.float() / TEMPERATURE, their_logits / TEMPERATURE
        class_gap = F.softplus(ours) - F.softplus(theirs) - theirs.sigmoid() * (ours - theirs)
        our_sides, their_sides = (x.float().unflatten(-1, (4, BINS)).log_softmax(-1) for x in (box_rows, their_rows))
        side_gap = (their_sides.exp() * (their_sides - our_sides)).sum(-1).mean(-1)
        weight: Tensor = their_logits.amax(-1).sigmoid()
        total: Tensor = TEMPERATURE**2 * class_gap.sum() + (side_gap * weight).sum()
        return total / weight.sum().clamp(min=1)


def teacher_for(student: DetectionNetwork, network: DetectionNetwork, crop: int, *, same_classes: bool) -> Teacher:
    if crop % network.size_multiple:
        raise OptionError(f"--crop must be a multiple of {network.size_multiple} for this teacher, not {crop}")
    if _map_shapes(network) == _map_shapes(student):
        return MapTeacher(network)
    dense = isinstance(network.head, DenseHead) and isinstance(student.head, DenseHead)
    if dense and same_classes and network.head.strides == student.head.strides:
        return OutputTeacher(network)
    raise OptionError(
        "--teacher must have the same kind of head and the same neck widths as --model, "
        "or else an anchor-free head with the same strides and the data's classes."
    )


@torch.no_grad()
def _map_shapes(network: DetectionNetwork) -> list[torch.Size]:
    return [x.shape for x in network.eval().maps(torch.zeros(1, 3, 128, 128))]
