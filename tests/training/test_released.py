"""A run that release 0.1.0 wrote. Each tensor repeats its first seven values, which keeps the archive small."""

import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from uavdet import Detector
from uavdet.commands import main
from uavdet.training.run_folder import RunFolder
from uavdet.training.session import Session, TrainRequest


@pytest.fixture
def run(tmp_path):
    with tarfile.open(Path(__file__).parent / "released/run-v1.tar.xz") as archive:
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    return tmp_path


def test_its_state_opens_whole_and_goes_on(run, shapes, command):
    with Session.open(TrainRequest(shapes, run, resume=True, device="cpu")) as session:
        torch.testing.assert_close(session.learner.tensors(), load_file(run / "resume.safetensors"), atol=0, rtol=0)
    assert main(command(run, "--epochs", 2, "--resume")) == 0
    state, _ = RunFolder(run).read(resume=True)
    assert [state.history[0].step, state.step] == [1, 18]


def test_its_checkpoint_is_served(run, shapes):
    with Detector(run / "best.safetensors", backend="onnxruntime") as detector:
        assert detector(shapes / "0.png", conf=0).class_names == ("red", "blue")
        assert (detector.manifest.input_size, detector.manifest.conf) == (128, 0.25)
