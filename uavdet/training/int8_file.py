"""The int8 file that a finished run leaves beside its checkpoint."""

from pathlib import Path

from uavdet.artifacts.parity import compare_graphs
from uavdet.backends.model_source import ModelSource, with_manifest
from uavdet.datasets import Dataset
from uavdet.files import write_atomically
from uavdet.quantization.accuracy import Accuracy, Calibration
from uavdet.quantization.quantize import to_int8


def write_int8(checkpoint: Path, path: Path, train: Dataset, val: Dataset | None) -> list[str]:
    """Returns what the checks found. If one fails, it raises ModelError and writes nothing."""
    source = ModelSource(checkpoint)
    manifest = source.manifest.model_copy(update={"precision": "int8"})
    framing = manifest.framing()
    exact = source.graph("fp32")
    calibration = Calibration.of([sample.path for sample in train.samples])
    graph = with_manifest(to_int8(exact, calibration.canvases(framing)), manifest)
    compare_graphs(exact, graph, framing.place(framing.limit).canvas, manifest)
    findings = list(Accuracy(exact, manifest.input_size, manifest.conf).check(graph, val, calibration))
    write_atomically(path, graph)
    return findings
