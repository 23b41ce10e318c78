import os
import re
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from uavdet.commands import doctor, doctor_checks, main
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork


@pytest.fixture
def examine(monkeypatch, capsys, tmp_path):
    """Runs the doctor in this process, on a machine with no driver. Gives its exit status and its lines by name."""
    monkeypatch.setattr(doctor, "_apart", doctor._outcome)
    monkeypatch.setattr(doctor, "JETSON_RELEASE", tmp_path / "nv_tegra_release")
    monkeypatch.setattr(
        doctor.shutil, "which", lambda name, which=doctor.shutil.which: name != "nvidia-smi" and which(name)
    )
    monkeypatch.setattr(doctor_checks, "VIDEO_CODECS", {})

    def run(*flags):
        status, output = main(["doctor", "--size", "320", *map(str, flags)]), capsys.readouterr().out
        lines = {name.strip(): f"{state} {text}" for state, name, text in re.findall(r"  (\w+) +(.{17}) (.*)", output)}
        return status, lines | {"verdict": output.splitlines()[-1]}

    return run


def test_the_command_tries_every_part():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PATH": ""}
    done = subprocess.run([sys.executable, "-m", "uavdet", "doctor"], capture_output=True, text=True, env=environment)
    assert done.returncode == doctor.JETSON_RELEASE.exists() and not done.stderr, done.stdout
    for line in (
        "missing +GPU",
        "ok +images",
        "ok +H.264",
        "ok +HEVC",
        "missing +tensorrt",
        "ok +onnxruntime .*within",
    ):
        assert re.search(line, done.stdout)


def test_a_backend_that_was_asked_for_must_work(no_gpu, examine):
    status, lines = examine("--backend", "tensorrt")
    assert status == 1 and lines["verdict"] == "Not ready. Missing: tensorrt."


def test_a_gpu_left_idle_is_not_ready(no_gpu, examine):
    doctor.JETSON_RELEASE.write_text("# R36 (release), REVISION: 4.0, GCID: 37537400, BOARD: generic\n# KERNEL\n")
    status, lines = examine()
    assert lines["NVIDIA driver"] == "ok Jetson Linux R36 (release), REVISION: 4.0"
    assert status == 1 and "stand idle" in lines["verdict"]


def test_a_backend_with_wrong_boxes_fails(no_gpu, examine, monkeypatch):
    network = pytest.importorskip("uavdet_engines.openvino_cpu").OpenVinoNetwork
    run = network.run
    monkeypatch.setattr(network, "run", lambda self, tensor: run(self, tensor[..., ::-1].copy()))
    status, lines = examine()
    assert (
        status == 1 and re.match("FAILED.*off the CPU by", lines["openvino"]) and lines["onnxruntime"].startswith("ok")
    )


def test_a_picture_with_nothing_in_it_proves_nothing(no_gpu, examine, monkeypatch):
    run = OnnxRuntimeNetwork.run
    monkeypatch.setattr(OnnxRuntimeNetwork, "run", lambda self, tensor: [0 * out for out in run(self, tensor)])
    status, lines = examine("--backend", "onnxruntime")
    assert status == 1 and "nothing to compare" in lines["CPU reference"] and "onnxruntime" not in lines


def test_a_wrong_decoder_fails(no_gpu, examine, monkeypatch):
    read = doctor_checks.images.read_image
    monkeypatch.setattr(doctor_checks.images, "read_image", lambda data: read(data)[..., ::-1])
    status, lines = examine("--backend", "onnxruntime")
    assert status == 1 and "grey levels off" in lines["images"]


def test_packages_that_overwrite_each_other_fail(no_gpu, examine, monkeypatch):
    names = ("onnxruntime", "onnxruntime_gpu")
    monkeypatch.setattr(doctor, "distributions", lambda: [SimpleNamespace(name=name) for name in names])
    status, lines = examine("--backend", "onnxruntime")
    assert status == 1 and "pip uninstall -y onnxruntime onnxruntime-gpu" in lines["packages"]


def test_a_crash_is_reported():
    status, text = doctor._apart(partial(os._exit, 139))
    assert status == "FAILED" and "crashed" in text
