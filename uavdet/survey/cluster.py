"""Runs some work on each of many files on a Ray cluster, with a detector in each worker process."""

import logging
import os
import pickle
import re
import secrets
import socket
import warnings
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice, starmap
from pathlib import Path
from typing import Any
from unittest import mock

import cv2

from uavdet.artifacts.catalog import bundled_names
from uavdet.detector import Detector
from uavdet.errors import ImageError, UavdetError
from uavdet.survey.workers import T, Work, attempt
from uavdet_engines.cores import usable_cores

_MOST_FILES_A_TASK = 8
_TASKS_A_WORKER = 16  # at least, so that workers end together
_CALLS_A_TASK = 32
_RETRIES = 1  # by Ray, whose default is to retry a crash for ever
_CONNECT_TIMEOUT_S = 10
_MOST_CRASHES = 3  # files in a row; more is a fault of the cluster
_QUEUED_BYTES_A_WORKER = 128 * 2**20


@dataclass(frozen=True)
class Model:
    """What a worker needs to open its own detector."""

    name: str  # of a bundled model, or an absolute path
    size: int | tuple[int, int] | None
    backend: str
    precision: str
    class_names: tuple[str, ...] = ()

    @classmethod
    def from_flags(cls, args: Namespace) -> "Model":
        name = args.model if args.model in bundled_names() else str(Path(args.model).absolute())
        return cls(name, args.size, args.backend, args.precision, args.class_names)


@contextmanager
def connect(address: str) -> Iterator[None]:
    """`local` starts a cluster on this machine."""
    _check_answers(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # Ray reads its settings on import
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps Ray on the loopback address
        os.environ.setdefault("RAY_AUTH_MODE", "token")  # or whoever reaches a port of Ray's can run code
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.ERROR)
    try:
        with without_api_server():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **_local_settings(address))
    except (ConnectionError, ValueError) as error:
        raise UavdetError(f"Cannot reach a Ray cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


def _check_answers(address: str) -> None:
    """Ray would retry a mistyped address for minutes."""
    if match := re.fullmatch(r"(?:ray://)?\[?(.+?)]?:(\d{1,5})", address):
        try:
            socket.create_connection((match[1], int(match[2])), _CONNECT_TIMEOUT_S).close()
        except (OSError, OverflowError) as error:
            raise UavdetError(f"Cannot reach a Ray cluster at {address}: {error}") from error


def without_api_server() -> Any:
    """That process asks cloud metadata addresses where it runs, even with usage reports off, and has no switch."""
    return mock.patch("ray._private.node.Node.start_api_server")


def _local_settings(address: str) -> dict[str, Any]:
    return {"include_dashboard": False, "num_cpus": usable_cores()} if address == "local" else {}


def on_cluster(model: Model, work: Work[T], paths: Sequence[Path]) -> Generator[T | UavdetError, None, None]:
    """Each file's result or fault, in order. Workers must see the files, and a model's file, at the same paths."""
    from ray.exceptions import RayError

    done = crashes = 0
    alone = False  # after a failure, the next file runs by itself, to tell whether it is the cause
    while done < len(paths):
        try:
            for result in _stream(model, work, paths[done : done + 1] if alone else paths[done:]):
                done += 1
                crashes = 0
                yield result
            alone = False
        except RayError as error:
            if alone:
                done += 1
                crashes += 1
                if crashes == _MOST_CRASHES:
                    raise UavdetError(f"Ray's workers fail on every file: {error}") from error
                yield ImageError(f"Ray's workers failed on it each time: {str(error).strip().splitlines()[-1]}")
            alone = not alone


def call_each(function: Callable[..., T], arguments: Iterator[tuple[Any, ...]]) -> Iterator[T]:
    """As `starmap`, for many short calls. Only a few tasks' arguments are held at a time."""
    import ray

    task: Any = ray.remote(_call_all)
    most_pending = 2 * int(ray.cluster_resources().get("CPU", 1))
    pending: deque[Any] = deque()
    try:
        while chunk := list(islice(arguments, _CALLS_A_TASK)):
            pending.append(task.remote(function, chunk))
            if len(pending) > most_pending:
                yield from ray.get(pending.popleft())
        while pending:
            yield from ray.get(pending.popleft())
    except ray.exceptions.RayError as error:
        raise UavdetError(f"Ray's workers failed: {error}") from error


def _call_all(function: Callable[..., T], chunk: list[tuple[Any, ...]]) -> list[T]:
    cv2.setNumThreads(1)  # each core has a worker of its own
    return list(starmap(function, chunk))


def _stream(model: Model, work: Work[T], paths: Sequence[Path]) -> Iterator[T | UavdetError]:
    import ray

    resources = ray.cluster_resources()
    on_gpu = resources.get("GPU", 0) >= 1 and model.backend not in ("onnxruntime", "openvino")
    workers = max(int(resources.get("GPU" if on_gpu else "CPU", 1)), 1)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.execution_options.preserve_order = True
    limits = ray.data.ExecutionResources.for_limits(object_store_memory=workers * _QUEUED_BYTES_A_WORKER)
    context.execution_options.resource_limits = limits
    tasks = max(min(len(paths), workers * _TASKS_A_WORKER), len(paths) // _MOST_FILES_A_TASK)
    files = ray.data.from_items([{"path": os.fsencode(path.absolute())} for path in paths], override_num_blocks=tasks)
    # Tasks, not actors: a lost node's tasks run again on any other, while its actors would wait for room.
    demands: dict[str, Any] = {"num_gpus": 1, "max_calls": 0} if on_gpu else {}
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # the only way to give max_retries
    run = partial(_run, model=model, work=work, on_gpu=on_gpu)
    results: Any = files.map(run, num_cpus=1, max_retries=_RETRIES, **demands)
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in batch.to_pylist():
            if row["fatal"]:
                raise UavdetError(f"On a Ray worker: {row['fatal']}")
            yield pickle.loads(row["result"])


def _run(row: dict[str, Any], model: Model, work: Work[T], on_gpu: bool) -> dict[str, Any]:
    try:
        result = attempt(work, _detector(model, on_gpu), Path(os.fsdecode(row["path"])))
    except UavdetError as error:  # of the model, so every other file would meet it too
        return {"result": b"", "fatal": str(error)}
    return {"result": pickle.dumps(result), "fatal": ""}


@lru_cache(1)
def _detector(model: Model, on_gpu: bool) -> Detector:
    if not on_gpu:  # each core has a worker of its own
        os.environ["UAVDET_THREADS"] = "1"
        cv2.setNumThreads(1)
    return Detector(
        model.name, size=model.size, backend=model.backend, precision=model.precision, class_names=model.class_names
    )
