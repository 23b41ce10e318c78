"""Checkpoints: a network's tensors and its manifest in one safetensors file. Nothing is ever unpickled."""

from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from uavdet.artifacts.manifest import METADATA_KEY, Manifest
from uavdet.errors import ModelError
from uavdet.files import write_atomically
from uavdet.models.network import DetectionNetwork, build


def save(path: Path, network: DetectionNetwork, manifest: Manifest, *, half: bool = False) -> None:
    """With `half`, kernels and matrices are stored in FP16. Vectors are small, and a variance can overflow it."""

    def stored(tensor: Tensor) -> Tensor:
        return (tensor.half() if half and tensor.ndim > 1 else tensor).cpu().contiguous()

    tensors = {name: stored(tensor) for name, tensor in network.state_dict().items()}
    write_atomically(Path(path), safetensors.torch.save(tensors, {METADATA_KEY: manifest.model_dump_json()}))


def load(path: Path) -> tuple[DetectionNetwork, Manifest]:
    """The network in FP32 and in evaluation mode, on the CPU."""
    try:
        with safe_open(path, "pt") as file:
            manifest = Manifest.parse((file.metadata() or {}).get(METADATA_KEY), path)
        tensors = safetensors.torch.load_file(path)
    except SafetensorError as error:
        raise ModelError(f"{path} is cut off, damaged or not a safetensors file: {error}") from error
    with torch.random.fork_rng(devices=[]):  # loading must not move a caller's seeded generator
        network = build(manifest.architecture, len(manifest.classes))
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise ModelError(f"{path} does not hold the network that its manifest describes: {cause:.200}") from error
    return network.eval(), manifest
