import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.tiny_graph import tiny_graph
from uavdet import Detector
from uavdet.artifacts.parity import made_up_frame
from uavdet.commands import doctor, doctor_checks, main
from uavdet.geometry import Size
from uavdet_engines.numpy_cpu import NumpyNetwork
from uavdet_engines.onnxruntime_cpu import OnnxRuntimeNetwork


@pytest.fixture
def examine(monkeypatch, capsys, tmp_path):
    """Runs the doctor in this process, on a machine with no driver. Gives its exit status and its lines by name."""
    monkeypatch.setattr(doctor, "_in_subprocess", doctor._outcome)
    monkeypatch.setattr(doctor, "JETSON_RELEASE", tmp_path / "nv_tegra_release")
    monkeypatch.setattr(
        doctor.shutil, "which", lambda name, which=doctor.shutil.which: name != "nvidia-smi" and which(name)
    )
    monkeypatch.setenv("UAVDET_MODEL", "fa-n")
    monkeypatch.setattr(doctor_checks, "VIDEO_CODECS", {})

    def run(*flags):
        status, output = main(["doctor", "--size", "320", *map(str, flags)]), capsys.readouterr().out
        lines = {name.strip(): f"{state} {text}" for state, name, text in re.findall(r"  (\w+) +(.{17}) (.*)", output)}
        return status, lines | {"verdict": output.splitlines()[-1]}

    return run


@pytest.mark.slow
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
    run_each = network.run_each

    def with_swapped_colours(self, shape, tensors, count):
        return run_each(self, shape, (tensor[..., ::-1].copy() for tensor in tensors), count)

    monkeypatch.setattr(network, "run_each", with_swapped_colours)
    status, lines = examine()
    assert status == 1 and re.match("FAILED.*off the CPU by", lines["openvino"])
    assert lines["onnxruntime"].startswith("ok")


def test_a_picture_with_nothing_in_it_proves_nothing(no_gpu, examine, monkeypatch):
    run = OnnxRuntimeNetwork.run
    monkeypatch.setattr(OnnxRuntimeNetwork, "run", lambda self, tensor: [0 * out for out in run(self, tensor)])
    status, lines = examine("--backend", "onnxruntime", "--precision", "fp32")
    assert status == 1 and "nothing to compare" in lines["onnxruntime"]
    status, lines = examine("--backend", "onnxruntime", "--precision", "int8")
    assert status == 1 and "finds nothing, where the CPU does" in lines["onnxruntime"]


def test_a_wrong_decoder_fails(no_gpu, examine, monkeypatch):
    read = doctor_checks.images.read_image
    monkeypatch.setattr(doctor_checks.images, "read_image", lambda data: read(data)[..., ::-1])
    status, lines = examine("--backend", "onnxruntime")
    assert status == 1 and "grey levels off" in lines["images"]


@pytest.mark.parametrize(("second_folder", "state"), [("/opt/uavdet", "FAILED"), ("/usr/lib/python3", "ok")])
def test_packages_clash_only_in_one_folder(no_gpu, examine, monkeypatch, second_folder, state):
    folders = {"opencv-python-headless": "/opt/uavdet", "opencv_python": second_folder}
    found = [SimpleNamespace(name=name, locate_file=lambda _, at=at: at) for name, at in folders.items()]
    monkeypatch.setattr(doctor, "distributions", lambda: found)
    status, lines = examine("--backend", "onnxruntime")
    assert lines["packages"].startswith(state) and status == (state == "FAILED")
    assert ("pip uninstall -y opencv-python opencv-python-headless" in lines["packages"]) == status


def test_an_engine_is_compared_on_its_own_canvas(jetson, examine, tmp_path, monkeypatch):
    (tmp_path / "portrait.png").write_bytes(doctor_checks.encode(made_up_frame(Size(100, 200), 0), "PNG"))
    canvases, run = set(), OnnxRuntimeNetwork.run
    flags = ("--model", tmp_path / "tiny.onnx", "--backend", "tensorrt", "--image", tmp_path / "portrait.png")
    (tmp_path / "tiny.onnx").write_bytes(tiny_graph())
    assert examine(*flags)[0] == 0
    jetson.network = NumpyNetwork  # so that only the reference is left on ONNX Runtime
    monkeypatch.setattr(OnnxRuntimeNetwork, "run", lambda self, images: canvases.add(images.shape) or run(self, images))
    assert examine(*flags)[0] == 0
    assert canvases == {(1, 320, 256, 3)}  # the CPU's own would be 160 wide


def test_the_servers_settings_are_read_and_its_engines_are_built(jetson, examine, tiny, monkeypatch, cache):
    other = tiny.with_name("other.onnx")
    other.write_bytes(tiny_graph(seed=1))
    for name, value in {"MODEL": f"{tiny} thermal={other}", "BACKEND": "tensorrt", "PRECISION": "fp32"}.items():
        monkeypatch.setenv(f"UAVDET_{name}", str(value))
    status, lines = examine()
    assert status == 0 and lines["cache"] == f"ok {cache}"
    jetson.builds.clear()
    for model in (tiny, other):
        Detector(model, size=320, backend="tensorrt", precision="fp32").close()
    assert not jetson.builds


def test_the_doctors_unit_runs_as_the_service_does():
    def settings(name):
        text = (Path(__file__).parents[2] / "docker" / name).read_text()
        return re.findall(
            r"^(?:User|SupplementaryGroups|Environment\w*|\w+Directory|Protect\w+)=.*", text, re.MULTILINE
        )

    assert settings("uavdet-doctor.service") == settings("uavdet.service") != []


def test_a_crash_is_reported():
    status, text = doctor._in_subprocess(partial(os._exit, 139))
    assert status == "FAILED" and "crashed" in text
