"""The one thread that owns the GPU."""

import queue
import threading
import traceback
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Generic, TypeVar

from uavdet_engines.errors import EngineError

State = TypeVar("State")
T = TypeVar("T")

EXIT_TIMEOUT_S = 10  # a hung GPU must not keep the process from ending


class GpuThread(Generic[State]):
    """Opens some state, runs tasks on it in turn, and closes it: on `close`, when dropped, or at exit.

    A thread pool would not do: its threads end before exit handlers run, which is too early to free a context.
    """

    def __init__(self, open_state: Callable[[], AbstractContextManager[State]]) -> None:
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._accepting = threading.Lock()
        opened: queue.SimpleQueue[Any] = queue.SimpleQueue()
        thread = threading.Thread(target=_serve, args=(open_state, opened, self._tasks), name="uavdet-gpu", daemon=True)
        thread.start()
        self.close = weakref.finalize(self, _stop, thread, self._tasks, self._accepting)
        _wait_for(opened)

    def call(self, task: Callable[[State], T]) -> T:
        reply: queue.SimpleQueue[Any] = queue.SimpleQueue()
        with self._accepting:
            if not self.close.alive:
                raise EngineError("The detector is closed.")
            self._tasks.put((task, reply))
        result: T = _wait_for(reply)
        return result


def _serve(open_state: Callable[[], Any], opened: queue.SimpleQueue[Any], tasks: queue.SimpleQueue[Any]) -> None:
    with ExitStack() as stack:
        states: list[Any] = []
        _run_task(opened, lambda _: states.append(stack.enter_context(open_state())), None)
        while states and (item := tasks.get()):
            _run_task(item[1], item[0], states[0])
            del item  # or its pictures would stay in memory until the next task


def _run_task(reply: queue.SimpleQueue[Any], task: Callable[[Any], Any], state: Any) -> None:
    try:
        reply.put((task(state), None))
    except Exception as error:  # noqa: BLE001  (raised again in the caller)
        traceback.clear_frames(error.__traceback__)  # their device memory can only be freed on this thread
        reply.put((None, error))


def _wait_for(reply: queue.SimpleQueue[Any]) -> Any:
    result, error = reply.get()
    if error:
        raise error
    return result


def _stop(thread: threading.Thread, tasks: queue.SimpleQueue[Any], accepting: threading.Lock) -> None:
    with accepting:
        tasks.put(None)
    if thread is not threading.current_thread():
        thread.join(EXIT_TIMEOUT_S)
