"""Appends results to a JSON lines file, in such a way that a power cut can spoil only the last line."""

import logging
import mmap
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

import orjson

log = logging.getLogger(__name__)

_MAX_UNWRITTEN = 1000


class Recorder:
    """Writes on its own thread: a slow or full disk costs records, which are counted, and never holds up detection."""

    def __init__(self, path: Path, on_loss: Callable[[int], None]) -> None:
        self._path = path
        self._on_loss = on_loss
        self._file = _open_lines(path)
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.error: str | None = None
        self._thread = threading.Thread(target=self._run, name="record", daemon=True)
        self._thread.start()

    def append(self, message: dict[str, Any]) -> None:
        if self._lines.qsize() >= _MAX_UNWRITTEN:
            self._lose(1, "the disk is too slow")
        else:
            self._lines.put(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))

    def close(self) -> None:
        self._lines.put(b"")
        self._thread.join(5)

    def _run(self) -> None:
        closing = False
        while not closing:
            lines = [self._lines.get()]
            lines += (self._lines.get() for _ in range(self._lines.qsize()))  # those that came during the last sync
            closing = not all(lines)
            if any(lines):
                self._write(b"".join(lines))
        self._file.close()

    def _write(self, data: bytes) -> None:
        written = 0
        try:
            self._reopen_if_moved()
            while written < len(data):
                written += self._file.write(data[written:])
            os.fsync(self._file)
            self.error = None
        except OSError as error:
            self._lose(data.count(b"\n", written), error.strerror or repr(error))
            with suppress(OSError):
                _cut_torn_line(self._file)

    def _reopen_if_moved(self) -> None:
        """Writes to a file that was deleted or rotated away would succeed, and be lost."""
        with suppress(FileNotFoundError):
            if os.path.samestat(self._path.stat(), os.fstat(self._file.fileno())):
                return
        old, self._file = self._file, _open_lines(self._path)
        old.close()
        log.warning("%s was moved or deleted. Recording goes on in a new file of that name.", self._path)

    def _lose(self, count: int, reason: str) -> None:
        if reason != self.error:
            log.error("Results are not being recorded to %s: %s", self._path, reason)
        self.error = reason
        self._on_loss(count)


def _open_lines(path: Path) -> FileIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a+b", buffering=0)
    _cut_torn_line(file)
    _sync_folder(path.parent)
    return file


def _cut_torn_line(file: FileIO) -> None:
    """Remove what follows the last newline, so that the next record does not join it."""
    size = os.fstat(file.fileno()).st_size
    if size:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            whole = content.rfind(b"\n") + 1
        if whole < size:
            file.truncate(whole)


def _sync_folder(path: Path) -> None:
    """A new file outlasts a power cut only once its folder is on the disk too."""
    with suppress(OSError):  # not every system can open a folder
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
