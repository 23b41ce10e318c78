"""Object detection for drones: `Detector()("photo.jpg")`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uavdet.detections import Detections
    from uavdet.detector import Detector
    from uavdet.errors import UavdetError
    from uavdet.options import Options

__all__ = ["Detections", "Detector", "Options", "UavdetError"]

_MODULES = {"Detections": "detections", "Detector": "detector", "Options": "options", "UavdetError": "errors"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and the streaming client do not load OpenCV."""
    if name in ("draw", "errors"):  # the manual spells out their members from the package
        return import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
