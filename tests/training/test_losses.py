import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import box_iou, complete_box_iou, sigmoid_focal_loss

from uavdet.models.heads.aligned_loss import CLASS_GAIN
from uavdet.models.heads.box_coding import offsets_from_boxes
from uavdet.models.heads.dense import DenseHead
from uavdet.models.heads.matching import Targets, complete_iou
from uavdet.models.heads.retina import RetinaHead

CROP, CPU = 128, torch.device("cpu")
LABELS = torch.tensor([[0, 1, 70, 20, 111, 53], [1, 2, 65, 66, 121, 120], [1, 0, 100.3, 10.2, 102.4, 12.9]])
NOTHING_IGNORED = torch.zeros(2, CROP, CROP, dtype=torch.bool)


def dense():
    head = DenseHead([16] * 3, (4, 8, 16), 3)
    return head.loss(CROP, CPU), head.anchor_points(CROP, CROP)[:, :2], 64


def retina():
    head = RetinaHead(16, 3, 32)
    return head.loss(CROP, CPU), head.anchors(CROP, CROP).view(-1, 2, 2).mean(1), 4


def evaluate(make, labels=LABELS, ignored=NOTHING_IGNORED):
    loss, points, width = make()
    torch.manual_seed(0)
    outputs = [torch.randn(2, len(points), size, requires_grad=True) for size in (width, 3)]
    matches = loss.assign(*(output.detach() for output in outputs), Targets.of(labels))
    terms = loss.terms(*outputs, Targets.of(labels), ignored, *matches)
    terms.sum().backward()
    return terms.detach(), outputs, matches


both_heads = pytest.mark.parametrize("make", [dense, retina])


@both_heads
def test_every_box_gets_an_anchor_however_small(make):
    _, _, (_, weight) = evaluate(make)
    assert (weight.amax(1) > 0).all()


@both_heads
def test_padding_changes_nothing(make):
    padding = LABELS.clone()
    padding[:, 1] = -1
    torch.testing.assert_close(evaluate(make, torch.cat([LABELS, padding]))[0], evaluate(make)[0])
    terms, (box_rows, logits), _ = evaluate(make, padding)
    assert terms.isfinite().all() and not box_rows.grad.any() and (logits.grad >= 0).all()


@both_heads
def test_ignored_regions_are_not_background_but_their_labelled_objects_count(make):
    ignored = NOTHING_IGNORED.clone()
    ignored[0, :, :48] = ignored[1] = True
    _, (_, logits), (rows, weight) = evaluate(make, ignored=ignored)
    pushed, x = logits.grad.abs().sum(-1) > 0, make()[1][:, 0]
    assert not pushed[0, x < 48].any()
    assert pushed[0, x >= 48].float().mean() > 0.9
    assert set(pushed[1].nonzero()[:, 0].tolist()) == set((rows[1:][weight[1:] > 0] - len(x)).tolist())


def test_sparse_class_loss_is_plain_cross_entropy():
    terms, (_, logits), (rows, weight) = evaluate(dense)
    target = torch.zeros_like(logits).flatten(0, 1).index_put((rows, LABELS[:, 1:2].long()), weight, accumulate=True)
    expected = F.binary_cross_entropy_with_logits(logits.flatten(0, 1), target, reduction="sum")
    torch.testing.assert_close(terms[1], CLASS_GAIN * expected / weight.sum().clamp(min=1))


def test_sparse_focal_loss_equals_matching_against_all_anchors():
    labels, anchors = LABELS[:2], RetinaHead(16, 3, 32).anchors(CROP, CROP)
    terms, (offsets, logits), _ = evaluate(retina, labels)
    overlap = box_iou(labels[:, 2:], anchors)  # one box in each image
    positive, counted = overlap >= 0.5, (overlap >= 0.5) | (overlap < 0.4)
    target = F.one_hot(labels[:, 1].long(), 3)[:, None] * positive[..., None].float()
    box = (offsets - offsets_from_boxes(labels[:, None, 2:], anchors))[positive].abs().sum()
    expected = torch.stack([box, sigmoid_focal_loss(logits, target)[counted].sum()]) / positive.sum()
    torch.testing.assert_close(terms, expected)


def test_complete_iou_matches_torchvision():
    torch.manual_seed(0)
    a, b = (torch.cat([corner, corner + 1 + 40 * torch.rand(50, 2)], 1) for corner in 40 * torch.rand(2, 50, 2))
    torch.testing.assert_close(complete_iou(a[:, None], b), complete_box_iou(a, b), atol=1e-3, rtol=0)


def test_a_long_box_goes_to_a_level_that_can_span_it():
    head = DenseHead([16] * 3, (8, 16, 32), 1)
    points = head.anchor_points(640, 640)
    sides = torch.zeros(1, len(points), 64)
    sides[0, points[:, 2] == 32, ::16] = 9  # the coarsest level starts with the worst boxes
    bar = Targets.of(torch.tensor([[0, 0, 20, 280, 620, 340.0]]))
    rows, weight = head.loss(640, CPU).assign(sides, torch.zeros(1, len(points), 1), bar)
    assert set(points[rows[weight > 0], 2].tolist()) == {32}
