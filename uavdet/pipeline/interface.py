"""What `Detector` asks of a pipeline."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from uavdet.geometry import Placement, Region
from uavdet.media.images import Header, Pixels
from uavdet.pipeline.nms import Found, Selection


class Encoded(NamedTuple):
    data: bytes
    header: Header


class View(NamedTuple):
    """A part of an image, and where it goes on the network's input."""

    region: Region
    placement: Placement

    @property
    def scale(self) -> float:
        """Network pixels for each image pixel."""
        return max(self.placement.resized) / max(self.region.size)


class Pass(NamedTuple):
    """One row of a batch."""

    picture: Any  # what the same pipeline's `load` returned
    view: View
    selection: Selection


class Pipeline(Protocol):
    """Its methods may be called from any thread."""

    @property
    def batch(self) -> int:
        """The most passes that one `run` takes."""

    @property
    def workers(self) -> int:
        """How many threads should call `run` at once. If several, each keeps to its own image."""

    def load(self, image: Encoded | Pixels, views: Sequence[View]) -> Any:
        """Decode an image, without waiting for the network."""

    def run(self, passes: Sequence[Pass]) -> list[Found]:
        """What each pass finds, in pixels of its canvas. All have the same canvas."""

    def close(self) -> None: ...
