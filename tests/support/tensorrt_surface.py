"""The names and signatures of real TensorRT bindings, read in a process of their own.

Standard TensorRT's libraries cannot be installed everywhere, but its bindings can:

    python3.10 -m venv .bindings/10.3 && .bindings/10.3/bin/pip install --no-deps tensorrt-cu12-bindings==10.3.0

Each has its own environment, as old ones have no build for a new Python. They import beside empty libraries, which is
enough to read them.
"""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(os.environ.get("TENSORRT_BINDINGS") or Path(__file__).parents[2] / ".bindings")
ENTRY_POINTS = (
    "createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL getPluginRegistry "
    "createNvOnnxParser_INTERNAL createNvOnnxParserRefitter_INTERNAL getBuilderPluginRegistry getNvOnnxParserVersion "
    "initLibNvInferPlugins"
)


def read_rtx():
    return _read(sys.executable, "tensorrt_rtx", {})


def read_standard(venv, scratch):
    [info] = venv.glob("lib/*/site-packages/tensorrt*bindings-*.dist-info")
    major = info.name.split("-")[1].split(".")[0]
    source = "".join(f"long {name}() {{ return 0; }}" for name in ENTRY_POINTS.split())
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", scratch / f"lib{library}.so.{major}"]
        subprocess.run(command, input=source, text=True, check=True)
    return _read(venv / "bin/python", "tensorrt_bindings", {"LD_LIBRARY_PATH": str(scratch)})


def _read(python, module, environment):
    command = [python, __file__, module]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def _member(kind, name):
    member = getattr(kind, name)
    if isinstance(member, property):
        return {"writable": member.fset is not None}
    if isinstance(member, kind):
        return {"value": int(member)}
    if isinstance(member, type):
        return {"members": _members(member)}
    overloads = re.findall(rf"^(?:\d+\. )?{name}\(self: [^,)]+,? ?(.*)\) -> ", member.__doc__ or "", re.MULTILINE)
    return {"overloads": [re.split(r", (?=\w+: )", overload) if overload else [] for overload in overloads]}


def _members(kind):
    return {name: _member(kind, name) for name in dir(kind) if name == "__init__" or not name.startswith("_")}


if __name__ == "__main__":
    trt = importlib.import_module(sys.argv[1])
    classes = {name: _members(kind) for name, kind in vars(trt).items() if isinstance(kind, type)}
    json.dump({"version": trt.__version__, "classes": classes}, sys.stdout)
