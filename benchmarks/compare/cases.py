"""The measurements. Each yields rows: a figure for uavdet, and the same figure for each peer."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from benchmarks.compare import clients
from benchmarks.compare.contenders import FULL_HD, SMALL, STILL, Contenders
from benchmarks.compare.inputs import CLIP_FRAMES, Inputs
from benchmarks.compare.processes import Arena, Contender, Worker
from benchmarks.compare.worker import yolo_settings
from benchmarks.served import peak_megabytes
from uavdet import Detections, Options, evaluation
from uavdet.backends.model_source import ModelSource
from uavdet.client import stream_video
from uavdet.datasets import Dataset
from uavdet.geometry import Size

ROUNDS = 3
SETTLE_S = 0.2  # idle thread pools spin for a while, and would slow the next contender

Timer = Callable[[Sequence[Path]], list[float]]


class Row(NamedTuple):
    case: str
    unit: str
    figures: dict[str, float]  # by contender


def _medians(timers: Mapping[str, Timer], paths: Sequence[Path], rounds: int = ROUNDS) -> dict[str, float]:
    """Contenders take turns, so that a slow spell of the machine hits all alike. Each turn's first call warms up."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(SETTLE_S)
            times[name] += timer([paths[0], *paths])[1:]
    return {name: median(values) for name, values in times.items()}


