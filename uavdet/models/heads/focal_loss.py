"""RetinaNet's loss (Lin et al., 2017): anchors matched by IoU, focal loss on classes, L1 on offsets."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uavdet.models.heads.box_coding import offsets_from_boxes
from uavdet.models.heads.matching import Targets, flags_at, iou, nearby_cells, pick, strongest_claim

WINDOW = 7  # cells; an anchor of the paper's size that lies further off overlaps too little to matter
POSITIVE_IOU, NEGATIVE_IOU = 0.5, 0.4  # anchors in between count as neither
ANCHORS_PER_BOX = 128
ALPHA, GAMMA = 0.25, 2


class FocalLoss:
    names = ("box", "class")

    def __init__(self, anchors: Tensor, per_cell: int, strides: tuple[int, ...], crop: int) -> None:
        self._anchors, self._per_cell, self._strides, self._crop = anchors, per_cell, strides, crop

    def assign(self, offsets: Tensor, logits: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """For M boxes, M x K output rows (over the whole batch), each marked 1: its anchor, -1: neither, or 0."""
        cells, exist = nearby_cells(targets.boxes, self._strides, self._crop, WINDOW)
        anchors = cells[..., None] * self._per_cell + torch.arange(self._per_cell, device=cells.device)
        overlap = iou(self._anchors[anchors], targets.boxes[:, None, None]) * (exist & targets.real[:, None])[..., None]
        overlap, best = overlap.flatten(1).topk(ANCHORS_PER_BOX)
        rows = targets.images[:, None] * len(self._anchors) + anchors.flatten(1).gather(1, best)
        # Anchors that hold a small box whole all tie. The nearest of them is the one that can learn it.
        distance = _middles(self._anchors[rows % len(self._anchors)]) - _middles(targets.boxes)[:, None]
        closeness = overlap * (1 - 1e-4 * distance.norm(dim=-1))
        wanted = (overlap > 0) & ((overlap >= POSITIVE_IOU) | (closeness >= closeness.amax(1, True)))
        won = wanted & (overlap >= strongest_claim(rows, overlap * wanted, len(logits) * len(self._anchors))[rows])
        return rows, torch.where(won, 1.0, -(overlap >= NEGATIVE_IOU).float())

    def terms(
        self, offsets: Tensor, logits: Tensor, targets: Targets, ignored: Tensor, rows: Tensor, marks: Tensor
    ) -> Tensor:
        logits, positive = logits.flatten(0, 1).float(), marks.clamp(min=0)
        background = ~flags_at(ignored, _middles(self._anchors)) & (strongest_claim(rows, -marks, len(logits)) == 0)
        counted = background | (strongest_claim(rows, positive, len(logits)) > 0)
        hits = pick(logits.flatten(), rows * logits.shape[1] + targets.class_ids[:, None])
        # Every output counts as a negative; the few positives then swap that cost for their own.
        swap = ALPHA * _focal(-hits) - (1 - ALPHA) * _focal(hits)
        class_loss = (1 - ALPHA) * (_focal(logits) * counted[:, None]).sum() + (swap * positive).sum()
        wanted = offsets_from_boxes(targets.boxes[:, None], self._anchors[rows % len(self._anchors)])
        box_loss = ((pick(offsets.flatten(0, 1), rows).float() - wanted).abs().sum(-1) * positive).sum()
        return torch.stack([box_loss, class_loss]) / positive.sum().clamp(min=1)


def _focal(logits: Tensor) -> Tensor:
    """The cost of these logits where the truth is 0."""
    return logits.sigmoid() ** GAMMA * F.softplus(logits)


def _middles(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2
