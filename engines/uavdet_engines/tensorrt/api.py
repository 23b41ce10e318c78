"""Loads TensorRT or TensorRT for RTX, which share one API, and turns their quiet failures into errors."""

import importlib
import importlib.util
import logging
from collections import deque
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar

from uavdet_engines.errors import EngineError, UnavailableError

Target = Literal["tensorrt", "tensorrt-rtx"]
Capability = tuple[int, int]
T = TypeVar("T")

TITLES: dict[Target, str] = {"tensorrt": "TensorRT", "tensorrt-rtx": "TensorRT for RTX"}  # in order of preference
TURING = (7, 5)
_OLDEST: dict[Target, tuple[int, int]] = {"tensorrt": (10, 3), "tensorrt-rtx": (1, 7)}
_INSTALL: dict[Target, str] = {
    "tensorrt": 'In the uavdet folder, run: pip install ".[tensorrt]" '
    "(for CUDA 12 or a Jetson, see docs/deployment.md)",
    "tensorrt-rtx": 'In the uavdet folder, run: pip install ".[tensorrt-rtx]"',
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bindings:
    target: Target
    trt: Any  # the module
    logger: Any
    errors: deque[str]  # logged since the last check

    @property
    def version(self) -> str:
        return str(self.trt.__version__)

    @property
    def rtx(self) -> bool:
        return self.target == "tensorrt-rtx"

    def check(self, result: T | None, action: str) -> T:
        """TensorRT fails by returning None or False, and gives the reason only to its logger."""
        reason = " ".join(self.errors[0].split()) if self.errors else "it gave no reason"
        self.errors.clear()
        if result is None or result is False:
            raise EngineError(f"{TITLES[self.target]} could not {action}: {reason}")
        return result

    def construct(self, kind: Any) -> Any:
        """A Builder or a Runtime."""
        try:
            made = kind(self.logger)
        except TypeError:  # how the bindings report a constructor that failed, as it does with no driver
            made = None
        return self.check(made, "start")


def installed() -> list[Target]:
    return [target for target in TITLES if importlib.util.find_spec(_module_name(target))]


def runs_on(target: Target, capability: Capability) -> bool:
    if target == "tensorrt-rtx":
        return capability in (TURING, (8, 0), (8, 6), (8, 9)) or capability[0] == 12
    return capability >= TURING


def choose(capability: Capability) -> Target:
    """The installed kind of TensorRT that can run engines on a GPU."""
    for target in installed():
        if runs_on(target, capability):
            return target
    number = "{}.{}".format(*capability)
    if not runs_on("tensorrt", capability):
        raise UnavailableError(f"TensorRT needs a GPU of compute capability 7.5 or more; this one has {number}.")
    raise UnavailableError(f"No TensorRT for this GPU (compute capability {number}). {_INSTALL['tensorrt']}")


@cache  # TensorRT keeps the first logger it is given, for the life of the process
def load(target: Target) -> Bindings:
    title = TITLES[target]
    try:
        trt = importlib.import_module(_module_name(target))
    except ImportError as error:
        state = "is not installed" if error.name == _module_name(target) else f"does not load ({error})"
        raise UnavailableError(f"{title} {state}. {_INSTALL[target]}") from error
    if tuple(map(int, trt.__version__.split(".")[:2])) < _OLDEST[target]:
        oldest = "{}.{}".format(*_OLDEST[target])
        raise UnavailableError(f"{title} {trt.__version__} is older than {oldest}. {_INSTALL[target]}")
    errors: deque[str] = deque(maxlen=100)
    return Bindings(target, trt, _logger(trt, errors), errors)


def _module_name(target: Target) -> str:
    return target.replace("-", "_")


def _logger(trt: Any, errors: deque[str]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                errors.append(message)
            log.log(logging.INFO if int(severity) <= int(trt.ILogger.Severity.WARNING) else logging.DEBUG, message)

    return Logger()
