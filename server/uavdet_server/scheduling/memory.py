"""Bounds on memory that clients can make the server hold."""

import threading
from dataclasses import dataclass

import numpy as np

from uavdet.media.images import MAX_PIXELS, Pixels, read_header

MIB = 2**20
LARGE_PIXELS = 9_000_000  # more than a frame of 4K video
VIDEO_BYTES_A_PIXEL = 24  # sixteen reference frames in 4:2:0

# A decode's peak: the decoder's own buffers, the conversion to RGB and the turn upright.
_BYTES_A_PIXEL = 12
_DEEP_BYTES_A_PIXEL = 44


class Budget:
    """A number of bytes that threads take from and give back."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self._lock = threading.Lock()

    def take(self, count: int) -> bool:
        with self._lock:
            if self.used + count > self.limit:
                return False
            self.used += count
            return True

    def give_back(self, count: int) -> None:
        with self._lock:
            self.used -= count


@dataclass(frozen=True)
class Cost:
    memory: int
    large: bool

    @classmethod
    def of(cls, image: bytes | Pixels) -> "Cost":
        """From the header alone. Raises what `read_header` does."""
        if isinstance(image, np.ndarray):
            return cls(image.nbytes, image.size // 3 > LARGE_PIXELS)
        header = read_header(image)
        pixels = header.width * header.height
        return cls(pixels * (_DEEP_BYTES_A_PIXEL if header.deep else _BYTES_A_PIXEL), pixels > LARGE_PIXELS)


def max_video_pixels(budget: Budget) -> int:
    return min(MAX_PIXELS, budget.limit // VIDEO_BYTES_A_PIXEL)
