import json
import shutil

import pytest
from safetensors.torch import load_file

from support.shapes import write_shapes
from uavdet.artifacts import catalog
from uavdet.commands import main
from uavdet.training.run_folder import RunFolder


@pytest.fixture
def refusal(capsys):
    def run(arguments):
        assert main(arguments) != 0
        return capsys.readouterr().err.partition("error: ")[2]

    return run


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert main(command(out, "--epochs", 1)) == 0
    return out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--epochs", 0], "--epochs should be greater than 0"),
        (["--minutes", "nan"], "--minutes should be a finite number"),
        (["--weight-decay", -1], "--weight-decay"),
        (["--crop", 100], "multiple of 32"),
        (["--model", "yolo"], "hybrid-retina"),
        (["--model", catalog.locate("fa-n").onnx], ".safetensors file"),
        (["--set", "wings=2"], "wings"),
        (["--scratch", "--start-from", "fa-n"], "give one"),
        (["--teacher", "fa-n"], "same neck widths"),
        (["--teacher", "nobody"], "No model 'nobody'"),
    ],
)
def test_a_senseless_flag_is_named(flags, words, command, refusal, tmp_path):
    assert words in refusal(command(tmp_path, *flags))


def test_an_earlier_run_is_never_overwritten(finished, command, refusal, tmp_path):
    before = {path: path.read_bytes() for path in finished.iterdir()}
    assert "--resume" in refusal(command(finished))
    assert "began with --seed 0" in refusal(command(finished, "--resume", "--seed", 1))
    other = write_shapes(tmp_path / "other", names=("blue", "red"))
    assert "classes red, blue" in refusal(command(finished, "--resume", dataset=other))
    assert main(command(finished, "--resume")) == 0
    assert {path: path.read_bytes() for path in finished.iterdir()} == before


def test_a_model_with_no_usable_state_is_kept(finished, command, refusal, tmp_path):
    shutil.copy(finished / "best.safetensors", tmp_path)
    assert "holds a model" in refusal(command(tmp_path, "--resume"))
    (tmp_path / "resume.safetensors").write_bytes((finished / "resume.safetensors").read_bytes()[:-9])
    assert "damaged" in refusal(command(tmp_path, "--resume"))


def test_two_runs_cannot_share_a_folder(command, refusal, tmp_path):
    with RunFolder(tmp_path).claimed():
        assert "Another run" in refusal(command(tmp_path))


def test_a_damaged_image_is_named(command, refusal, tmp_path):
    image = write_shapes(tmp_path / "data") / "3.png"
    image.write_bytes(image.read_bytes()[:2000])
    assert str(image) in refusal(command(tmp_path / "run", dataset=image.parent))


def test_images_with_no_labels_are_refused(command, refusal, tmp_path):
    labels = write_shapes(tmp_path / "data") / "labels.json"
    labels.write_text(json.dumps(json.loads(labels.read_text()) | {"annotations": []}))
    assert "no labelled objects" in refusal(command(tmp_path / "run", dataset=labels))


def test_a_run_that_diverges_stops_and_saves_nothing_broken(command, refusal, tmp_path):
    assert "--lr below" in refusal(command(tmp_path, "--lr", 1e30, "--epochs", 5))
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "resume.safetensors").values())
