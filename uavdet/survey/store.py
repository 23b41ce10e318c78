"""A survey's folder. Each photo's work is stored when it is done, so that a killed survey resumes."""

import hashlib
import re
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np

from uavdet.artifacts.versioned import parse_versioned
from uavdet.files import write_atomically
from uavdet.media.listing import Source
from uavdet.survey.alignment import FEATURE, Features
from uavdet.survey.photos import Examined, Photo, strips

FILES = "report_files"
_HALF_KEY = 10  # hex digits
_OWN_FILE = re.compile(rf"([0-9a-f]{{{2 * _HALF_KEY}}})(-\d+)?\.(jpg|state)")


class Store:
    def __init__(self, out: Path, settings: str) -> None:
        """`settings` is all that a photo's result depends on, besides the photo."""
        self._folder, self._settings = out / FILES, settings
        self._folder.mkdir(parents=True, exist_ok=True)

    def key(self, source: Source) -> str:
        """The first half tells the photo, even if it is moved. The second changes with the file and the settings."""
        stat = source.path.stat()
        return _digest(source.path.name, stat.st_size) + _digest(self._settings, source.name, stat.st_mtime_ns)

    def holds_only_others(self, keys: Collection[str]) -> bool:
        """Whether there are results here, and all are of other photos."""
        stored = {path.name[:_HALF_KEY] for path in self._folder.iterdir() if is_stored_file(path)}
        return bool(stored) and stored.isdisjoint(key[:_HALF_KEY] for key in keys)

    def save(self, key: str, examined: Examined) -> None:
        for name, picture in zip(_picture_names(key, examined.photo), examined.pictures, strict=True):
            write_atomically(self._folder / name, picture)
        state = examined.photo.model_dump_json().encode() + b"\n" + examined.features.tobytes()
        write_atomically(self._folder / f"{key}.state", zlib.compress(state))  # last, as it marks the photo done

    def photo(self, key: str) -> Photo | None:
        """None if the photo is not done, or its files are damaged or gone."""
        try:
            photo = parse_versioned(Photo, self._state(key)[0], self._folder / f"{key}.state")
        except (OSError, ValueError, zlib.error):
            return None
        return photo if all((self._folder / name).is_file() for name in _picture_names(key, photo)) else None

    def features(self, key: str) -> Features:
        return np.frombuffer(self._state(key)[1], FEATURE)

    def _state(self, key: str) -> list[bytes]:
        return zlib.decompress((self._folder / f"{key}.state").read_bytes()).split(b"\n", 1)  # zlib checks a checksum

    def keep_only(self, keys: Collection[str]) -> None:
        """Remove the files of photos that are gone, and those made with other settings."""
        for path in self._folder.iterdir():
            if (own := _OWN_FILE.fullmatch(path.name)) and own[1] not in keys:
                path.unlink()


def is_stored_file(path: Path) -> bool:
    """Whether a survey wrote it. An earlier report may lie among the photos."""
    return path.parent.name == FILES and bool(_OWN_FILE.fullmatch(path.name))


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:_HALF_KEY]


def _picture_names(key: str, photo: Photo) -> list[str]:
    crops = [f"{key}-{number}.jpg" for number, _ in enumerate(strips(len(photo.candidates)))]
    return [f"{key}.jpg", *crops] if crops else []
