"""Stored engines, built and run on stand-ins."""

import hashlib
import json
import shlex

import numpy as np
import onnx
import pytest

from support.engine_fixtures import RTX_4090
from support.tiny_graph import tiny_graph
from uavdet import Detector
from uavdet.artifacts.parity import made_up_frame
from uavdet.backends.tensorrt.file import EngineFile, record_path
from uavdet.errors import ModelError
from uavdet.geometry import Size
from uavdet_engines import cuda
from uavdet_export.cli import main


def export(model, out, *flags):
    assert main([str(model), "--out", str(out), "--size", "96x64", "--size", "64x64", "--batch", "3", *flags]) == 0
    [path] = out.glob(f"{model.stem}.*.engine")
    return path


def edit(path, change):
    record = json.loads(record_path(path).read_text())
    change(record)
    record_path(path).write_text(json.dumps(record))


def refusal(path):
    with pytest.raises(ModelError) as caught:
        Detector(path)
    fault, remedy = str(caught.value).splitlines()
    return fault, remedy


def follow(remedy):
    command, *arguments = shlex.split(remedy.removeprefix("Rebuild it here: "))
    assert command == "export-engine"
    assert main(arguments) == 0


@pytest.fixture
def engine(jetson, tiny, tmp_path):
    return export(tiny, tmp_path / "it's $here")


def test_an_engine_serves_what_its_graph_does(engine):
    stored = EngineFile.read(engine)
    assert (stored.sizes, stored.batch, stored.precision, stored.target) == (
        ((96, 64), (64, 64)),
        3,
        "fp16",
        "tensorrt",
    )
    frame = made_up_frame(stored.sizes[0], 5)
    with Detector(engine) as detector, Detector(engine.with_suffix(".onnx"), size=96, backend="onnxruntime") as cpu:
        assert (detector.backend, detector.batch) == ("tensorrt", 3)
        found, expected = detector(frame), cpu(frame)
    assert len(found) > 0
    np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("version", "10.1.0", "built with TensorRT 10.1.0, but this machine has 10.3.0"),
        ("platform", "Windows AMD64", "built on Windows AMD64, but this is "),
        ("gpu", "Orin NX", "built for Orin NX (compute capability 8.7), but this is Orin (compute capability 8.7)"),
        ("capability", [8, 6], "built for Orin (compute capability 8.6), but this is Orin (compute capability 8.7)"),
        ("target", "tensorrt-rtx", "built with TensorRT for RTX 10.3.0, but this machine has TensorRT"),
    ],
)
def test_a_mismatch_is_named_and_the_command_given_mends_it(engine, tiny, field, value, words):
    edit(engine, lambda record: record["fingerprint"].update({field: value}))
    moved = engine.parent.rename(engine.parent.with_name("copied; here")) / engine.name
    tiny.unlink()
    fault, remedy = refusal(moved)
    assert words in fault
    follow(remedy)
    with Detector(moved) as detector:
        assert (detector.framing.fixed, detector.batch) == (((96, 64), (64, 64)), 3)


def test_without_its_graph_an_engine_is_rebuilt_from_the_first_model(engine):
    engine.with_suffix(".onnx").unlink()
    engine.write_bytes(engine.read_bytes()[:-1])
    fault, remedy = refusal(engine)
    assert "is damaged" in fault
    follow(remedy)
    Detector(engine).close()


@pytest.mark.parametrize(
    ("built_on", "gpu", "words"),
    [
        (RTX_4090, cuda.GpuInfo("H100", (9, 0)), "does not run on this H100"),
        (RTX_4090, cuda.GpuInfo("RTX 2060", (7, 5)), "built for Ampere and later GPUs, but this is RTX 2060"),
        (cuda.GpuInfo("RTX 2060", (7, 5)), RTX_4090, "built for Turing"),
    ],
)
def test_an_rtx_engine_fits_its_generations_only(rtx, tiny, tmp_path, built_on, gpu, words):
    rtx.gpu = built_on
    path = export(tiny, tmp_path / "out")
    rtx.gpu = cuda.GpuInfo("another card", (7, 5) if built_on.capability == (7, 5) else (12, 0))
    EngineFile.read(path).check()
    rtx.gpu = gpu
    fault, remedy = refusal(path)
    assert words in fault
    assert ("--target tensorrt " if gpu.name == "H100" else "--target tensorrt-rtx ") in remedy


