"""`uavdet doctor`: lists what this device has, tries each part, and says how to mend what is missing or wrong."""

import platform
import shutil
import subprocess
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from importlib.metadata import distributions, version
from multiprocessing import get_context
from pathlib import Path
from typing import Literal

from uavdet.artifacts.catalog import BACKENDS, locate
from uavdet.cli import add_model_arguments
from uavdet.commands import doctor_checks
from uavdet.errors import UavdetError
from uavdet.geometry import Size
from uavdet.media import images
from uavdet_engines import cuda
from uavdet_engines.errors import EngineError, UnavailableError
from uavdet_engines.tensorrt import api as tensorrt_api

Status = Literal["ok", "missing", "FAILED"]

GPU_BACKENDS = ("tensorrt", "torch-cuda", "onnxruntime-cuda")
JETSON_RELEASE = Path("/etc/nv_tegra_release")
_ONE_OF = (  # each group's packages write to one folder
    ("onnxruntime", "onnxruntime-gpu"),
    ("opencv-python", "opencv-python-headless", "opencv-contrib-python", "opencv-contrib-python-headless"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--image", type=Path, help="a photo to try the backends on (default: a made-up frame)")
    parser.epilog = (
        "Exits with 1 if a part fails, if the --backend asked for is missing, or if there is an NVIDIA driver "
        "and no backend can use it."
    )


class _Report(dict[str, Status]):
    def attempt(self, name: str, trial: Callable[[], str], *, apart: bool = False) -> None:
        self[name], text = _apart(trial) if apart else _outcome(trial)
        print(f"  {self[name]:<8} {name:<17} {' '.join(text.split())}", flush=True)

    def attempt_on_gpu(self, name: str, trial: Callable[[], str]) -> None:
        has_gpu = self["GPU"] == "ok"
        self.attempt(name, trial if has_gpu else _needs_gpu, apart=has_gpu)


def run(args: Namespace) -> int:
    is_engine = locate(args.model).engine is not None
    image = (
        images.read_bytes(args.image)
        if args.image
        else doctor_checks.encode(doctor_checks.frame(Size(1920, 1080)), "JPEG")
    )
    images.read_header(image)
    asked = "tensorrt" if is_engine and args.backend == "auto" else args.backend
    backends = BACKENDS[1:] if asked == "auto" else (asked,)
    report = _Report()

    print(f"uavdet {version('uavdet')}, Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    print("Device")
    report.attempt("packages", _packages)
    report.attempt("NVIDIA driver", _driver)
    report.attempt("GPU", _gpu, apart=True)
    report.attempt("TensorRT", _tensorrt, apart=True)
    print("Decoders")
    report.attempt("images", doctor_checks.image_decoders)
    report.attempt_on_gpu("JPEG on the GPU", doctor_checks.gpu_jpeg_decoder)
    for codec in doctor_checks.VIDEO_CODECS:
        report.attempt(codec, partial(doctor_checks.video_decoder, codec), apart=True)
    print(f"Backends, with {args.model}")
    subject = doctor_checks.Subject(args.model, args.size, args.precision, image)
    if not is_engine:  # which checks itself against its own record
        report.attempt("CPU reference", subject.take_reference)
    for name in backends if report.get("CPU reference", "ok") == "ok" else ():
        if name in GPU_BACKENDS and not is_engine:  # a stale engine is named even with no GPU
            report.attempt_on_gpu(name, partial(subject.backend, name))
        else:
            report.attempt(name, partial(subject.backend, name), apart=True)

    fault = _fault(report, backends)
    print(fault or f"Ready, with the {next(name for name in backends if report[name] == 'ok')} backend.")
    return 1 if fault else 0


def _fault(statuses: dict[str, Status], backends: tuple[str, ...]) -> str | None:
    if failed := [name for name, status in statuses.items() if status == "FAILED"]:
        return f"Not ready. Mend what failed: {', '.join(failed)}."
    working = {name for name in backends if statuses.get(name) == "ok"}
    if not working:
        return f"Not ready. Missing: {', '.join(backends)}."
    if len(backends) > 1 and statuses["NVIDIA driver"] == "ok" and working.isdisjoint(GPU_BACKENDS):
        return "Not ready for the GPU: it would stand idle while the CPU detects. Mend what is missing above."
    return None


def _outcome(trial: Callable[[], str]) -> tuple[Status, str]:
    try:
        return "ok", trial()
    except UnavailableError as error:
        return "missing", str(error)
    except UavdetError as error:
        return "FAILED", str(error)
    except Exception as error:  # noqa: BLE001  (a broken library may raise anything, and the other trials go on)
        return "FAILED", f"{type(error).__name__}: {error}"


def _apart(trial: Callable[[], str]) -> tuple[Status, str]:
    """In a process of its own: a driver at odds with a library crashes rather than raises."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        try:
            return pool.submit(_outcome, trial).result()
        except BrokenProcessPool:
            return "FAILED", "It crashed. Check that its libraries are built for this driver, and that memory is free."


def _packages() -> str:
    installed = {str(package.name).lower().replace("_", "-") for package in distributions()}
    for group in _ONE_OF:
        if len(both := [name for name in group if name in installed]) > 1:
            mend = f"pip uninstall -y {' '.join(both)} && pip install {both[-1]}"
            raise EngineError(f"{' and '.join(both)} overwrite each other's files. Run: {mend}")
    return ", ".join(f"{name} {version(name)}" for group in _ONE_OF for name in group if name in installed)


def _driver() -> str:
    if JETSON_RELEASE.exists():
        return f"Jetson Linux {', '.join(JETSON_RELEASE.read_text().strip('# ').split(', ')[:2])}"
    if not shutil.which("nvidia-smi"):
        raise UnavailableError("If there is an NVIDIA GPU, install its driver; start a container with --gpus all.")
    query = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
    if answer.returncode:
        raise EngineError(f"{answer.stdout or answer.stderr} After a driver upgrade, restart the machine.")
    return "; ".join(answer.stdout.splitlines())


def _gpu() -> str:
    gpu = cuda.describe()
    return "{}, compute capability {}.{}".format(gpu.name, *gpu.capability)


def _tensorrt() -> str:
    targets = tensorrt_api.installed() or ["tensorrt"]  # whose load says how to install it
    return ", ".join(f"{tensorrt_api.TITLES[target]} {tensorrt_api.load(target).version}" for target in targets)


def _needs_gpu() -> str:
    raise UnavailableError("Needs the GPU.")
