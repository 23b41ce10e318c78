"""Scores the network in training with the detector's own geometry and NMS, and `uavdet eval`'s protocol."""

from dataclasses import replace

import torch
from torch import nn

from uavdet import evaluation
from uavdet.artifacts.manifest import Manifest
from uavdet.datasets import Dataset, Sample
from uavdet.detections import Detections
from uavdet.geometry import Region, render, restore
from uavdet.models import DetectionNetwork
from uavdet.models.deploy.served import deployable
from uavdet.pipeline import nms
from uavdet.training.views import read_sample

MOST_IMAGES = {"cpu": 200, "cuda": 1000}


class Validator:
    def __init__(self, dataset: Dataset, manifest: Manifest, device: torch.device, most: int | None = None) -> None:
        self._classes, self._device = manifest.classes, device
        self._framing = manifest.framing()
        # Evenly spaced, starting from an image with objects, so that there is always something to score.
        first = next(index for index, sample in enumerate(dataset.samples) if len(sample.boxes))
        spacing = -(-len(dataset) // (most or MOST_IMAGES[device.type]))
        self.dataset = replace(dataset, samples=dataset.samples[first % spacing :: spacing])

    def score(self, network: DetectionNetwork) -> evaluation.Scores:
        served = deployable(network).to(self._device)
        return evaluation.score(self.dataset, (self._detect(served, sample) for sample in self.dataset.samples))

    def best_score(self, network: DetectionNetwork) -> float:
        served = deployable(network).to(self._device)
        return max(float(self._detect(served, sample).scores.max(initial=0)) for sample in self.dataset.samples)

    @torch.no_grad()
    def _detect(self, served: nn.Module, sample: Sample) -> Detections:
        whole, options = Region(0, 0, sample.width, sample.height), evaluation.OPTIONS
        placement = self._framing.place(whole.size)
        canvas = torch.from_numpy(render(read_sample(sample), placement)).to(self._device)
        boxes, scores = (output[0].cpu().numpy() for output in served(canvas[None]))
        selection = nms.Selection(options.conf or 0, options.iou)
        found = nms.select(boxes, scores, selection).take(slice(options.max_detections))
        boxes = restore(found.boxes, placement, whole)
        return Detections(boxes, found.scores, found.class_ids, self._classes, sample.width, sample.height)
