import pytest
import torch

from support.networks import seeded
from uavdet.errors import OptionError
from uavdet.training.teacher import MapTeacher, OutputTeacher, teacher_for


def mobile(**switches):
    return seeded("mobile-n", **switches)[0]


def test_a_teacher_of_another_width_teaches_by_its_outputs_if_the_classes_agree():
    student, wide = mobile(pyramid_width=16), mobile(pyramid_width=32)
    assert isinstance(teacher_for(student, mobile(pyramid_width=16), 64, same_classes=False), MapTeacher)
    assert isinstance(teacher_for(student, wide, 64, same_classes=True), OutputTeacher)
    with pytest.raises(OptionError, match="the data's classes"):
        teacher_for(student, wide, 64, same_classes=False)


def test_closing_the_gap_gives_the_teacher_s_scores_and_boxes():
    network = mobile(backbone="convnext", pyramid_width=16)
    images = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    teacher = OutputTeacher(network)
    their_rows, their_logits = network(images)
    assert teacher.gap(images, [], their_rows, their_logits) == pytest.approx(0, abs=1e-5)

    rows, logits = (torch.zeros_like(x, requires_grad=True) for x in (their_rows, their_logits))
    teacher.network = lambda images: (their_rows, their_logits)  # saves running it at every step
    optimizer = torch.optim.Adam([rows, logits], lr=0.2, betas=(0.5, 0.9), eps=1e-15)
    for step in range(300):
        optimizer.param_groups[0]["lr"] = 0.2 * (1 - step / 300)
        optimizer.zero_grad()
        teacher.gap(images, [], rows, logits).backward()
        optimizer.step()
    torch.testing.assert_close(logits.sigmoid(), their_logits.sigmoid(), atol=0, rtol=0.05)
    torch.testing.assert_close(network.decode(rows, 64, 64), network.decode(their_rows, 64, 64), atol=1, rtol=0)
