"""`export-engine` with real TensorRT for RTX, which builds with no GPU."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from support.tiny_graph import tiny_graph
from uavdet import Detector
from uavdet.artifacts.catalog import locate
from uavdet.backends.model_source import ModelSource
from uavdet.backends.tensorrt.file import EngineFile
from uavdet_engines import half
from uavdet_engines.errors import EngineError
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork
from uavdet_export import stages
from uavdet_export.cli import main

WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "safetensors", "onnxscript"]))
from uavdet_export.cli import main
sys.exit(main())
"""


def export(*arguments):
    return main(list(map(str, arguments)))


def names(folder):
    return sorted(path.name for path in folder.glob("*"))


def weight_types(path):
    return {tensor.data_type for tensor in onnx.load(path).graph.initializer if len(tensor.dims) == 4}


@pytest.mark.slow
def test_a_bundled_model_becomes_a_real_fp16_engine_without_torch(needs_rtx, tmp_path):
    command = [sys.executable, "-c", WITHOUT_TORCH, "fa-n", "--out", tmp_path / "out", "--target", "tensorrt-rtx"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 0 and "unverified" in done.stdout and not done.stderr, done.stderr
    assert names(tmp_path / "out") == ["fa-n.fp16.engine", "fa-n.fp16.engine.json", "fa-n.fp16.onnx", "fa-n.onnx"]
    engine = EngineFile.read(tmp_path / "out/fa-n.fp16.engine")
    assert engine.plan[:4] == b"vtrt" and len(engine.plan) > 2_000_000
    assert (engine.precision, engine.batch, len(engine.sizes)) == ("fp16", 8, 4)
    assert weight_types(tmp_path / "out/fa-n.fp16.onnx") == {onnx.TensorProto.FLOAT16}
    assert ModelSource(tmp_path / "out/fa-n.fp16.onnx").manifest == engine.manifest


@pytest.mark.slow
def test_a_hybrid_checkpoint_becomes_a_real_fp16_engine(needs_rtx, no_gpu, hybrid, tmp_path, capsys):
    assert export(hybrid, "--out", tmp_path, "--target", "tensorrt-rtx", "--size", "300x256", "--batch", 2) == 0
    assert "of the checkpoint" in capsys.readouterr().out
    engine = EngineFile.read(tmp_path / "seeded.fp16.engine")
    assert engine.sizes == ((320, 256),) and len(engine.plan) > 10_000_000
    engine.verify(OnnxRuntimeNetwork((tmp_path / "seeded.onnx").read_bytes()).run)


def test_a_checkpoint_without_torch_names_the_extra(hybrid, tmp_path):
    command = [sys.executable, "-c", WITHOUT_TORCH, hybrid, "--out", tmp_path, "--target", "onnx"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and ".[train]" in done.stderr


def test_a_stale_real_engine_is_named_even_with_no_gpu(needs_rtx, no_gpu, tiny, tmp_path):
    assert export(tiny, "--out", tmp_path / "my engines", "--target", "tensorrt-rtx", "--size", "64x64") == 0
    record = tmp_path / "my engines/tiny.fp16.engine.json"
    fields = json.loads(record.read_text())
    record.write_text(json.dumps(fields | {"fingerprint": fields["fingerprint"] | {"version": "1.0.0.21"}}))
    command = [sys.executable, "-m", "uavdet", "bench", "--model", record.with_suffix("")]
    done = subprocess.run(command, capture_output=True, text=True)
    fault, remedy = done.stderr.splitlines()
    assert done.returncode == 1 and "built with TensorRT for RTX 1.0.0.21, but this machine has 1." in fault
    assert f"export-engine '{tmp_path}/my engines/tiny.fp16.onnx' --out '{tmp_path}/my engines'" in remedy


def test_onnx_files_alone_need_no_tensorrt(tiny, tmp_path, monkeypatch, no_gpu, capsys):
    for name in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, name, None)
    assert export(tiny, "--out", tmp_path / "out") == 1
    assert "--target onnx" in capsys.readouterr().err
    assert export(tiny, "--out", tmp_path / "out", "--target", "onnx") == 0
    assert names(tmp_path / "out") == ["tiny.fp16.onnx", "tiny.onnx"]
    assert Detector(tmp_path / "out/tiny.fp16.onnx", backend="onnxruntime").precision == "fp16"


def test_an_engine_that_can_run_is_verified(jetson, tiny, tmp_path, capsys):
    assert export(tiny, "--out", tmp_path) == 0
    output = capsys.readouterr().out
    assert "verified on Orin" in output and "unverified" not in output


def break_export(monkeypatch, trt):
    monkeypatch.setattr(ModelSource, "_graph", tiny_graph().replace(b"Sigmoid", b"Sigmund"))


def break_batches(monkeypatch, trt):
    run = OnnxRuntimeNetwork.run
    monkeypatch.setattr(OnnxRuntimeNetwork, "run", lambda self, images: run(self, images[[0] * len(images)]))


def break_half(monkeypatch, trt):
    monkeypatch.setattr(half, "to_half", lambda graph: tiny_graph(seed=1))


def break_build(monkeypatch, trt):
    def build_engine(*arguments):
        raise EngineError("out of memory")

    monkeypatch.setattr(stages, "build_engine", build_engine)


def break_engine(monkeypatch, trt):
    trt.spoil = lambda outputs: outputs | {"scores": outputs["scores"] / 2}


@pytest.mark.parametrize(
    ("sabotage", "words"),
    [
        (break_export, "Sigmund"),
        (break_batches, "The ONNX graph gives wrong results"),
        (break_half, "The fp16 graph gives wrong results"),
        (break_build, "out of memory"),
        (break_engine, "tiny.fp16.engine gives wrong results"),
    ],
)
def test_a_failure_at_any_stage_leaves_no_file(jetson, tiny, tmp_path, monkeypatch, capsys, sabotage, words):
    sabotage(monkeypatch, jetson)
    assert export(tiny, "--out", tmp_path / "out") == 1
    assert words in capsys.readouterr().err and names(tmp_path / "out") == []


@pytest.mark.slow
def test_a_graph_that_differs_from_its_checkpoint_is_refused(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    from uavdet.models.deploy import onnx_graph

    files = locate("fa-n")
    model = onnx.load(files.onnx)
    stem = next(tensor for tensor in model.graph.initializer if tensor.dims[1:] == [3, 3, 3])
    stem.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(stem) * np.float32(1.05), stem.name))
    monkeypatch.setattr(onnx_graph, "to_onnx", lambda *_: model.SerializeToString())
    assert export(files.checkpoint, "--out", tmp_path / "out", "--target", "onnx", "--size", 256) == 1
    assert "The ONNX graph gives wrong results" in capsys.readouterr().err and names(tmp_path / "out") == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--batch", 0], "--batch must be"),
        (["--size", "5000x64"], "size must be"),
        (["--precision", "int8"], "needs --calibration"),
        (["--calibration", "."], "is for --precision int8"),
        (["--precision", "int8", "--calibration", "nowhere"], "must be a folder"),
        (["--max-drop", "nan"], "--max-drop must be"),
        (["--out", __file__], "is a file"),
    ],
)
def test_senseless_flags_are_refused_in_a_line(tiny, tmp_path, capsys, flags, words):
    assert export(tiny, "--out", tmp_path / "out", "--target", "onnx", *flags) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert words in line and not (tmp_path / "out").exists()


def test_a_converted_graph_is_not_converted_again(tiny, tmp_path, capsys):
    assert export(tiny, "--out", tmp_path, "--target", "onnx") == 0
    assert export(tmp_path / "tiny.fp16.onnx", "--out", tmp_path, "--target", "onnx", "--precision", "fp32") == 2
    assert "in fp16 already" in capsys.readouterr().err and tiny.read_bytes() == tiny_graph()
