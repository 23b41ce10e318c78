"""Builds the real pycuda against the simulated driver, into this Python environment. Needs g++ and PyPI.

usage: PYTHONPATH=tests python -m support.simulator.install   (`make test` does it)
"""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from support.simulator import FOLDER, HEADERS, PYCUDA, link_driver

SETTINGS = """
CUDA_ROOT = "{root}"
CUDA_ENABLE_CURAND = False
CUDADRV_LIB_DIR = ["{libraries}"]
CXXFLAGS = ["-O0", "-g0", "-w"]
LDFLAGS = ["-L{libraries}", "-Wl,--no-as-needed", "-lcuda"]
"""


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def install(scratch):
    shutil.rmtree(FOLDER, ignore_errors=True)
    headers = ["nvidia-cuda-runtime==13.0.*", "nvidia-cuda-profiler-api==13.0.*"]
    pip("install", "--no-deps", "--target", scratch / "toolkit", *headers)
    shutil.copytree(scratch / "toolkit/nvidia/cu13/include", HEADERS)
    link_driver(scratch / "libcuda.so")
    pip("download", "--no-deps", "--no-binary", "pycuda", "--dest", scratch, "pycuda==2026.1")
    with tarfile.open(scratch / "pycuda-2026.1.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(scratch)
    (scratch / "pycuda-2026.1/siteconf.py").write_text(SETTINGS.format(root=FOLDER, libraries=scratch))
    pip("install", "--no-deps", "--no-cache-dir", "--target", PYCUDA, scratch / "pycuda-2026.1")


if __name__ == "__main__" and sys.platform == "linux":
    with TemporaryDirectory() as folder:
        install(Path(folder))
