"""Turns a request into a run that is ready for its next step, whether new or resumed."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch._dynamo.exc import TorchDynamoException
from tqdm import tqdm

from uavdet.artifacts.manifest import Manifest
from uavdet.datasets import Dataset
from uavdet.errors import DatasetError, UavdetError
from uavdet.models import build
from uavdet.training import defaults, hardware
from uavdet.training.data import load_splits
from uavdet.training.distributed import ProcessGroup
from uavdet.training.input_rules import spanning_size
from uavdet.training.learner import Learner
from uavdet.training.mosaic import Mosaic, Plan
from uavdet.training.optimizer import Optimizer
from uavdet.training.pool import ImagePool
from uavdet.training.run_folder import RunFolder, pack
from uavdet.training.scale import min_scale
from uavdet.training.settings import Acceleration, RunState, TrainSettings
from uavdet.training.start import load_trained, starting_network
from uavdet.training.teacher import teacher_for
from uavdet.training.validation import Validator
from uavdet.training.views import Viewer

COMPILE_FROM_STEPS, COMPILE_FROM_MINUTES = 5000, 10  # compiling takes minutes, so only long runs gain
USES_PER_DECODE = 3  # of an image's pixels, where images take turns; decoding competes with a CPU's steps


@dataclass(frozen=True)
class TrainRequest:
    dataset: Path
    out: Path
    settings: TrainSettings = field(default_factory=TrainSettings)
    resume: bool = False
    device: str = "auto"
    acceleration: Acceleration = "auto"
    pool_bytes: int | None = None
    extras: tuple[Path, ...] = ()


class Session:
    """Use `Session.open`."""

    def __init__(self, request: TrainRequest, group: ProcessGroup, device: torch.device, stack: ExitStack) -> None:
        self.group, self.device, self.folder = group, device, RunFolder(request.out)
        saved = None
        if group.is_main:
            stack.enter_context(self.folder.claimed())
            saved = self.folder.read(resume=request.resume)
        settings = saved[0].settings.resumed_with(request.settings) if saved else request.settings
        settings = TrainSettings.model_validate_json(group.share_bytes(settings.model_dump_json().encode()))
        train, val = load_splits(request.dataset, settings.holdout, request.extras)
        self.say(train.summary())
        if group.is_main:
            saved = _resumed(*saved, settings, train) if saved else self._new(settings, train, request)
        self.state, tensors = self._share(saved)
        self.train = train
        self.validator = Validator(val, self.state.manifest, device) if val else None
        self._assemble(train, request.pool_bytes or hardware.pool_budget(device, group), stack)
        self.learner.restore(tensors)
        self._print_summary()
        if self.state.progress < 1:
            self._accelerate(request.acceleration)

    @classmethod
    @contextmanager
    def open(cls, request: TrainRequest) -> Iterator[Session]:
        group = ProcessGroup.from_environment()
        device = hardware.choose_device(request.device, group)
        with ExitStack() as stack:
            stack.enter_context(group.joined(device))
            yield cls(request, group, device, stack)

    def say(self, text: str) -> None:
        if self.group.is_main:
            tqdm.write(text, sys.stderr)

    def _new(
        self, settings: TrainSettings, train: Dataset, request: TrainRequest
    ) -> tuple[RunState, dict[str, Tensor]]:
        network, manifest = starting_network(settings, train)
        if manifest.input_size > (largest := spanning_size(network, train.samples)):
            self.say(f"Warning: at --size {manifest.input_size}, long objects will come out in pieces.")
            self.say(f"  This model can span them up to --size {int(largest)}.")
        manifest = manifest.model_copy(update={"min_scale": min_scale(train.samples, manifest.input_size)})
        settings = defaults.completed(settings, network, manifest, train.samples, _viewer(train, manifest), self.device)
        names = ", ".join(path.resolve().name for path in (request.dataset, *request.extras))
        data = {"data": f"{names}: {len(train):,} images"}
        manifest = manifest.model_copy(update={"provenance": manifest.provenance | data})
        weights = network.state_dict().items()
        tensors = {f"{part}.{name}": tensor.clone() for part in ("network", "average") for name, tensor in weights}
        return RunState(settings=settings, manifest=manifest), tensors

    def _share(self, saved: tuple[RunState, dict[str, Tensor]] | None) -> tuple[RunState, dict[str, Tensor]]:
        state, tensors = (saved[0].model_dump_json().encode(), pack(saved[1])) if saved else (b"", b"")
        state, tensors = self.group.share_bytes(state), self.group.share_bytes(tensors)
        return RunState.model_validate_json(state), safetensors.torch.load(tensors)

    def _assemble(self, train: Dataset, pool_bytes: int, stack: ExitStack) -> None:
        settings, manifest = self.state.settings, self.state.manifest
        assert settings.batch and settings.crop and settings.weight_decay is not None
        viewer = _viewer(train, manifest)
        rng = np.random.default_rng([settings.seed, self.group.rank, self.state.step])
        self.pool = stack.enter_context(closing(ImagePool(train.samples, viewer, pool_bytes, self.device, rng)))
        with tqdm(desc="Reading", total=len(self.pool.pixels), leave=False, disable=self.hides_bars) as bar:
            for count in self.pool.fill():
                bar.update(count - bar.n)
        blended = round(settings.mixup * settings.batch)
        self.mosaic = Mosaic(settings.batch, settings.crop, blended, settings.turns, manifest.thermal)
        joint_batch = settings.batch * self.group.size
        self.steps_per_epoch = defaults.steps_per_epoch(train.samples, viewer, settings.crop, joint_batch)
        self.fresh_images_per_step = math.ceil(len(train) / (self.steps_per_epoch * self.group.size * USES_PER_DECODE))
        network = build(manifest.architecture, len(manifest.classes))
        teacher = None
        if settings.teacher:
            elder, elder_manifest = load_trained(settings.teacher)
            teacher = teacher_for(
                network, elder, settings.crop, same_classes=elder_manifest.classes == manifest.classes
            )
            elder.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = Optimizer(network, settings.optimizer, settings.weight_decay, self.device)
        self.learner = Learner(
            network, optimizer, self.pool.pixels, self.mosaic, self._fullest_plan(), self.group, teacher
        )
        if settings.freeze_norm:
            self.learner.freeze_norms()

    @property
    def hides_bars(self) -> bool:
        return not (self.group.is_main and sys.stderr.isatty())

    def _fullest_plan(self) -> Plan:
        """A plan with room for more labels than are likely. A power of two lets most runs share compiled code."""
        rng = np.random.default_rng(0)
        plan = max((self.mosaic.plan(self.pool.views, rng) for _ in range(50)), key=lambda plan: len(plan.labels))
        count = 2 ** int(np.ceil(np.log2(max(1.5 * len(plan.labels), 128))))
        return plan._replace(labels=np.tile(np.array([0, -1, 0, 0, 8, 8], np.float32), (count, 1)))

    def _print_summary(self) -> None:
        settings, origin = self.state.settings, self.state.manifest.provenance.get("started_from")
        start = "from scratch"
        if isinstance(origin, dict):
            start = f"with {origin['share_of_weights']:.0%} of its weights from {origin['name']}"
        processes = f", in each of {self.group.size} processes" if self.group.size > 1 else ""
        length = f"{settings.minutes:g} minutes" if settings.minutes else f"{settings.epochs} epochs"
        self.say(f"Training {self.state.manifest.name} {start}, for {length}, on {hardware.describe(self.device)}")
        self.say(f"  {settings.batch} crops of {settings.crop} pixels a step{processes}")
        if not self.pool.holds_all:
            self.say(f"  {len(self.pool.views):,} images are in memory at a time, and the rest take turns")
        self.say(f"  validating on {len(self.validator.dataset):,} images" if self.validator else "  no validation")
        if self.state.step:
            self.say(f"  resuming at step {self.state.step:,} ({self.state.progress:.0%})")

    def _accelerate(self, wanted: Acceleration) -> None:
        settings, on_gpu = self.state.settings, self.device.type == "cuda"
        steps, minutes = (settings.epochs or 0) * self.steps_per_epoch, settings.minutes or 0
        long = steps >= COMPILE_FROM_STEPS or minutes >= COMPILE_FROM_MINUTES
        capture = on_gpu and wanted != "off"
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            if wanted == "compile" or (wanted == "auto" and on_gpu and long):
                self.say("Compiling, which takes a few minutes the first time")
                self.learner.use_compiler(True)
                try:
                    return self.learner.warm_up(capture=capture)
                except TorchDynamoException as error:
                    cause = f"torch.compile failed: {str(error).strip().splitlines()[0]}"
                    if wanted == "compile":
                        raise UavdetError(f"{cause}\nInstall a C++ compiler, or use --accelerate graph.") from error
                    self.say(f"{cause}\nGoing on without it, more slowly")
                    self.learner.use_compiler(False)
            if on_gpu:
                self.learner.warm_up(capture=capture)


def _viewer(train: Dataset, manifest: Manifest) -> Viewer:
    return Viewer(train.samples, manifest.framing(), manifest.min_scale)


def _resumed(
    state: RunState, tensors: dict[str, Tensor], settings: TrainSettings, train: Dataset
) -> tuple[RunState, dict[str, Tensor]]:
    if train.classes != state.manifest.classes:
        before, now = ", ".join(state.manifest.classes), ", ".join(train.classes)
        raise DatasetError(f"This run began with the classes {before}, but the data set has {now}. Use a new --out.")
    return state.model_copy(update={"settings": settings}), tensors
