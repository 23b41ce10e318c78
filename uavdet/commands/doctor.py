"""`uavdet doctor`: lists what this device has, tries each part, and says how to fix what is missing or wrong."""

import os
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
from tempfile import TemporaryFile
from typing import Literal

from uavdet.artifacts.cache import VARIABLE, cache_folder
from uavdet.artifacts.catalog import BACKENDS, DEFAULT_MODEL, locate
from uavdet.cli import add_model_arguments, split_model_name, split_models
from uavdet.commands import doctor_checks
from uavdet.errors import UavdetError
from uavdet.media import images
from uavdet_engines import cuda
from uavdet_engines.errors import EngineError, UnavailableError
from uavdet_engines.tensorrt import api as tensorrt_api

Status = Literal["ok", "missing", "FAILED"]

GPU_BACKENDS = ("tensorrt", "torch-cuda", "onnxruntime-cuda")
JETSON_RELEASE = Path("/etc/nv_tegra_release")
_SERVER_SETTINGS = ("size", "backend", "precision", "class_names")  # so that its engines are the ones built here
_ONE_OF = (  # each group's packages write to one folder
    ("onnxruntime", "onnxruntime-gpu"),
    ("opencv-python", "opencv-python-headless", "opencv-contrib-python", "opencv-contrib-python-headless"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--image", type=Path, help="a photo to try the backends on (default: a made-up frame)")
    settings = {name: os.getenv(f"UAVDET_{name.upper()}", "").strip() for name in _SERVER_SETTINGS}
    parser.set_defaults(model=None, **{name: value for name, value in settings.items() if value})
    parser.epilog = (
        "As for the server, UAVDET_MODEL, UAVDET_SIZE, UAVDET_BACKEND and UAVDET_PRECISION set the defaults. "
        "Exits with 1 if a part fails, if the --backend asked for is missing, or if there is an NVIDIA driver "
        "and no backend can use it."
    )


class _Report(dict[str, Status]):
    def attempt(self, name: str, check: Callable[[], str], *, isolated: bool = False) -> None:
        self[name], text = _in_subprocess(check) if isolated else _outcome(check)
        print(f"  {self[name]:<8} {name:<17} {' '.join(text.split())}", flush=True)

    def attempt_on_gpu(self, name: str, check: Callable[[], str]) -> None:
        has_gpu = self["GPU"] == "ok"
        self.attempt(name, check if has_gpu else _needs_gpu, isolated=has_gpu)


def run(args: Namespace) -> int:
    models = {model: locate(model) for model in ([args.model] if args.model else _served_models())}
    image = images.read_bytes(args.image) if args.image else None
    if image is not None:
        images.read_header(image)
    report = _Report()

    print(f"uavdet {version('uavdet')}, Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    print("Device")
    report.attempt("packages", _packages)
    report.attempt("cache", _cache)
    report.attempt("NVIDIA driver", _driver)
    report.attempt("GPU", _gpu, isolated=True)
    report.attempt("TensorRT", _tensorrt, isolated=True)
    print("Decoders")
    report.attempt("images", doctor_checks.image_decoders)
    report.attempt_on_gpu("JPEG on the GPU", doctor_checks.gpu_jpeg_decoder)
    for codec in doctor_checks.VIDEO_CODECS:
        report.attempt(codec, partial(doctor_checks.video_decoder, codec), isolated=True)
    faults = []
    for model, files in models.items():
        print(f"Backends, with {model}")
        asked = "tensorrt" if files.engine and args.backend == "auto" else args.backend
        backends = BACKENDS[1:] if asked == "auto" else (asked,)
        check = doctor_checks.BackendCheck(model, args.size, args.precision, args.class_names, image)
        for name in backends:
            if name in GPU_BACKENDS and not files.engine:  # a stale engine is named even with no GPU
                report.attempt_on_gpu(name, partial(check.run, name))
            else:
                report.attempt(name, partial(check.run, name), isolated=True)
        faults.append(_fault(report, backends))

    if fault := next(filter(None, faults), None):
        print(fault)
        return 1
    print(f"Ready, with the {next(name for name in backends if report[name] == 'ok')} backend.")
    return 0


def _served_models() -> list[str]:
    entries = split_models(os.getenv("UAVDET_MODEL", "").strip()) or [DEFAULT_MODEL]
    return [split_model_name(entry)[1] for entry in entries]


def _fault(statuses: dict[str, Status], backends: tuple[str, ...]) -> str | None:
    if failed := [name for name, status in statuses.items() if status == "FAILED"]:
        return f"Not ready. Fix what failed: {', '.join(failed)}."
    working = {name for name in backends if statuses.get(name) == "ok"}
    if not working:
        return f"Not ready. Missing: {', '.join(backends)}."
    if len(backends) > 1 and statuses["NVIDIA driver"] == "ok" and working.isdisjoint(GPU_BACKENDS):
        return "Not ready for the GPU: it would stand idle while the CPU detects. Fix what is missing above."
    return None


def _outcome(check: Callable[[], str]) -> tuple[Status, str]:
    try:
        return "ok", check()
    except UnavailableError as error:
        return "missing", str(error)
    except UavdetError as error:
        return "FAILED", str(error)
    except Exception as error:  # noqa: BLE001  (a broken library may raise anything, and the other checks go on)
        return "FAILED", f"{type(error).__name__}: {error}"


def _in_subprocess(check: Callable[[], str]) -> tuple[Status, str]:
    """A driver at odds with a library crashes rather than raises."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        try:
            return pool.submit(_outcome, check).result()
        except BrokenProcessPool:
            return "FAILED", "It crashed. Check that its libraries are built for this driver, and that memory is free."


def _packages() -> str:
    """Only packages in one folder clash. Those of a virtual environment hide the system's, such as JetPack's OpenCV."""
    installed = [(str(one.name).lower().replace("_", "-"), one.locate_file("")) for one in distributions()]
    used = []
    for group in _ONE_OF:
        folder = next((folder for name, folder in installed if name in group), None)
        names = [name for name in group if (name, folder) in installed]
        if len(names) > 1:
            fix = f"pip uninstall -y {' '.join(names)} && pip install {names[-1]}"
            raise EngineError(f"{' and '.join(names)} overwrite each other's files. Run: {fix}")
        used += names
    return ", ".join(f"{name} {version(name)}" for name in used)


def _cache() -> str:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        raise UnavailableError(f"Nothing is kept between starts ({error}). Set {VARIABLE} to a folder.") from error
    return str(cache_folder())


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
