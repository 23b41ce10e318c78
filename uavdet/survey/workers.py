"""Runs some work on each of many files."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from uavdet.detector import Detector
from uavdet.errors import ImageError, LimitError, UavdetError
from uavdet_engines.cores import usable_cores

T = TypeVar("T")
Work = Callable[[Detector, Path], T]
Runner = Callable[[Sequence[Path]], Generator[T | UavdetError, None, None]]  # each file's result or fault, in order

_MOST_THREADS = 4  # each holds a full-size photo


def attempt(work: Work[T], detector: Detector, path: Path) -> T | UavdetError:
    """A bad file's fault is its result, so that the other files are still done."""
    try:
        return work(detector, path)
    except (ImageError, LimitError) as error:
        return error.with_traceback(None)


def in_threads(detector: Detector, work: Work[T], paths: Sequence[Path]) -> Generator[T | UavdetError, None, None]:
    """Threads overlap one photo's decoding and cropping with another's network passes."""
    threads = min(usable_cores(), _MOST_THREADS)
    pending: deque[Future[T | UavdetError]] = deque()
    with ThreadPoolExecutor(threads, "uavdet-survey") as pool:
        for path in paths:
            pending.append(pool.submit(attempt, work, detector, path))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
