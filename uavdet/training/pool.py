"""Decoded images that live on the training device. If they do not all fit, they take turns."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

from uavdet.datasets import Sample
from uavdet.training.hardware import upload
from uavdet.training.views import TrainingView, Viewer

_Decoded = list[tuple[TrainingView, NDArray[np.int32]]]


class ImagePool:
    """`views[i]` describes `pixels[i]`: an image, row by row, with R, G, B and "ignored" in each value's bytes."""

    def __init__(
        self,
        samples: Sequence[Sample],
        viewer: Viewer,
        budget_bytes: int,
        device: torch.device,
        rng: np.random.Generator,
    ) -> None:
        areas = [size.area for sample in samples for size in viewer.stored_sizes(sample)]
        slots = min(len(areas), max(budget_bytes // (4 * max(areas)), 1))
        self.holds_all = slots == len(areas)
        self.pixels = torch.zeros(slots, max(areas), dtype=torch.int32, device=device)
        self.views: list[TrainingView] = []
        self._viewer = viewer
        self._queue = iter(samples) if self.holds_all else _shuffled_for_ever(samples, rng)
        self._slots = itertools.cycle(range(slots))
        self._threads = min(os.cpu_count() or 1, 8)
        self._decoders = ThreadPoolExecutor(self._threads, "decode")
        self._pending: deque[Future[_Decoded]] = deque()

    def fill(self) -> Iterator[int]:
        """Decode until every slot is taken. Yields how many are."""
        while len(self.views) < len(self.pixels):
            self._request(2 * self._threads)
            self._admit(self._pending.popleft().result())
            yield len(self.views)

    def refresh(self, most: int) -> None:
        """Replace the oldest images with those decoded meanwhile, and ask for up to `most` more. Never waits."""
        while self._pending and self._pending[0].done():
            self._admit(self._pending.popleft().result())
        self._request(most)

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)

    def _request(self, count: int) -> None:
        for sample in itertools.islice(self._queue, max(count - len(self._pending), 0)):
            self._pending.append(self._decoders.submit(self._viewer.decode, sample))

    def _admit(self, decoded: _Decoded) -> None:
        for view, pixels in decoded:
            slot = next(self._slots)
            upload(pixels.ravel(), self.pixels[slot, : pixels.size])
            self.views[slot : slot + 1] = [view]


def _shuffled_for_ever(samples: Sequence[Sample], rng: np.random.Generator) -> Iterator[Sample]:
    while True:
        yield from (samples[i] for i in rng.permutation(len(samples)))
