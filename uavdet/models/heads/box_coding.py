"""How each head's rows stand for boxes."""

import math

import torch
from torch import Tensor

BINS = 16
LARGEST_LOG_SCALE = math.log(1000 / 16)  # keeps exp() finite for an untrained head


def boxes_from_sides(sides: Tensor, points: Tensor) -> Tensor:
    """... x 64 side logits and their ... x 3 anchor points to ... x 4 boxes."""
    bins = torch.arange(BINS, device=sides.device)
    odds = sides.float().reshape(*sides.shape[:-1], 4, BINS).softmax(-1)
    reach = (odds * bins).sum(-1) * points[..., 2:]
    return torch.cat([points[..., :2] - reach[..., :2], points[..., :2] + reach[..., 2:]], -1)


def offsets_from_boxes(boxes: Tensor, anchors: Tensor) -> Tensor:
    """The centre's shift in anchor sides, and the log of each side's ratio."""
    centre, size = _centre_and_size(boxes)
    anchor_centre, anchor_size = _centre_and_size(anchors)
    return torch.cat([(centre - anchor_centre) / anchor_size, (size / anchor_size).log()], -1)


def boxes_from_offsets(offsets: Tensor, anchors: Tensor) -> Tensor:
    anchor_centre, anchor_size = _centre_and_size(anchors)
    centre = anchor_centre + offsets[..., :2] * anchor_size
    reach = offsets[..., 2:].clamp(max=LARGEST_LOG_SCALE).exp() * (anchor_size / 2)
    return torch.cat([centre - reach, centre + reach], -1)


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
