"""One model as uavdet runs it, and as the peer does on each of its runtimes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.compare.processes import Arena, Contender
from uavdet.backends.model_source import ModelSource
from uavdet.geometry import Size
from uavdet.pipeline import tiling

FULL_HD, SMALL, STILL = Size(1920, 1080), Size(640, 512), Size(4000, 3000)
RUNTIMES = {  # with the name of each one's file
    "PyTorch": "{stem}.pt",
    "ONNX Runtime": "{stem}-{canvas}.onnx",
    "OpenVINO": "{stem}-{canvas}_openvino_model",
    "OpenVINO int8": "{stem}-{canvas}_int8_openvino_model",
}
INT8 = ":int8"  # after an Ultralytics model's name: uavdet runs what export-engine makes of it


class Contenders:
    def __init__(self, arena: Arena, model: str, runtimes: Sequence[str], calibration: Path) -> None:
        source = model.removesuffix(INT8)
        self._runtimes = runtimes
        self._stem = arena.folder / Path(source).stem
        self.imported = source.endswith(".pt")
        self.ours = f"{self._stem}.onnx" if self.imported else source
        export = partial(arena.run, True, "benchmarks.compare.peer_models", source, self._stem, calibration)
        is_new = not Path(f"{self._stem}.pt").exists()
        if is_new and self.imported:
            export()
        self._manifest = ModelSource(self.ours).manifest
        if is_new:
            export(*{self._view(size).placement.canvas for size in (FULL_HD, SMALL, STILL) if arena.device == "cpu"})
        if model.endswith(INT8):
            flags = ["--precision", "int8", "--calibration", calibration, "--target", "onnx"]
            arena.run(False, "uavdet_export", self.ours, *flags, "--out", arena.folder / "int8")
            self.ours = str(arena.folder / "int8" / f"{self._stem.name}.int8.onnx")

    def on(self, picture: Size) -> list[Contender]:
        """The peers get uavdet's threshold and canvas for such a picture, and for a still its tiles, under SAHI."""
        view, conf = self._view(picture), self._manifest.conf
        kind = "sahi" if picture == STILL else "ultralytics"
        files = {name: RUNTIMES[name].format(stem=self._stem, canvas=view.placement.canvas) for name in self._runtimes}
        peers = [Contender(name, kind, file, conf, view.region.size) for name, file in files.items()]
        return [Contender("uavdet", "uavdet", self.ours, conf, view.region.size), *peers]

    def _view(self, picture: Size) -> tiling.View:
        return tiling.plan(picture, "auto", self._manifest.framing(), self._manifest.min_scale)[-1]
