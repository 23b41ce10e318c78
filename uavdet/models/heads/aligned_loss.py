"""The anchor-free head's loss: task-aligned assignment (Feng et al., 2021), BCE, CIoU and distribution focal loss."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uavdet.models.heads.box_coding import BINS, boxes_from_sides
from uavdet.models.heads.matching import Targets, complete_iou, flags_at, iou, nearby_cells, pick, strongest_claim

WINDOW = 5
ANCHORS_PER_BOX = 10
SCORE_POWER, IOU_POWER = 0.5, 6
BOX_GAIN, CLASS_GAIN, SIDE_GAIN = 7.5, 1.0, 1.5
_UNFIT = -1e4


class AlignedLoss:
    names = ("box", "class", "side")

    def __init__(self, points: Tensor, strides: tuple[int, ...], crop: int) -> None:
        """`points` has the x, y and stride of each output row of a crop."""
        self._points, self._strides, self._crop = points, strides, crop

    def assign(self, sides: Tensor, logits: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """For M boxes, the M x 10 output rows (over the whole batch) that fit each best, and their target scores."""
        anchors, usable = self._candidates(targets)
        rows = targets.images[:, None] * len(self._points) + anchors
        overlap = iou(boxes_from_sides(sides, self._points).flatten(0, 1)[rows], targets.boxes[:, None])
        log_score = F.logsigmoid(logits.flatten(0, 1)[rows, targets.class_ids[:, None]].float())
        fit = SCORE_POWER * log_score + IOU_POWER * (overlap + 1e-6).log()
        fit, best = torch.where(usable, fit, _UNFIT).topk(ANCHORS_PER_BOX)
        rows, overlap, chosen = rows.gather(1, best), overlap.gather(1, best), usable.gather(1, best)
        chosen = chosen & (overlap >= strongest_claim(rows, overlap * chosen, len(sides) * len(self._points))[rows])
        fit = torch.where(chosen, fit, _UNFIT)
        return rows, chosen * (fit - fit.amax(1, True)).exp() * (overlap * chosen).amax(1, True)

    def _candidates(self, targets: Targets) -> tuple[Tensor, Tensor]:
        anchors, exist = nearby_cells(targets.boxes, self._strides, self._crop, WINDOW)
        first, second = targets.boxes[:, None, :2], targets.boxes[:, None, 2:]
        reach = ((second - first) / 2).clamp(min=0.75 * self._strides[0])  # or a tiny box would hold no anchor
        points = self._points[anchors]
        strides = points[..., 2:]
        offsets = (points[..., :2] - (first + second) / 2).abs()
        # A level that cannot reach a box's ends would still fit it best at first, and so keep it for good.
        spans = (offsets + reach <= (BINS - 1) * strides) | (strides == self._strides[-1])
        return anchors, exist & ((offsets < reach) & spans).all(-1) & targets.real[:, None]

    def terms(
        self, sides: Tensor, logits: Tensor, targets: Targets, ignored: Tensor, rows: Tensor, weight: Tensor
    ) -> Tensor:
        logits = logits.flatten(0, 1).float()
        counted = ~flags_at(ignored, self._points[:, :2]) | (strongest_claim(rows, weight, len(logits)) > 0)
        hits = pick(logits.flatten(), rows * logits.shape[1] + targets.class_ids[:, None])
        # BCE with the target's part gathered, as targets are zero almost everywhere.
        class_loss = (F.softplus(logits) * counted[:, None]).sum() - (hits * weight).sum()
        sides, points = pick(sides.flatten(0, 1), rows).float(), self._points[rows % len(self._points)]
        box_loss = ((1 - complete_iou(boxes_from_sides(sides, points), targets.boxes[:, None])) * weight).sum()
        side_loss = (self._side_entropy(sides, points, targets.boxes[:, None]) * weight).sum()
        total = weight.sum().clamp(min=1)
        return torch.stack([BOX_GAIN * box_loss, CLASS_GAIN * class_loss, SIDE_GAIN * side_loss]) / total

    def _side_entropy(self, sides: Tensor, points: Tensor, boxes: Tensor) -> Tensor:
        reach = torch.cat([points[..., :2] - boxes[..., :2], boxes[..., 2:] - points[..., :2]], -1) / points[..., 2:]
        bins = torch.arange(BINS, device=sides.device)
        two_hot = (1 - (reach.clamp(0, BINS - 1.01)[..., None] - bins).abs()).clamp(min=0)
        return -(sides.reshape(two_hot.shape).log_softmax(-1) * two_hot).sum(-1).mean(-1)
