"""The network that a run begins with: untrained, or trained and fitted to the data's classes."""

from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import JsonValue
from torch import Tensor

from uavdet.artifacts import catalog
from uavdet.artifacts.manifest import Manifest
from uavdet.errors import ModelError, OptionError
from uavdet.models import PRESETS, DetectionNetwork, build, checkpoint, preset
from uavdet.models.architecture import parse
from uavdet.names import class_key
from uavdet.training.settings import Settings


def starting_network(settings: Settings, classes: tuple[str, ...]) -> tuple[DetectionNetwork, Manifest]:
    if settings.scratch and settings.start_from:
        raise OptionError("--scratch and --start-from contradict each other: give one.")
    untrained = settings.model in PRESETS and settings.model not in catalog.bundled_names()
    trained = None if untrained else load_trained(settings.model)
    base = trained[1].architecture if trained else preset(settings.model)
    architecture = parse(base | settings.switches).model_dump(mode="json")
    size = settings.size or (trained[1].input_size if trained else Manifest.model_fields["input_size"].default)
    name = settings.name or f"{trained[1].name if trained else settings.model}-custom"
    source = load_trained(settings.start_from) if settings.start_from else None if settings.scratch else trained
    torch.manual_seed(settings.seed)
    network = build(architecture, len(classes))
    manifest = Manifest(
        name=name, classes=classes, architecture=architecture, input_size=size, size_multiple=network.size_multiple
    )
    provenance: dict[str, JsonValue] = {}
    if source:
        share = _transfer(*source, network, classes)
        provenance["started_from"] = _credit(source[1]) | {"share_of_weights": round(share, 3)}
    if settings.teacher:
        provenance["taught_by"] = _credit(load_trained(settings.teacher)[1])
    return network, manifest.model_copy(update={"provenance": provenance})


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
    for name in given:
        if name.startswith("head.cls.") and name.rpartition(".")[0].endswith((".2", "cls_logits")):
            given[name] = _rows_for(classes, manifest.classes, given[name])
    fitting = {name: tensor for name, tensor in given.items() if name in wanted and wanted[name].shape == tensor.shape}
    target.load_state_dict(fitting, strict=False)
    return sum(map(torch.numel, fitting.values())) / sum(map(torch.numel, wanted.values()))


def _rows_for(classes: Sequence[str], known: Sequence[str], rows: Tensor) -> Tensor:
    """A known class keeps its row of the output layer. A new one starts from their mean: "some object"."""
    by_class = rows.view(-1, len(known), *rows.shape[1:])  # RetinaNet has rows for each of its anchors
    kept = dict(zip(map(class_key, known), by_class.unbind(1), strict=True))
    return torch.stack([kept.get(class_key(name), by_class.mean(1)) for name in classes], 1).flatten(0, 1)
