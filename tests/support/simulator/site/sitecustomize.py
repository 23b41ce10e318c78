"""Makes each Python process a Jetson: the simulated driver, under the stand-in for TensorRT.

SIMULATED_JETSON names a JSON file of TensorRT's names. SIGUSR1 causes a sticky CUDA error.
With WITHOUT_ONNXRUNTIME set, importing ONNX Runtime ends the process, as it does in an Orin's lower power modes.
"""

import atexit
import json
import os
import signal
import sys
from pathlib import Path

from support import simulator
from support.tensorrt_stand_in import StandIn
from uavdet_engines.cuda import GpuInfo
from uavdet_engines.numpy_cpu import NumpyNetwork


def end_on_onnxruntime(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print("ONNX Runtime was imported", file=sys.stderr, flush=True)
        os._exit(134)


def report():
    if left := (driver.simulator_faults() + driver.simulator_leaks()).decode():
        print(f"SIMULATOR: {left}", file=sys.stderr)


driver = simulator.activate()
tensorrt = StandIn("tensorrt", json.loads(Path(os.environ["SIMULATED_JETSON"]).read_text()), GpuInfo("Orin", (8, 7)))
sys.modules.update(tensorrt=tensorrt, tensorrt_rtx=None)
if os.environ.get("WITHOUT_ONNXRUNTIME"):
    tensorrt.network = NumpyNetwork
    sys.addaudithook(end_on_onnxruntime)
signal.signal(signal.SIGUSR1, lambda *_: driver.simulator_fail_with(simulator.ILLEGAL_ADDRESS))
atexit.register(report)  # registered first, so it runs last
