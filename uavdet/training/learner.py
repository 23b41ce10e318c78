"""One training step, from a planned batch to new weights. All of it runs on the device, with fixed shapes."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from uavdet.errors import UavdetError
from uavdet.models import DetectionNetwork
from uavdet.models.heads.matching import Targets
from uavdet.training.augment import draw
from uavdet.training.degrade import Degrader
from uavdet.training.distributed import ProcessGroup
from uavdet.training.hardware import mixed_precision, upload
from uavdet.training.mosaic import Mosaic, Plan
from uavdet.training.optimizer import Optimizer
from uavdet.training.teacher import Teacher

MAX_GRADIENT_NORM = 10.0
WARM_UP_STEPS = 3

Function = TypeVar("Function", bound=Callable[..., Any])


class Learner:
    """Trains `network`, and keeps `average`, a moving average of its weights, which is what gets saved."""

    def __init__(
        self,
        network: DetectionNetwork,
        optimizer: Optimizer,
        pixels: Tensor,
        mosaic: Mosaic,
        example: Plan,
        group: ProcessGroup,
        teacher: Teacher | None,
    ) -> None:
        """`example` gives the shapes of every plan; its labels must be as many as a batch may hold."""
        self.network, self.average = network.train(), copy.deepcopy(network).eval().requires_grad_(False)
        self._optimizer, self._pixels, self._mosaic, self._group = optimizer, pixels, mosaic, group
        self._device = pixels.device
        self.loss = network.head.loss(mosaic.crop, self._device)
        self._degrader = Degrader(self._device)
        self._inputs = [torch.tensor(part, device=self._device) for part in example]
        self._padding = _padding(len(example.labels), mosaic)
        self._teacher, self._teacher_gain = teacher, torch.zeros((), device=self._device)
        self.loss_names = (*self.loss.names, *(["teacher"] if teacher else []))
        self._loss_sums = torch.zeros(len(self.loss_names), device=self._device)
        self._average_rate = torch.zeros((), device=self._device)
        self._weights = list(network.parameters())
        self._live, self._averaged = (_floats(module.state_dict()) for module in (network, self.average))
        self._backward: Callable[[], None] = self._compute_gradients
        self._update: Callable[[], None] = self._apply_gradients
        self.use_compiler(False)

    def step(self, plan: Plan, lr: float, average_rate: float, progress: float) -> None:
        """Returns before a GPU has finished."""
        labels = self._padding.copy()
        labels[: len(plan.labels)] = plan.labels[: len(labels)]
        for part, target in zip(plan._replace(labels=labels), self._inputs, strict=True):
            upload(part, target)
        self._optimizer.lr.fill_(lr)
        self._average_rate.fill_(average_rate)
        if self._teacher:
            self._teacher_gain.fill_(self._teacher.gain(progress))
        self._backward()
        if self._group.size > 1:
            self._group.average([weight.grad for weight in self._weights if weight.grad is not None])
        self._update()

    def take_losses(self) -> list[float]:
        """Each term's sum since the last call. Waits for the device."""
        self._group.average([self._loss_sums])
        sums: list[float] = self._loss_sums.tolist()
        self._loss_sums.zero_()
        return sums

    def tensors(self) -> dict[str, Tensor]:
        """All that a step changes; not copies."""
        parts = {"network": self.network.state_dict(), "average": self.average.state_dict()}
        parts["optimizer"] = self._optimizer.tensors()
        return {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        tensors = self.tensors()
        for name, value in saved.items():
            tensors[name].copy_(value)

    def freeze_norms(self) -> None:
        """Normalise with the stored statistics, as those of a few small crops are noisy."""
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()

    def use_compiler(self, wanted: bool) -> None:
        def prepared(function: Function) -> Function:
            return torch.compile(function, dynamic=False) if wanted else function  # type: ignore[return-value]

        self._draw = prepared(draw) if self._pixels.is_cuda else draw  # a CPU draws with OpenCV
        self._forward = prepared(self._outputs)
        self._degrade = prepared(self._degrader.__call__)
        self._assign, self._terms = prepared(self.loss.assign), prepared(self.loss.terms)

    def warm_up(self, *, capture: bool) -> None:
        """Get compiling and tuning done, and with `capture`, record the step as CUDA graphs. Nothing is learnt."""
        before = {name: tensor.clone() for name, tensor in self.tensors().items()}
        try:
            if capture:
                self._capture()
            else:
                self._run_trial_steps()
        finally:
            self.restore(before)
            self._loss_sums.zero_()

    def _run_trial_steps(self) -> None:
        for _ in range(WARM_UP_STEPS):
            self._compute_gradients()
            self._apply_gradients()

    def _capture(self) -> None:
        """Two graphs, so that processes can average their gradients in between."""
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        backward, update = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self._run_trial_steps()
        try:
            with torch.cuda.graph(backward, stream=stream, capture_error_mode="thread_local"):
                self._compute_gradients()
            with torch.cuda.graph(update, backward.pool(), stream, capture_error_mode="thread_local"):
                self._apply_gradients()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise UavdetError(f"Recording a CUDA graph failed: {cause}\nRun again with --accelerate off.") from error
        self._backward, self._update = backward.replay, update.replay

    def _compute_gradients(self) -> None:
        centres, cells, blend, palettes, damage, labels = self._inputs
        images, ignored = self._draw(self._pixels, centres, cells, blend, palettes, self._mosaic.crop)
        images = self._degrade(images, damage)
        targets = Targets.of(labels)
        with mixed_precision(self._device):
            box_rows, logits, gap = self._forward(images)
        matches = self._assign(box_rows.detach(), logits.detach(), targets)
        terms = self._terms(box_rows, logits, targets, ignored, *matches)
        self.network.zero_grad()
        (terms.sum() + self._teacher_gain * gap.sum()).backward()  # type: ignore[no-untyped-call]
        self._loss_sums += torch.cat([terms, gap]).detach()

    def _outputs(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Box rows, class logits, and the gap to the teacher, which is empty with no teacher."""
        maps = self.network.maps(images)
        box_rows, logits = self.network.head(maps)
        gap = self._teacher.gap(images, maps, box_rows, logits)[None] if self._teacher else images.new_zeros(0)
        return box_rows, logits, gap

    @torch.no_grad()
    def _apply_gradients(self) -> None:
        torch.nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM)
        self._optimizer.step()
        gaps = torch._foreach_sub(self._live, self._averaged)
        torch._foreach_mul_(gaps, self._average_rate)
        torch._foreach_add_(self._averaged, gaps)


def _floats(state: Mapping[str, Tensor]) -> list[Tensor]:
    return [tensor for tensor in state.values() if tensor.is_floating_point()]


def _padding(count: int, mosaic: Mosaic) -> NDArray[np.float32]:
    """Labels of no class. They are scattered, as gradients that all land on one row queue up behind each other."""
    corners = np.random.default_rng(0).uniform(0, mosaic.crop - 8, (count, 2))
    return np.column_stack([np.arange(count) % mosaic.batch, np.full(count, -1), corners, corners + 8]).astype("f4")
