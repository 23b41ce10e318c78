"""What training and export ask of a head."""

import math
from abc import ABC, abstractmethod
from typing import Protocol

import torch
from torch import Tensor, nn

from uavdet.models.heads.matching import Targets


class Loss(Protocol):
    @property
    def names(self) -> tuple[str, ...]: ...

    def assign(self, box_rows: Tensor, logits: Tensor, targets: Targets, /) -> tuple[Tensor, Tensor]:
        """Each object's output rows, and their weights."""

    def terms(
        self, box_rows: Tensor, logits: Tensor, targets: Targets, ignored: Tensor, rows: Tensor, weights: Tensor, /
    ) -> Tensor:
        """One value for each of `names`."""


class Head(nn.Module, ABC):
    """Feature maps in, N x A box rows and N x A x classes logits out."""

    strides: tuple[int, ...]
    longest_side: float = math.inf  # of a box that it can give, in input pixels

    @abstractmethod
    def box_layers(self) -> list[nn.Module]:
        """The convolutions that give box rows."""

    @abstractmethod
    def class_layers(self) -> list[nn.Module]:
        """The convolutions that give class logits."""

    @abstractmethod
    def decode(self, rows: Tensor, height: int, width: int) -> Tensor:
        """Box rows to float32 x1, y1, x2, y2 in pixels of an input of that size."""

    @abstractmethod
    def loss(self, crop: int, device: torch.device) -> Loss: ...

    @abstractmethod
    def served(self) -> nn.Module:
        """A module from maps, height and width to boxes and scores. It takes over this head's layers."""
