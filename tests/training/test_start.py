"""The network and input rules that a run begins with."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

from uavdet import datasets
from uavdet.artifacts import catalog
from uavdet.commands import main
from uavdet.datasets import Dataset, Sample
from uavdet.errors import ModelError, OptionError
from uavdet.models import checkpoint
from uavdet.models.mobile import backbone
from uavdet.training.settings import TrainSettings
from uavdet.training.start import starting_network


def data(classes=("thing",), image=(1920, 1080), box=(30, 30), path=None):
    boxes = np.float32([[0, 0, *box]])
    return Dataset(classes, [Sample(path, *image, boxes, np.zeros(1, np.int64), boxes[:0])])


def bundled(name):
    return checkpoint.load(catalog.locate(name).checkpoint)


def test_the_default_start_keeps_its_features_and_the_classes_it_knows():
    source, manifest = bundled("mobile-n")
    network, _ = starting_network(TrainSettings(), data(("boat", "Car")))
    torch.testing.assert_close(network.backbone.state_dict(), source.backbone.state_dict())
    rows, known = network.head.cls[0][2].weight, source.head.cls[0][2].weight
    torch.testing.assert_close(rows, torch.stack([known.mean(0), known[manifest.classes.index("car")]]))


def test_scratch_takes_no_weights():
    network, manifest = starting_network(TrainSettings(scratch=True), data())
    assert not torch.equal(next(network.parameters()), next(bundled("mobile-n")[0].parameters()))
    assert "started_from" not in manifest.provenance


def test_a_hybrid_takes_its_head_from_another_family():
    source, manifest = bundled("fa-n")
    network, _ = starting_network(TrainSettings(model="hybrid-n", start_from="fa-n"), data(manifest.classes))
    torch.testing.assert_close(network.head.state_dict(), source.head.state_dict())


def test_the_published_backbone_brings_its_terms_and_nothing_of_the_bundled_model(tmp_path):
    published = timm.create_model(backbone.MobileNet.name).state_dict()
    safetensors.torch.save_file(published, tmp_path / "model.safetensors")
    network, manifest = starting_network(TrainSettings(backbone=str(tmp_path / "model.safetensors")), data())
    assert torch.equal(network.backbone.stages[3][0].pw_exp.conv.weight, published["blocks.3.0.pw_exp.conv.weight"])
    assert not torch.equal(network.neck.c5.conv.weight, bundled("mobile-n")[0].neck.c5.conv.weight)
    assert "Apache-2.0" in manifest.provenance["started_from"]["terms"]
    assert "VisDrone" not in manifest.model_dump_json()


def test_a_wrong_backbone_is_refused(tmp_path):
    (tmp_path / "model.pth").touch()
    (tmp_path / "cut.safetensors").touch()
    for file in (*tmp_path.iterdir(), tmp_path / "missing.safetensors", catalog.locate("fa-n").checkpoint):
        with pytest.raises(ModelError, match=r"model\.safetensors of huggingface"):
            starting_network(TrainSettings(backbone=str(file)), data())
    with pytest.raises(OptionError, match="mobile family"):
        starting_network(TrainSettings(model="fa-n", backbone="hub"), data())


@pytest.mark.parametrize(
    ("model", "image", "box", "size"),
    [
        ("mobile-n", (1920, 1080), (30, 30), 1080),
        ("mobile-n", (640, 480), (30, 30), 640),
        ("mobile-n", (4000, 3000), (3750, 100), 704),
        ("fa-n", (320, 240), (30, 30), 640),
        ("fa-n", (640, 480), (600, 60), 352),
    ],
)
def test_the_default_size_suits_the_images_and_lets_the_head_span_the_objects(model, image, box, size):
    network, manifest = starting_network(TrainSettings(model=model), data(image=image, box=box))
    assert manifest.input_size == size
    assert box[0] * size / image[0] < network.head.longest_side


@pytest.mark.slow
def test_a_size_that_cuts_up_long_objects_and_a_model_that_finds_nothing_are_named(command, tmp_path, capsys):
    assert main(command(tmp_path, "--size", 2048, "--minutes", 1e-6, "--holdout", 0)) == 0
    said = capsys.readouterr().err
    assert "long objects will come out in pieces" in said
    assert "this model finds nothing" in said


def test_palettes_follow_a_thermal_start_only_for_grey_pictures(shapes, tmp_path):
    network, manifest = bundled("mobile-n")
    start = str(tmp_path / "thermal.safetensors")
    checkpoint.save(start, network, manifest.model_copy(update={"thermal": True}))
    colour = datasets.load(shapes)
    Image.new("L", (64, 64), 90).save(tmp_path / "grey.png")
    grey = replace(colour, samples=[replace(colour.samples[0], path=tmp_path / "grey.png")])
    Image.new("RGB", (64, 64), "red").save(tmp_path / "red.png")
    colour = replace(colour, samples=[replace(colour.samples[0], path=tmp_path / "red.png")])
    assert starting_network(TrainSettings(model=start), grey)[1].thermal
    assert not starting_network(TrainSettings(model=start), colour)[1].thermal
    assert not starting_network(TrainSettings(model=start, thermal=False), grey)[1].thermal
    assert not starting_network(TrainSettings(), grey)[1].thermal
    with pytest.raises(OptionError, match=r"red\.png is in colour"):
        starting_network(TrainSettings(thermal=True), colour)


def test_untrained_norms_cannot_be_frozen():
    with pytest.raises(OptionError, match="--freeze-norm"):
        starting_network(TrainSettings(model="fa-s", freeze_norm=True), data())
