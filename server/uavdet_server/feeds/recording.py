"""What `--record` keeps of one source: its results, and a crop of each track."""

from pathlib import Path

from uavdet.detections import Detections
from uavdet.frames import Picture
from uavdet_server.feeds.crops import CropRecorder
from uavdet_server.feeds.events import SourceResult
from uavdet_server.feeds.recorder import Recorder
from uavdet_server.metrics import Metrics


class Recording:
    def __init__(self, folder: Path, source: str, model: str, crop_budget: int | None, metrics: Metrics) -> None:
        self._lines = Recorder(folder / f"{source}.jsonl", metrics.source_unrecorded.labels(source).inc)
        self._crops = None
        if crop_budget:
            lost = metrics.source_crops_lost.labels(source)
            self._crops = CropRecorder(folder / f"{source}.crops", crop_budget, model, lost.inc)

    @property
    def error(self) -> str | None:
        return self._lines.error or (self._crops.error if self._crops else None)

    def append(self, result: SourceResult) -> None:
        self._lines.append(result.to_dict() | ({"run": self._crops.run} if self._crops else {}))

    def offer_crop(self, found: Detections, row: int, picture: Picture) -> None:
        if self._crops:
            self._crops.offer(found, row, picture)

    def close(self) -> None:
        self._lines.close()
        if self._crops:
            self._crops.close()
