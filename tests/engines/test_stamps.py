"""Reference rows with no ONNX Runtime: stamped into a file, or computed in NumPy."""

import signal
import subprocess

import numpy as np
import onnx
import pytest

from support.tiny_graph import tiny_graph
from uavdet import Detector
from uavdet.artifacts import stamps
from uavdet.artifacts.catalog import bundled_names
from uavdet.artifacts.parity import Probe
from uavdet.backends.model_source import ModelSource
from uavdet.geometry import Size
from uavdet_engines import cores, onnxruntime_cpu
from uavdet_engines.errors import UnavailableError
from uavdet_engines.numpy_cpu import NumpyNetwork
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork
from uavdet_export.cli import main

SIZE = Size(128, 64)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("name", bundled_names())
def test_numpy_gives_what_onnx_runtime_does(name, precision):
    graph = ModelSource(name).graph(precision)
    probe = Probe.take(OnnxRuntimeNetwork(graph).run, SIZE, "ONNX Runtime")
    probe.compare(NumpyNetwork(graph).run(probe.images(2)), precision, "NumPy")


def test_exported_files_carry_their_rows(tiny, tmp_path, monkeypatch):
    assert main([str(tiny), "--out", str(tmp_path / "out"), "--target", "onnx", "--size", str(SIZE)]) == 0
    monkeypatch.setattr(stamps, "NumpyNetwork", None)
    for name in ("tiny.onnx", "tiny.fp16.onnx"):
        graph = (tmp_path / "out" / name).read_bytes()
        [probe] = stamps.probes_of(graph, [SIZE])
        probe.compare(OnnxRuntimeNetwork(tiny_graph()).run(probe.images(2)), "fp16", name)
        assert len(graph) < len(tiny_graph()) + 12_000


@pytest.mark.parametrize("change", ["weights", "stamp", "size"])
def test_rows_are_computed_where_the_stamp_does_not_apply(change):
    model = onnx.load_from_string(stamps.stamped(tiny_graph(), [Size(64, 64) if change == "size" else SIZE]))
    if change == "weights":
        model.graph.CopyFrom(onnx.load_from_string(tiny_graph(seed=1)).graph)
    elif change == "stamp":
        model.metadata_props[-1].value = "{"
    graph = model.SerializeToString()
    [probe] = stamps.probes_of(graph, [SIZE])
    assert probe.size == SIZE
    probe.compare(OnnxRuntimeNetwork(graph).run(probe.images(2)), "fp32", "The graph")


def test_nearest_upsampling_in_numpy():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        up (float[1, 2, 3, 4] x) => (float[1, 2, 6, 12] y) <float[4] scales = {1, 1, 2, 3}> {
            y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , scales)
        }""")
    maps = np.random.default_rng(0).random((1, 2, 3, 4), np.float32)
    np.testing.assert_array_equal(NumpyNetwork(model.SerializeToString()).run(maps)[0], maps.repeat(2, 2).repeat(3, 3))


@pytest.fixture
def low_power(tmp_path, monkeypatch):
    """An Orin with cores off, on which a process that imports ONNX Runtime aborts."""
    (tmp_path / "present").write_text("0-7\n")
    (tmp_path / "online").write_text("0-2,4\n")
    monkeypatch.setattr(cores, "CPU_FOLDER", tmp_path)
    monkeypatch.setattr(onnxruntime_cpu.platform, "machine", lambda: "aarch64")
    aborted = subprocess.CompletedProcess([], -signal.SIGABRT)
    monkeypatch.setattr(onnxruntime_cpu.subprocess, "run", lambda *_, **__: aborted)
    monkeypatch.setattr(onnxruntime_cpu, "_aborts", onnxruntime_cpu._aborts.__wrapped__)


def test_what_needs_onnx_runtime_in_a_low_power_mode_names_the_cause(low_power, tiny):
    with pytest.raises(UnavailableError, match="while 4 of this device's CPU cores are switched off"):
        Detector(tiny, backend="onnxruntime")


def test_export_works_in_a_low_power_mode(low_power, tiny, tmp_path):
    assert main([str(tiny), "--out", str(tmp_path / "out"), "--target", "onnx"]) == 0
    assert b"uavdet.probes" in (tmp_path / "out/tiny.fp16.onnx").read_bytes()


def test_the_trial_of_onnx_runtime_passes_where_it_works():
    subprocess.run([onnxruntime_cpu.sys.executable, "-c", onnxruntime_cpu._TRIAL], check=True)
