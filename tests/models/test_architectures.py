import itertools
import runpy

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.networks import NARROW, pictures
from uavdet.errors import ModelError
from uavdet.models import build, preset
from uavdet.models.heads.box_coding import offsets_from_boxes
from uavdet.models.heads.dense import BINS
from uavdet.models.heads.retina import RetinaHead

SWITCHES = ("faster_blocks", "fa_blocks", "tiny_layer", "carafe")
BASELINE = dict.fromkeys(SWITCHES, False)


def parameters(name, classes, **switches):
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in build(preset(name, **switches), classes).parameters())


@pytest.mark.parametrize(("faster_blocks", "printed"), [(False, 3_157_200), (True, 2_826_960)])
def test_table_1_of_the_c2f_fa_paper(faster_blocks, printed):
    # The paper counts the bins' values as frozen weights.
    assert parameters("fa-n", 80, **BASELINE | {"faster_blocks": faster_blocks}) + BINS == printed


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("mobile-n", 1_449_278),
        ("fa-n", 1_399_506),
        ("fa-s", 4_576_358),
        ("hybrid-n", 5_363_848),
        ("hybrid-retina", 46_794_189),
    ],
)
def test_presets_keep_their_sizes(name, count):
    assert parameters(name, 10) == count


def test_each_switch_changes_the_network_whatever_the_others_are():
    settings = itertools.product([False, True], repeat=len(SWITCHES))
    assert len({parameters("fa-n", 10, **dict(zip(SWITCHES, on, strict=True))) for on in settings}) == 16


@pytest.mark.parametrize(
    ("name", "switches", "words"),
    [
        ("fa-x", {}, "choose from mobile-n"),
        ("fa-n", {"fusion": "add"}, "'fusion': this family has no such setting"),
        ("hybrid-n", {"fusion": "sum"}, "'fusion'.*'attention'"),
        ("fa-n", {"widths": (30, 64, 128, 256)}, "multiple of 16"),
    ],
)
def test_a_bad_setting_is_named(name, switches, words):
    with pytest.raises(ModelError, match=words):
        preset(name, **switches)


@pytest.mark.parametrize("name", ["fa-n", "hybrid-n"])
@torch.no_grad()
def test_outputs_match_the_reference(shared, name):
    reference = runpy.run_path(shared / "reference/networks.py")
    torch.manual_seed(0)
    theirs, ours = reference["Network"](name), build(preset(name), 10)
    if name == "fa-n":
        theirs.load_state_dict(safetensors.torch.load_file(shared / "reference/fa-n.safetensors"))
    ours.load_state_dict(theirs.state_dict())
    x = pictures(2, 128, 192).permute(0, 3, 1, 2) / 255
    expected, found = theirs(x), ours(x)  # in training mode, so that BatchNorm keeps an untrained signal alive
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    boxes = reference["decode"](found[0], reference["anchor_points"](128, 192))
    torch.testing.assert_close(ours.decode(found[0], 128, 192), boxes)


@pytest.mark.parametrize(("name", "switches"), [("hybrid-n", {}), ("hybrid-retina", {"pyramid_width": 16})])
def test_every_parameter_gets_a_finite_gradient_in_mixed_precision(name, switches):
    network = build(preset(name, **NARROW, **switches), 3)
    with torch.autocast("cpu", torch.bfloat16):
        rows, logits = network(pictures(2, 64, 128).permute(0, 3, 1, 2) / 255)
    (rows.float().square().mean() + logits.float().square().mean()).backward()
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


def test_retina_anchors_have_three_sizes_and_three_shapes():
    anchors = RetinaHead(16, 1, anchor_size=16).anchors(96, 160)
    assert len(anchors) == 9 * (12 * 20 + 6 * 10 + 3 * 5 + 2 * 3 + 1 * 2)
    width, height = (anchors[:9, 2:] - anchors[:9, :2]).T
    assert (width * height).sqrt().tolist() == pytest.approx([16 * 2 ** (i / 3) for i in range(3)] * 3)
    assert (height / width).tolist() == pytest.approx([0.5] * 3 + [1] * 3 + [2] * 3)
    assert anchors[9 + 3].tolist() == [12 - 8, 4 - 8, 12 + 8, 4 + 8]


@given(*[st.floats(0, 600)] * 2, *[st.floats(1, 500)] * 2)
def test_retina_decodes_what_it_encodes(left, top, width, height):
    head = RetinaHead(16, 1, anchor_size=32)
    anchors = head.anchors(32, 64)
    boxes = torch.tensor([left, top, left + width, top + height]).expand_as(anchors)
    torch.testing.assert_close(head.decode(offsets_from_boxes(boxes, anchors), 32, 64), boxes, atol=1e-2, rtol=0)
