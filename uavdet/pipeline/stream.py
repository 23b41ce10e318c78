"""Runs a sequence of images with every stage at work: reading, decoding, the network, and the caller's own code."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

from uavdet.detections import Detections
from uavdet.errors import ImageError, LimitError, UavdetError
from uavdet.pipeline.job import Job
from uavdet_engines.cores import usable_cores

Image = TypeVar("Image")
Advance = Callable[[Sequence[Job]], None]
Outcome = Detections | UavdetError


def run_in_order(
    images: Iterator[Image], prepare: Callable[[Image], Job], advance: Advance, batch: int, workers: int
) -> Iterator[Outcome]:
    """`images` is read on the caller's thread, at most two batches ahead of the results."""
    jobs: deque[Future[Job]] = deque()
    results: deque[Future[Outcome]] = deque()
    stopped = threading.Event()
    decoders = ThreadPoolExecutor(min(batch, usable_cores()), "uavdet-decode")
    network = ThreadPoolExecutor(workers, "uavdet-network")
    failure: Exception | None = None

    def finish(decoded: Future[Job]) -> Outcome:
        jobs.popleft()
        try:
            job = decoded.result()
        except (ImageError, LimitError) as error:
            return error
        while job.remaining:
            if stopped.is_set():
                raise CancelledError
            later = jobs.copy() if workers == 1 else ()  # a lone worker fills its batches with these
            advance([job, *(other.result() for other in later if other.done() and not other.exception())])
        return job.result()

    try:
        while True:
            try:
                job = decoders.submit(prepare, next(images))
            except StopIteration:
                break
            except Exception as error:  # noqa: BLE001 - raised below, once the earlier images are answered
                failure = error
                break
            jobs.append(job)
            results.append(network.submit(finish, job))
            while results and (results[0].done() or len(results) >= 2 * batch):
                yield results.popleft().result()
        while results:
            yield results.popleft().result()
    finally:
        stopped.set()
        network.shutdown(cancel_futures=True)
        decoders.shutdown(cancel_futures=True)
    if failure:
        raise failure
