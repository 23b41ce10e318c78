"""Keeps what is slow to make. Any of it may be deleted or damaged at any time, which costs only time."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from uavdet.files import write_atomically

VARIABLE = "UAVDET_CACHE_DIR"
# Each subfolder has its own limit, so that what takes seconds to make never pushes out an engine.
LIMITS_MB = {"engines": 1024, "cpu": 256, "timings": 128, "kernels": 128}

_CHECKSUM_BYTES = 32
# Only these names are ever deleted, since the variable may name a folder that holds other files.
_OWN_FILE = re.compile(r"[0-9a-f]{24}(\.engine(\.json)?)?|\.[0-9a-f]{32}\.partial")


def cache_folder() -> Path:
    """Raises OSError if there is none."""
    try:
        return Path(os.environ.get(VARIABLE) or user_cache_path("uavdet")).expanduser()
    except RuntimeError as error:
        raise OSError("this user has no home folder") from error


@dataclass(frozen=True)
class CacheFile:
    """Bytes stored behind their checksum. `key` is all that they depend on, as values with a stable repr."""

    kind: str  # of LIMITS_MB
    key: object

    @property
    def name(self) -> str:
        return hashlib.sha256(repr(self.key).encode()).hexdigest()[:24]

    @property
    def path(self) -> Path:
        return cache_folder() / self.kind / self.name

    def load(self) -> bytes:
        """Empty if the file is missing or damaged."""
        try:
            with self.path.open("rb") as file:
                checksum = file.read(_CHECKSUM_BYTES)
                data = file.read()
        except OSError:
            return b""
        if checksum != self._checksum(data):
            return b""
        with suppress(OSError):
            os.utime(self.path)  # marks it as recently used
        return data

    def save(self, data: bytes) -> None:
        """A folder that cannot be written is no error."""
        with suppress(OSError):
            self.write(data)

    def write(self, data: bytes) -> None:
        """As `save`, but raises OSError."""
        _evict(self.path.parent, LIMITS_MB[self.kind] * 2**20 - _CHECKSUM_BYTES - len(data))
        write_atomically(self.path, self._checksum(data) + data)

    def _checksum(self, data: bytes) -> bytes:
        digest = hashlib.sha256(self.name.encode())
        digest.update(data)
        return digest.digest()


def _evict(folder: Path, allowed_bytes: int) -> None:
    """Delete the least recently used files, until the rest fit."""
    files = []
    for path in folder.glob("*"):
        if _OWN_FILE.fullmatch(path.name):
            with suppress(FileNotFoundError):  # another process may be evicting too
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        allowed_bytes -= size
        if allowed_bytes < 0:
            path.unlink(missing_ok=True)