def test_another_models_plan_is_refused(engine, tmp_path):
    other = tmp_path / "other.onnx"
    other.write_bytes(tiny_graph(seed=1))
    engine.write_bytes(export(other, tmp_path / "other").read_bytes())
    assert "is not the engine that tiny.fp16.engine.json describes" in refusal(engine)[0]


def test_an_engine_that_is_wrong_on_this_device_is_refused_at_load(engine, jetson):
    def last_image_blind(outputs):
        outputs["scores"][2:] = 0
        return outputs

    jetson.spoil = last_image_blind
    fault, remedy = refusal(engine)
    assert "wrong results at 96x64, batch 3" in fault and "export-engine" in remedy


def test_tensorrts_own_refusal_is_passed_on(engine, jetson):
    jetson.load_fault = "Error Code 2:\nOutOfMemory"
    fault, remedy = refusal(engine)
    assert "Error Code 2: OutOfMemory" in fault and "export-engine" in remedy


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: record_path(path).unlink(), "has no tiny.fp16.engine.json beside it"),
        (lambda path: record_path(path).write_bytes(b"\xff{"), "is damaged (JSON"),
        (lambda path: edit(path, lambda record: record.pop("probes")), "is damaged (probes"),
        (lambda path: edit(path, lambda record: record["probes"][0].update(row_count=1)), "past the outputs' end"),
    ],
)
def test_a_damaged_record_is_named(engine, damage, words):
    damage(engine)
    fault, remedy = refusal(engine)
    assert words in fault and "export-engine" in remedy


def test_a_later_record_asks_for_a_newer_release_and_later_fields_are_no_harm(engine):
    edit(engine, lambda record: record.update(novelty=1))
    record_path(engine).write_bytes(b"\xef\xbb\xbf" + record_path(engine).read_bytes())
    assert EngineFile.read(engine).batch == 3
    record_path(engine).write_text('{"format_version": 2}')
    with pytest.raises(ModelError, match="needs a newer uavdet"):
        EngineFile.read(engine)


def test_a_record_of_format_version_1_opens_whole(tmp_path):
    """Users keep these. Never edit this one to make the test pass."""
    fields = {
        "format_version": 1,
        "manifest": {"format_version": 1, "name": "old", "classes": ["a"], "architecture": {}, "precision": "fp16"},
        "fingerprint": {
            "target": "tensorrt",
            "version": "10.3.0",
            "platform": "Linux aarch64",
            "gpu": "Orin",
            "capability": [8, 7],
        },
        "batch": 2,
        "plan_sha256": hashlib.sha256(b"plan").hexdigest(),
        "origin": {"graph": "old.fp16.onnx", "model": "old"},
        "probes": [
            {"size": [64, 32], "row_count": 9, "class_count": 1, "samples": [{"rows": [[8, 0, 0.5, [1, 2, 3, 4]]]}]}
        ],
    }
    (tmp_path / "old.engine").write_bytes(b"plan")
    (tmp_path / "old.engine.json").write_text(json.dumps(fields))
    assert EngineFile.read(tmp_path / "old.engine").record.model_dump(mode="json", exclude_unset=True) == fields


def test_an_onnx_manifest_of_format_version_1_opens_whole(tmp_path):
    """Users keep these. Never edit this one to make the test pass."""
    fields = {
        "format_version": 1,
        "name": "old",
        "classes": ["a", "b"],
        "architecture": {"backbone": "fa"},
        "input_size": 96,
        "size_multiple": 32,
        "precision": "fp32",
        "provenance": {"data": "mine"},
    }
    model = onnx.load_from_string(tiny_graph())
    onnx.helper.set_model_props(model, {"uavdet": json.dumps(fields)})
    onnx.save(model, tmp_path / "old.onnx")
    detector = Detector(tmp_path / "old.onnx", backend="onnxruntime")
    assert detector.manifest.model_dump(mode="json", include=set(fields)) == fields
    assert len(detector(made_up_frame(Size(160, 90), 0))) > 0
