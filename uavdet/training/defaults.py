"""Fills in the settings that a user left open, from the data and the device."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from uavdet.artifacts.manifest import Manifest
from uavdet.datasets import Sample
from uavdet.errors import OptionError
from uavdet.models import DetectionNetwork
from uavdet.training.hardware import fitting_batch
from uavdet.training.optimizer import DEFAULT_LR, DEFAULT_WEIGHT_DECAY
from uavdet.training.settings import DEFAULT_EPOCHS, MIN_DEFAULT_STEPS, TrainSettings
from uavdet.training.views import Viewer

CPU_CROP, CPU_BATCH = 256, 8
GPU_BATCH = {"muon": 32, "sgd": 16}


def completed(
    given: TrainSettings,
    network: DetectionNetwork,
    manifest: Manifest,
    samples: Sequence[Sample],
    viewer: Viewer,
    device: torch.device,
) -> TrainSettings:
    multiple, on_gpu = manifest.size_multiple, device.type == "cuda"
    if given.crop and given.crop % multiple:
        raise OptionError(f"--crop must be a multiple of {multiple} for this model, not {given.crop}")
    crop = given.crop or (manifest.input_size if on_gpu else min(_cpu_crop(samples, viewer), manifest.input_size))
    crop += -crop % multiple
    batch = given.batch
    if batch is None and on_gpu:
        batch = fitting_batch(network, crop, GPU_BATCH[given.optimizer], device)
    batch = batch or max(CPU_BATCH * CPU_CROP // max(crop, CPU_CROP), 2)
    filled = {
        "size": manifest.input_size,
        "crop": crop,
        "batch": batch,
        "lr": given.lr or DEFAULT_LR[given.optimizer],
        "weight_decay": DEFAULT_WEIGHT_DECAY[given.optimizer] if given.weight_decay is None else given.weight_decay,
    }
    if not given.epochs and not given.minutes:
        least = MIN_DEFAULT_STEPS / steps_per_epoch(samples, viewer, crop, batch)
        filled["epochs"] = max(DEFAULT_EPOCHS, math.ceil(least))
    return given.model_copy(update=filled)


def steps_per_epoch(samples: Sequence[Sample], viewer: Viewer, crop: int, batch: int) -> float:
    """An epoch shows as many pixels as the network would be given for all the images, and takes a step at least."""
    pixels = sum(size.area for sample in samples for size in viewer.input_sizes(sample))
    return max(pixels / (batch * crop**2), 1)


def _cpu_crop(samples: Sequence[Sample], viewer: Viewer) -> int:
    """Small crops give a CPU more steps, but must still hold nearly every object with room to spare."""
    sides = []
    for sample in samples:
        scale = viewer.input_sizes(sample)[-1].width / viewer.regions(sample)[-1].width
        sides.append(scale * (sample.boxes[:, 2:] - sample.boxes[:, :2]).max(1))
    return max(int(2 * np.percentile(np.concatenate(sides), 95)), CPU_CROP)
