"""The Python and command-line examples in the README and manual of release 0.1.0, word for word.

tests/server/test_released_examples.py has the server's.
"""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from support.label_files import sample, write, write_visdrone, write_yolo
from support.scenes import PatchNetwork, detector_on, encode, scene
from uavdet import datasets
from uavdet.commands import doctor, main, train
from uavdet.media.writers import video_writer
from uavdet.pipeline.cpu import CpuPipeline
from uavdet_export import cli as export_cli

CLASSES = ("car", "pedestrian", "people")
BOXES = [(10, 20, 60, 60), (100, 30, 120, 70)]

README = """
from uavdet import Detector

found = Detector()("photo.jpg", conf=0.3)  # or bytes, or an RGB array
print(found.boxes, found.scores, found.labels)
"""
DATASETS = """
from uavdet import Detector, datasets, evaluation

dataset = datasets.load("VisDrone2019-DET-val")
with Detector() as detector:
    results = detector.stream([sample.path for sample in dataset.samples], evaluation.OPTIONS)
    print(evaluation.score(dataset, results).table())
"""
MODELS = """
from uavdet.models import build, preset

network = build(preset("fa-n", carafe=False), classes=10)
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The files that the examples name."""
    monkeypatch.chdir(tmp_path)
    pixels = scene(160, 96, BOXES)
    for name in ("photo.jpg", "flight/one.jpg", "HIT-UAV/normal_json/test/0.jpg", "HIT-UAV/normal_json/val/0.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(encode(pixels, quality=95))
    with video_writer(tmp_path / "clip.mp4", 10) as writer:
        writer.write(pixels, 0)
    labelled = sample(BOXES, [0, 1], [], tmp_path / "photo.jpg", (160, 96))
    write_visdrone(datasets.Dataset(CLASSES, [labelled]), tmp_path / "VisDrone2019-DET-val")
    copies = [replace(labelled, path=tmp_path / name) for name in ("photo.jpg", "flight/one.jpg")]
    write_yolo(datasets.Dataset(CLASSES, copies), tmp_path / "my-data")
    with (tmp_path / "my-data/data.yaml").open("a") as description:
        description.write("train: images/val\n")
    thermal = {
        "images": [{"filename": "0.jpg", "id": 0, "width": 160, "height": 96}],
        "annotation": [{"image_id": 0, "category_id": 1, "bbox": [10, 20, 50, 40]}],
        "categories": [{"id": 1, "name": "Car"}],
    }
    for split in ("val", "test"):
        write(tmp_path / f"HIT-UAV/normal_json/annotations/{split}.json", json.dumps(thermal))


@pytest.fixture
def patches(monkeypatch):
    return detector_on(CpuPipeline(PatchNetwork()), monkeypatch, classes=CLASSES)


def run(line):
    program, *arguments = shlex.split(line)
    return {"uavdet": main, "export-engine": export_cli.main}[program](arguments)


def test_python(patches, capsys):
    exec(README, names := {})
    assert names["found"].labels == ["car", "pedestrian"]
    exec(DATASETS, {})
    assert re.search(r"pedestrian .*1\.000", capsys.readouterr().out)
    names = {"pixels": scene(160, 96, BOXES), "detections": names["found"]}
    exec("import uavdet\npicture = uavdet.draw.annotate(pixels, detections.to_dict())", names)
    assert names["picture"].shape == (96, 160, 3)
    assert (names["picture"] != names["pixels"]).any()


@pytest.mark.slow
def test_building_a_network():
    exec(MODELS, names := {})
    assert names["network"].size_multiple == 32


def test_todays_python_page(patches, capsys):
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["again"].labels == ["pedestrian"]
    assert capsys.readouterr().out.endswith("0 0.0 (96, 160, 3) 1\n")


@pytest.mark.parametrize(
    ("line", "printed", "written"),
    [
        ("uavdet detect photo.jpg", "photo.jpg: 1 car, 1 pedestrian", None),
        ("uavdet detect flight/ --out annotated", "1 car", "annotated/one.jpg"),
        ("uavdet detect flight/ clip.mp4 --out annotated", "clip.mp4 frame 0", "annotated/clip.mp4"),
        ("uavdet detect flight/ --json --classes pedestrian,people", '"label":"pedestrian"}]', None),
        ("uavdet eval VisDrone2019-DET-val --out report", "AP50", "report/scores.json"),
        ("uavdet eval HIT-UAV/normal_json --model fa-n-thermal --split test --json", '"map50": 1.0', None),
    ],
)
def test_detect_and_eval(patches, capsys, line, printed, written):
    assert run(line) == 0
    assert printed in capsys.readouterr().out
    assert written is None or Path(written).is_file()


@pytest.mark.slow
def test_from_training_to_export():
    """Flags are added to make the training short."""
    assert run("uavdet train my-data/data.yaml --out runs/mine --minutes 10" + " --minutes 0.02 --size 96") == 0
    assert run("uavdet eval my-data/data.yaml --model runs/mine/best.safetensors") == 0
    assert run("uavdet detect photo.jpg --model runs/mine/best.safetensors") == 0
    assert run("export-engine runs/mine/best.safetensors --out exported --target onnx") == 0
    assert Path("exported/best.fp16.onnx").is_file()


# These take many minutes, or need TensorRT. Their work has its own tests.
@pytest.mark.parametrize(
    "line",
    [
        "uavdet doctor",
        "uavdet doctor --backend tensorrt --image photo.jpg",
        "uavdet train my-data/data.yaml --out runs/mine",
        "uavdet train VISDRONE_TRAIN --model hybrid-n --out runs/hybrid-n --holdout 0 --mixup 0.375 --minutes 8"
        " --lr 0.003 --weight-decay 0.1 --accelerate compile",
        "export-engine fa-n --out exported",
        "export-engine runs/mine/best.safetensors --out runs/mine/engine",
        "export-engine exported/best.fp16.onnx --out exported --size 1280x736 --batch 2",
        "export-engine fa-n --out exported --precision int8 --calibration my-images/ --dataset my-labelled-set/",
    ],
)
def test_the_other_command_lines_are_accepted(monkeypatch, line):
    started = []
    for command in (doctor, train):
        monkeypatch.setattr(command, "run", lambda args: started.append(args) or 0)
    monkeypatch.setattr("uavdet_export.stages.export", started.append)
    assert (run(line), len(started)) == (0, 1)
