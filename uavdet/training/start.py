"""The network that a run begins with: untrained, or trained and fitted to the data's classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from pydantic import JsonValue
from safetensors import SafetensorError
from torch import Tensor

from uavdet.artifacts import catalog
from uavdet.artifacts.manifest import Manifest
from uavdet.datasets import Dataset
from uavdet.errors import ModelError, OptionError
from uavdet.models import PRESETS, DetectionNetwork, build, checkpoint, preset
from uavdet.models.architecture import parse
from uavdet.models.mobile.backbone import TimmBackbone
from uavdet.names import class_key
from uavdet.training import input_rules
from uavdet.training.settings import HUB, TrainSettings


def starting_network(settings: TrainSettings, train: Dataset) -> tuple[DetectionNetwork, Manifest]:
    classes = train.classes
    starts = {"--scratch": settings.scratch, "--backbone": settings.backbone, "--start-from": settings.start_from}
    if len(given := [flag for flag, value in starts.items() if value]) > 1:
        raise OptionError(f"{given[0]} and {given[1]} contradict each other: give one.")
    untrained = settings.model in PRESETS and settings.model not in catalog.bundled_names()
    trained = None if untrained else load_trained(settings.model)
    base = trained[1].architecture if trained else preset(settings.model)
    architecture = parse(base | settings.switches).model_dump(mode="json")
    name = settings.name or f"{trained[1].name if trained else settings.model}-custom"
    source = None if given else trained
    if settings.start_from:
        source = load_trained(settings.start_from)
    if settings.freeze_norm and not source:
        raise OptionError("--freeze-norm needs trained weights to start from.")
    torch.manual_seed(settings.seed)
    network = build(architecture, len(classes))
    model_size = trained[1].input_size if trained else input_rules.USUAL_SIZE
    manifest = Manifest(
        name=name,
        classes=classes,
        architecture=architecture,
        input_size=settings.size or input_rules.default_size(model_size, network, train.samples),
        size_multiple=network.size_multiple,
        bilinear=bool(trained and trained[1].bilinear),
        thermal=input_rules.uses_palettes(settings.thermal, bool(trained and trained[1].thermal), train.samples),
    )
    provenance: dict[str, JsonValue] = {}
    if source:
        share = _transfer(*source, network, classes)
        provenance["started_from"] = _credit(source[1]) | {"share_of_weights": round(share, 3)}
    if settings.backbone:
        provenance["started_from"] = _load_backbone(network, settings.backbone)
    if settings.teacher:
        provenance["taught_by"] = _credit(load_trained(settings.teacher)[1])
    return network, manifest.model_copy(update={"provenance": provenance})


def _load_backbone(network: DetectionNetwork, source: str) -> dict[str, JsonValue]:
    """Give `network` its backbone's published weights. Returns their credit."""
    backbone = network.backbone
    if not isinstance(backbone, TimmBackbone):
        raise OptionError("--backbone needs a model of the mobile family. For the others, use --scratch.")
    file = None if source == HUB else Path(source).expanduser()
    advice = f"Give --backbone the model.safetensors of huggingface.co/timm/{backbone.name}"
    if file and not (file.is_file() and file.suffix == ".safetensors"):  # timm would unpickle any other kind
        raise ModelError(f"{file} is not a .safetensors file. {advice}")
    try:
        network.backbone = backbone.pretrained(file)
    except (OSError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise ModelError(f"The backbone cannot be loaded from {file or 'the hub'}: {cause}\n{advice}") from error
    share = _size(network.backbone.state_dict()) / _size(network.state_dict())
    return {"name": f"timm/{backbone.name}", "terms": backbone.terms, "share_of_weights": round(share, 3)}


def _size(tensors: Mapping[str, Tensor]) -> int:
    return sum(map(torch.numel, tensors.values()))


def _credit(manifest: Manifest) -> dict[str, JsonValue]:
    return {"name": manifest.name, "provenance": manifest.provenance}


def load_trained(model: str) -> tuple[DetectionNetwork, Manifest]:
    if model not in catalog.bundled_names() and not Path(model).expanduser().is_file():
        names = ", ".join(sorted({*PRESETS, *catalog.bundled_names()}))
        raise ModelError(f"No model '{model}': give a .safetensors file, or one of {names}.")
    path = catalog.locate(model).checkpoint
    if path is None:
        raise ModelError(f"{model} cannot be trained further: give the .safetensors file that it was exported from.")
    return checkpoint.load(path)


def _transfer(source: DetectionNetwork, manifest: Manifest, target: DetectionNetwork, classes: Sequence[str]) -> float:
    """Copy the tensors whose name and shape agree. Returns their share of the target's weights."""
    given, wanted = source.state_dict(), target.state_dict()
    class_weights = {weight for layer in source.head.class_layers() for weight in layer.parameters()}
    for name, weight in source.named_parameters():
        if weight in class_weights:
            given[name] = _rows_for(classes, manifest.classes, given[name])
    fitting = {name: tensor for name, tensor in given.items() if name in wanted and wanted[name].shape == tensor.shape}
    target.load_state_dict(fitting, strict=False)
    return _size(fitting) / _size(wanted)


def _rows_for(classes: Sequence[str], known: Sequence[str], rows: Tensor) -> Tensor:
    """A known class keeps its row of the output layer. A new one starts from their mean: "some object"."""
    by_class = rows.view(-1, len(known), *rows.shape[1:])  # RetinaNet has rows for each of its anchors
    kept = dict(zip(map(class_key, known), by_class.unbind(1), strict=True))
    return torch.stack([kept.get(class_key(name), by_class.mean(1)) for name in classes], 1).flatten(0, 1)
