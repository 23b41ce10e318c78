"""A simulated CUDA driver under the real pycuda, cuda-bindings and NVRTC. A run on it is no run on a GPU.

It catches wrong calls, leaks and missing waits. The kernels are compiled twice: by NVRTC, and as host code, which runs.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np

SOURCES = Path(__file__).parent
FOLDER = Path(sys.prefix, "cuda-simulator")  # pycuda is built for one Python
HEADERS = FOLDER / "include"
PYCUDA = FOLDER / "site"
MISSING = "needs the simulated CUDA driver, which `make test` builds"
ILLEGAL_ADDRESS = 700  # a CUresult that never clears

_DRIVER_FLAGS = ("-w", f"-I{HEADERS}", "-Wl,-soname,libcuda.so.1")
_callbacks = []  # a graph may call one at any later time


def is_installed():
    return any(PYCUDA.glob("pycuda/_driver*"))


def compile_library(source, path, *flags):
    scratch = path.with_name(f"{path.name}.{os.getpid()}")
    command = [os.environ.get("CXX", "g++"), "-std=c++20", "-O2", "-shared", "-fPIC", "-pthread", *flags]
    subprocess.run([*command, "-x", "c++", "-", "-o", scratch], input=source, text=True, check=True)
    scratch.replace(path)


def _compiled_once(source, *flags):
    path = FOLDER / f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.so"
    if not path.exists():
        compile_library(source, path, *flags)
    return path


def link_driver(path):
    compile_library((SOURCES / "driver.cpp").read_text(), path, *_DRIVER_FLAGS)


@cache
def activate():
    """Make the simulator this process's CUDA driver, for good. Gives its library."""
    from uavdet_engines import cuda

    library = _compiled_once((SOURCES / "driver.cpp").read_text(), *_DRIVER_FLAGS)
    driver = ctypes.CDLL(str(library))
    driver.simulator_faults.restype = driver.simulator_leaks.restype = ctypes.c_char_p
    sys.path.insert(0, str(PYCUDA))
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_LAZY)  # pycuda names many calls that the simulator lacks
    import pycuda.driver  # noqa: F401

    sys.setdlopenflags(flags)
    compile_cubin = cache(cuda.compile_cubin)

    def compile_both(source, capability):
        cubin = compile_cubin(source, capability)
        driver.simulator_use_kernels(bytes(_compiled_once(_host_source(source))))
        return cubin

    cuda.compile_cubin = compile_both
    return driver


def _host_source(source):
    kernels = re.findall(r'extern "C" __global__ void (\w+)(.*?)^}', source, re.DOTALL | re.MULTILINE)
    launchers = [f"LAUNCHER({name}, {int('__syncthreads' in body)})" for name, body in kernels]
    return "\n".join([(SOURCES / "host_kernels.hpp").read_text(), source, *launchers])


def launch_on_stream(stream, function):
    """Queue a Python function as a kernel would be. Whether the driver took it."""
    _callbacks.append(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: function()))
    return not activate().cuLaunchHostFunc(ctypes.c_void_p(stream), _callbacks[-1], None)


def view(address, shape, dtype):
    """Device memory as an array."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)