@dataclass(frozen=True)
class Cases:
    arena: Arena
    inputs: Inputs
    dataset: Dataset
    contenders: Contenders

    def _workers(self, stack: ExitStack, picture: Size) -> dict[str, Worker]:
        contenders = self.contenders.on(picture)
        workers = {contender.name: stack.enter_context(self.arena.worker(contender)) for contender in contenders}
        for worker in workers.values():
            worker.detect(self.inputs.full_hd[:1])
        return workers

    def python(self) -> Iterator[Row]:
        with ExitStack() as stack:
            workers = self._workers(stack, FULL_HD)
            timers = {name: worker.times for name, worker in workers.items()}
            results = {name: worker.detect(self.inputs.full_hd * 2) for name, worker in workers.items()}
            print("uavdet runs", results["uavdet"][0]["setup"], file=sys.stderr)
            whole = _medians(timers, self.inputs.full_hd * 2)
            yield Row("Python, 1080p", "ms", whole)
            yield Row("Of that, the network (ours with NMS)", "ms", _network_times(results))
            yield Row("Python, 1080p, empty scene", "ms", _medians(timers, self.inputs.empty * 3))
            yield Row("Python, 1080p, crowded scene", "ms", _medians(timers, self.inputs.crowded * 3))
            rates = {name: 1e3 * CLIP_FRAMES / ms for name, ms in _medians(timers, [self.inputs.clip], 1).items()}
            yield Row("Python, 1080p H.264 file", "images/s", rates)

    def small(self) -> Iterator[Row]:
        with ExitStack() as stack:
            timers = {name: worker.times for name, worker in self._workers(stack, SMALL).items()}
            yield Row("Python, 640 x 512", "ms", _medians(timers, self.inputs.thermal_size))

    def accuracy(self) -> Iterator[Row]:
        if self.contenders.imported:  # its classes are not the data set's
            return
        with ExitStack() as stack:
            yield Row("mAP50", "mAP50", {name: self._map50(one) for name, one in self._workers(stack, FULL_HD).items()})

    def _map50(self, worker: Worker) -> float:
        samples, classes = self.dataset.samples, ModelSource(self.contenders.ours).manifest.classes
        keep = slice(evaluation.OPTIONS.max_detections)
        results = [
            Detections(
                np.array(found["boxes"], np.float32).reshape(-1, 4)[keep],
                np.array(found["scores"], np.float32)[keep],
                np.array(found["class_ids"], np.int64)[keep],
                classes,
                sample.width,
                sample.height,
            )
            for sample in samples
            for found in worker.detect([sample.path], evaluation.OPTIONS.conf)
        ]
        return evaluation.score(self.dataset, results).map50

    def stills(self) -> Iterator[Row]:
        with ExitStack() as stack:
            workers = self._workers(stack, STILL)
            timers = {name: worker.times for name, worker in workers.items()}
            yield Row("12-megapixel still, against SAHI", "ms", _medians(timers, self.inputs.stills))
            counts = {name: len(one.detect(self.inputs.stills[:1])[0]["scores"]) for name, one in workers.items()}
            yield Row("Objects found in that still", "objects", counts)

    def start(self) -> Iterator[Row]:
        starts = {one.name: [self._first_result(one) for _ in range(2)] for one in self.contenders.on(FULL_HD)}
        yield Row("Time to first result", "s", {name: min(runs)[0] for name, runs in starts.items()})
        yield Row("Peak host memory", "MB", {name: runs[-1][1] for name, runs in starts.items()})

    def _first_result(self, contender: Contender) -> tuple[float, float]:
        began = time.perf_counter()
        with self.arena.worker(contender) as worker:
            worker.detect(self.inputs.full_hd[:1])
            seconds = time.perf_counter() - began
            worker.detect(self.inputs.full_hd)
            return seconds, peak_megabytes(worker.process.pid)

    def cli(self) -> Iterator[Row]:
        _, *peers = self.contenders.on(FULL_HD)
        settings = [f"{key}={value}" for key, value in yolo_settings(self.arena.device).items()]
        yolo = partial(
            self.arena.run, True, "benchmarks.compare.yolo_cli", "detect", "predict", "save=False", *settings
        )
        for case, source in (("CLI, one 1080p image", self.inputs.full_hd[0]), ("CLI, 96 of them", self.inputs.folder)):
            ours = self.arena.run(False, "uavdet", "detect", source, "--model", self.contenders.ours, "--json")
            theirs = {peer.name: yolo(f"model={peer.model}", f"source={source}") for peer in peers}
            yield Row(case, "s", {"uavdet": ours, **theirs})

    def serving(self) -> Iterator[Row]:
        frames = self.inputs.full_hd
        with ExitStack() as stack:
            contenders = self.contenders.on(FULL_HD)
            servers = {one.name: stack.enter_context(self.arena.server(one, frames[0])) for one in contenders}
            workers, port = self._workers(stack, FULL_HD), servers["uavdet"].port
            timers: dict[str, Timer] = {f"python {name}": worker.times for name, worker in workers.items()}
            timers |= {name: server.post for name, server in servers.items()}
            timers["socket"] = partial(clients.send_images, port)
            ms = _medians(timers, frames * 2)
            python = {name: ms[f"python {name}"] for name in workers}
            served = {name: ms[name] for name in servers}
            yield Row("REST, 1080p, against LitServe", "ms", served)
            yield Row("WebSocket, 1080p, against LitServe's REST", "ms", served | {"uavdet": ms["socket"]})
            yield Row("REST over our own Python call", "x", {"uavdet": ms["uavdet"] / python["uavdet"]})
            yield Row("WebSocket over our own Python call", "x", {"uavdet": ms["socket"] / python["uavdet"]})
            rates = {name: _rate(partial(server.post, clients_at_once=16), frames) for name, server in servers.items()}
            yield Row("REST, 16 clients, against LitServe", "images/s", rates)
            began = time.perf_counter()
            answered = len(list(stream_video(f"ws://127.0.0.1:{port}", self.inputs.clip, Options(tile="off"), None)))
            yield Row("WebSocket, 1080p H.264", "images/s", {"uavdet": answered / (time.perf_counter() - began)})


def _network_times(results: Mapping[str, list[dict[str, Any]]]) -> dict[str, float]:
    return {
        name: median(result["stages_ms"]["detect" if name == "uavdet" else "inference"] for result in runs)
        for name, runs in results.items()
    }


def _rate(timer: Timer, paths: Sequence[Path], seconds: float = 3) -> float:
    timer(paths[:3])
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        count += len(timer(paths))
    return count / (time.perf_counter() - began)
