"""What both losses share. Each box meets only the anchors near it, so no boxes x anchors matrix exists."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Targets(NamedTuple):
    """A batch's objects in a list of fixed length."""

    images: Tensor  # M: the index of each one's image
    class_ids: Tensor  # M
    boxes: Tensor  # M x 4
    real: Tensor  # M: false for padding

    @classmethod
    def of(cls, labels: Tensor) -> "Targets":
        """From rows of image, class, x1, y1, x2, y2. Padding has class -1."""
        return cls(labels[:, 0].long(), labels[:, 1].long().clamp(min=0), labels[:, 2:], labels[:, 1] >= 0)


def nearby_cells(boxes: Tensor, strides: Sequence[int], crop: int, window: int) -> tuple[Tensor, Tensor]:
    """For M boxes, the window x window cells around each on every level (M x K), and which of them exist."""
    middle = (boxes[:, :2] + boxes[:, 2:]) / 2
    steps = torch.arange(window**2, device=boxes.device)
    offsets = torch.stack([steps % window, steps // window], -1) - window // 2
    indices, exist, first = [], [], 0
    for stride in strides:
        side = -(-crop // stride)
        cells = (middle / stride).long()[:, None] + offsets
        exist.append(((cells >= 0) & (cells < side)).all(-1))
        cells = cells.clamp(0, side - 1)
        indices.append(first + cells[..., 1] * side + cells[..., 0])
        first += side * side
    return torch.cat(indices, 1), torch.cat(exist, 1)


def strongest_claim(rows: Tensor, strength: Tensor, count: int) -> Tensor:
    """For each of `count` rows, the largest strength that names it, or 0."""
    return strength.new_zeros(count).scatter_reduce(0, rows.flatten(), strength.flatten(), "amax")


def pick(values: Tensor, rows: Tensor) -> Tensor:
    """values[rows], with a much faster backward pass."""
    return values.index_select(0, rows.flatten()).view(*rows.shape, *values.shape[1:])


def flags_at(flags: Tensor, points: Tensor) -> Tensor:
    """N x H x W flags at A points, as one row for each image and point."""
    x, y = points.long().clamp(0, flags.shape[-1] - 1).unbind(-1)
    return flags[:, y, x].flatten()


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Of x1, y1, x2, y2 boxes, pair by pair, with broadcasting."""
    shared = _area((a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0))
    return shared / (_area(_size(a)) + _area(_size(b)) - shared + 1e-6)


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """Zheng et al., 2020. torchvision's version indexes by mask, which a CUDA graph cannot capture."""
    overlap = iou(a, b)
    hull = (a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])).square().sum(-1) + 1e-6
    distance = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]).square().sum(-1) / 4
    slant_a, slant_b = (torch.atan(size[..., 0] / (size[..., 1] + 1e-3)) for size in (_size(a), _size(b)))
    shape = 4 / math.pi**2 * (slant_a - slant_b).square()
    return overlap - distance / hull - shape * (shape / (1 - overlap + shape + 1e-6)).detach()


def _size(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]
