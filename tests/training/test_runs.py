import csv
import shutil
import subprocess
import sys
import time
from functools import partial

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from support.shapes import TINY_FA, write_shapes
from uavdet import Detector, datasets, evaluation
from uavdet.commands import main
from uavdet.models import checkpoint
from uavdet.training.data import load_splits
from uavdet.training.run_folder import RunFolder
from uavdet.training.teacher import MapTeacher

RETINA = [
    "--model",
    "hybrid-retina",
    "--set",
    "widths=16,16,32,32",
    "--set",
    "depths=1,1,1,1",
    "--set",
    "pyramid_width=32",
]
UAVDET = [sys.executable, "-m", "uavdet"]


def state_of(out):
    return RunFolder(out).read(resume=True)[0]


def map50(model, folder):
    dataset = datasets.load(folder)
    with Detector(model, backend="onnxruntime") as detector:
        return evaluation.score(dataset, detector.stream([s.path for s in dataset.samples], evaluation.OPTIONS)).map50


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("model", [TINY_FA, RETINA, []], ids=["dense", "retina", "mobile"])
@pytest.mark.slow
def test_both_heads_learn_and_the_detector_serves_the_result(model, device, tmp_path, capsys):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    flags = ["--size", "128", "--crop", "96", "--batch", "4", "--epochs", "70", "--lr", "0.004", "--device", device]
    write_shapes(tmp_path / "data/train")
    write_shapes(tmp_path / "data/val", seed=2)  # so that labels judge the int8 file, not 16 detections
    assert main(["train", str(tmp_path / "data"), *model, "--out", str(tmp_path / "run"), *flags]) == 0
    assert map50(tmp_path / "run/best.safetensors", write_shapes(tmp_path / "unseen", seed=1)) > 0.8
    assert "Warning" not in capsys.readouterr().err
    assert map50(tmp_path / "run/best.int8.onnx", tmp_path / "unseen") > 0.8


def test_new_weights_remove_the_int8_file_of_the_old_ones(command, tmp_path):
    assert main(command(tmp_path, "--epochs", 1)) == 0
    (tmp_path / "best.int8.onnx").write_bytes(b"old")
    assert main(command(tmp_path, "--epochs", 2, "--resume")) == 0
    assert b"old" not in [path.read_bytes() for path in tmp_path.glob("*.onnx")]


def test_frozen_norms_keep_their_statistics_while_the_weights_learn(command, tmp_path):
    assert main(command(tmp_path / "start", "--epochs", 1)) == 0
    start = tmp_path / "start/last.safetensors"
    assert main(command(tmp_path / "frozen", "--epochs", 1, "--start-from", start, "--freeze-norm")) == 0
    before, after = load_file(start), load_file(tmp_path / "frozen/last.safetensors")
    changed = {name.rpartition(".")[2] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"weight", "bias"}


@pytest.mark.slow
def test_a_student_s_maps_approach_its_teacher_s_and_the_manifest_credits_it(command, tmp_path):
    assert main(command(tmp_path / "teacher", "--epochs", 4, "--name", "elder", "--seed", 1)) == 0
    teacher = tmp_path / "teacher/last.safetensors"
    assert main(command(tmp_path / "taught", "--epochs", 10, "--teacher", teacher)) == 0
    assert main(command(tmp_path / "alone", "--epochs", 10)) == 0
    (elder, _), (taught, manifest), (alone, _) = (
        checkpoint.load(tmp_path / name / "last.safetensors") for name in ("teacher", "taught", "alone")
    )
    assert manifest.provenance["taught_by"]["name"] == "elder"
    assert str(tmp_path) not in manifest.model_dump_json()
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    near, far = (MapTeacher(elder).gap(images, network.maps(images), *network(images)) for network in (taught, alone))
    assert near < 0.8 * far


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # from within the tracer
@pytest.mark.slow
def test_the_compiler_can_trace_each_part_of_a_step_whole(command, tmp_path, monkeypatch):
    assert main(command(tmp_path / "teacher", "--epochs", 1)) == 0
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    flags = ["--epochs", 1, "--teacher", tmp_path / "teacher/last.safetensors", "--accelerate", "compile"]
    assert main(command(tmp_path / "run", *flags)) == 0


