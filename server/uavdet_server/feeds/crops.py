"""Keeps the best crop of each track on the disk, within a budget."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from uavdet.detections import Detections
from uavdet.files import walk_files, write_atomically
from uavdet.frames import Picture
from uavdet.media.images import Pixels
from uavdet_server.pictures import crop_around, shrink, to_jpeg

log = logging.getLogger(__name__)

CROP_SIDE = 256
_WRITE_INTERVAL_S = 1.0  # a track's score climbs over its first frames, and a card wears with each write
_MEASURE_INTERVAL_S = 10.0  # while the budget is spent, to see whether the operator has made room
_MAX_UNWRITTEN = 1000
_BLOCK = 4096
_FRAME_FIELDS = ("frame", "time_s", "damaged", "width", "height")


class _Crop(NamedTuple):
    pixels: Pixels
    record: dict[str, Any]


class CropRecorder:
    """Writes `folder/RUN/TRACK_ID.jpg` and `.json` on its own thread. It never deletes an earlier track to make room.

    Track ids start again with the server, so each start is a new run. It is numbered, as clocks may be unset.
    """

    def __init__(self, folder: Path, budget: int, model: str, on_loss: Callable[[int], None]) -> None:
        self.run = 1 + max((int(path.name) for path in folder.glob("*") if path.name.isdecimal()), default=0)
        self.error: str | None = None
        self._folder = folder
        self._run_folder = folder / str(self.run)
        with suppress(OSError):  # a full disk must not stop the server; each crop then reports it
            self._run_folder.mkdir(parents=True)
        self._budget = budget
        self._model = model
        self._on_loss = on_loss
        self._used = 0
        self._measured_at = 0.0
        self._lock = threading.Lock()
        self._unwritten: dict[int, _Crop] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="crops", daemon=True)
        self._thread.start()

    def offer(self, found: Detections, row: int, picture: Picture) -> None:
        """Keep this sighting in place of the track's last."""
        if not isinstance(picture, np.ndarray):
            raise TypeError("crops are cut from decoded frames")
        square, (left, top) = crop_around(picture, found.boxes[row])
        result = found[row].to_dict()
        record = {name: value for name, value in result.items() if name in _FRAME_FIELDS}
        region = [left, top, left + square.shape[1], top + square.shape[0]]
        record |= {"model": self._model, "run": self.run, "region": region, **result["detections"][0]}
        crop = _Crop(shrink(square, CROP_SIDE).copy(), record)  # a view would keep the whole frame
        with self._lock:
            if len(self._unwritten) < _MAX_UNWRITTEN or record["track_id"] in self._unwritten:
                self._unwritten[record["track_id"]] = crop
                return
        self._lose("the disk is too slow for the crops")

    def close(self) -> None:
        self._closing.set()
        self._thread.join(5)

    def _work(self) -> None:
        self._measure()
        closing = False
        while not closing:
            closing = self._closing.wait(_WRITE_INTERVAL_S)
            with self._lock:
                crops, self._unwritten = self._unwritten, {}
            for track_id, crop in crops.items():
                try:
                    self._write(track_id, crop)
                except OSError as error:
                    self._lose(error.strerror or repr(error))

    def _write(self, track_id: int, crop: _Crop) -> None:
        files = {
            self._run_folder / f"{track_id}.jpg": to_jpeg(crop.pixels, quality=92),
            self._run_folder / f"{track_id}.json": orjson.dumps(crop.record, option=orjson.OPT_APPEND_NEWLINE),
        }
        growth = sum(_in_blocks(len(data)) - _size_on_disk(path) for path, data in files.items())
        if self._used + growth > self._budget and time.monotonic() - self._measured_at > _MEASURE_INTERVAL_S:
            self._measure()
        if self._used + growth > self._budget:
            self._lose("the crops have filled --max-crops-mb")
            return
        self._used += growth
        for path, data in files.items():
            write_atomically(path, data)
        if growth > 0:  # a crop that only replaces another says nothing of the room that is left
            self.error = None

    def _measure(self) -> None:
        self._used = sum(map(_size_on_disk, walk_files(self._folder, on_error=lambda _: None)))
        self._measured_at = time.monotonic()

    def _lose(self, reason: str) -> None:
        if reason != self.error:
            log.error("Crops are not being recorded to %s: %s", self._folder, reason)
        self.error = reason
        self._on_loss(1)


def _in_blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _size_on_disk(path: Path) -> int:
    with suppress(OSError):
        return _in_blocks(path.stat().st_size)
    return 0
