"""File helpers: a folder walk that is safe against link loops, and atomic writes."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _raise(error: OSError) -> None:
    raise error


def walk_files(root: Path, on_error: Callable[[OSError], None] = _raise, skip: Path | None = None) -> Iterator[Path]:
    """The files under `root`, less hidden ones and the folder `skip`: by name, each folder's own files first.

    Links are followed, but never to a folder that was already met or that holds `root`.
    """
    seen = {root.resolve(), *root.resolve().parents, skip and skip.resolve()}
    for folder, subfolders, files in os.walk(root, onerror=on_error, followlinks=True):
        visible = [Path(folder, name) for name in sorted(subfolders) if not is_hidden(name)]
        subfolders.clear()
        for path in sorted(visible, key=Path.is_symlink):  # a folder's own name wins over a link to it
            if path.resolve() not in seen:
                seen.add(path.resolve())
                subfolders.append(path.name)
        subfolders.sort()
        yield from (Path(folder, name) for name in sorted(files) if not is_hidden(name))


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A scratch path that replaces `path` if the block ends without an error. Readers never see half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(data)
