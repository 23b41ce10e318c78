"""Counts CPU cores."""

import os
from pathlib import Path

CPU_FOLDER = Path("/sys/devices/system/cpu")


def thread_limit() -> int:
    """A cap for a process that shares its cores with others like it, or 0."""
    return int(os.environ.get("UAVDET_THREADS") or 0)


def usable_cores() -> int:
    """The cores that this process may run on, which a container or `taskset` can make fewer than the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, thread_limit() or cores)


def offline_cores() -> int:
    """The cores that Linux has switched off, as a power mode does."""
    try:
        return _count("present") - _count("online")
    except OSError:
        return 0


def _count(state: str) -> int:
    ranges = [part.split("-") for part in (CPU_FOLDER / state).read_text().split(",")]  # such as 0-3,6
    return sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges)