def test_a_timed_run_leaves_models_curves_and_the_score_that_eval_gives(command, tmp_path):
    out, data = tmp_path / "run", write_shapes(tmp_path / "data")
    assert main(command(out, "--minutes", 0.05, "--holdout", 0.25, "--optimizer", "sgd", dataset=data)) == 0
    state = state_of(out)
    assert state.seconds >= 3 and state.history[-1].map50 is not None
    assert state.best.map50 + state.best.map50_95 == max((r.map50 or 0) + (r.map50_95 or 0) for r in state.history)
    rows = list(csv.DictReader((out / "history.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in rows] == [record.step for record in state.history]
    with (
        Image.open(out / "curves.png") as curves,
        Detector(out / "last.safetensors", backend="onnxruntime") as detector,
    ):
        assert curves.width > curves.height and detector.manifest.classes == ("red", "blue")
        val = load_splits(data, 0.25)[1]
        scores = evaluation.score(val, detector.stream([s.path for s in val.samples], evaluation.OPTIONS))
    assert scores.map50 == pytest.approx(state.history[-1].map50, abs=0.01)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_very_weights_of_an_unbroken_one(command, tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    subprocess.run([*UAVDET, *command(whole, "--epochs", 12)], check=True)
    saves_often = (
        "import uavdet.training.trainer as t, uavdet.commands as c; t.SAVE_EVERY_S = 0; t.SAVE_SHARE = 1; c.main()"
    )
    with subprocess.Popen([sys.executable, "-c", saves_often, *command(killed, "--epochs", 12)]) as process:
        while process.poll() is None and not ((killed / "resume.safetensors").exists() and state_of(killed).step >= 3):
            time.sleep(0.05)
        process.kill()
    assert 0 < state_of(killed).progress < 1
    (killed / ".0123.partial").write_bytes(b"what a kill during a write leaves")
    subprocess.run([*UAVDET, *command(killed, "--epochs", 12, "--resume")], check=True)
    for name in ("last.safetensors", "resume.safetensors"):
        torch.testing.assert_close(load_file(killed / name), load_file(whole / name), atol=0, rtol=0)
    assert not list(killed.glob("*.partial"))


WORKER = """
import sys
from pathlib import Path
from uavdet.training.run_folder import pack
from uavdet.training.session import TrainRequest, Session
from uavdet.training.settings import TrainSettings
from uavdet.training.trainer import Trainer

data, out = map(Path, sys.argv[1:])
settings = TrainSettings(model='fa-s', switches={'widths': (16, 16, 32, 32)}, size=128, crop=64, batch=2, minutes=0.04)
with Session.open(TrainRequest(data, out / "run", settings, device="cpu")) as session:
    Trainer(session).run()
    (out / f"{session.group.rank}.safetensors").write_bytes(pack(session.learner.network.state_dict()))
"""


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    subprocess.run([*launcher, "--nproc-per-node", "2", *map(str, arguments)], check=True, timeout=300)


@pytest.mark.slow
def test_two_processes_learn_the_same_weights_from_different_crops(shapes, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    torchrun(tmp_path / "worker.py", shapes, tmp_path)
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in range(2))
    differing = {name.rpartition(".")[2] for name in first if not torch.equal(first[name], second[name])}
    assert differing == {"running_mean", "running_var"}


@pytest.mark.slow
def test_two_processes_resume_a_run_and_share_its_epochs(command, tmp_path):
    assert main(command(tmp_path, "--epochs", 2)) == 0
    assert state_of(tmp_path).step == 18
    torchrun("-m", "uavdet", *command(tmp_path, "--epochs", 4, "--resume"))
    assert state_of(tmp_path).step == 18 + 9


def test_held_out_and_test_images_are_never_trained_on(tmp_path):
    data = write_shapes(tmp_path / "flat", count=30)
    train, val = load_splits(data, 0.1)
    assert (len(train), len(val)) == (27, 3)
    assert not {s.path for s in train.samples} & {s.path for s in val.samples}
    for split in ("train", "test"):
        shutil.copytree(data, tmp_path / "split" / split)
    assert {s.path.parent.name for part in load_splits(tmp_path / "split", 0.1) for s in part.samples} == {"train"}
