"""Where things that are slow to make are kept. Any of them may be deleted at any time."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from uavdet.files import write_atomically

VARIABLE = "UAVDET_CACHE_DIR"


def cache_folder() -> Path:
    return Path(os.environ.get(VARIABLE) or user_cache_path("uavdet")).expanduser()


def key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class CacheFile:
    """Bytes that only save time, so a folder that cannot be read or written is no error."""

    name: str

    def load(self) -> bytes:
        try:
            return (cache_folder() / self.name).read_bytes()
        except OSError:
            return b""

    def save(self, data: bytes) -> None:
        with suppress(OSError):
            write_atomically(cache_folder() / self.name, data)
