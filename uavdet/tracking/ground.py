"""Keeps the first frame's coordinates fixed to the ground while the camera moves."""

from __future__ import annotations

import numpy as np

from uavdet.detections import Detections
from uavdet.geometry import Size
from uavdet.media.images import Pixels
from uavdet.tracking.camera import CameraMotion, Grey, Matrix, match_features, shrinking, small_grey

# Finer than the tracker's, as errors add up here.
FLOW_SIDE = 512
FLOW_POINTS = 200


class Ground:
    def __init__(self) -> None:
        self._camera = CameraMotion(FLOW_POINTS)
        self._to_grey: Matrix | None = None  # to the small copy of the last frame in which the ground was known
        self._last_known: Grey | None = None
        self._lost = False
        self.has_had_texture = False  # until then, the camera is taken to stand still

    def update(self, found: Detections, picture: Pixels) -> Matrix | None:
        """From the first frame's pixels to this one's, or None while the view is lost."""
        size = Size(found.width, found.height)
        grey = small_grey(picture, FLOW_SIDE)
        shrink = shrinking(size, grey)
        blind = self.has_had_texture and not self._camera.has_texture
        motion = self._camera.update(grey, size, found.boxes)
        self.has_had_texture |= self._camera.has_texture
        if self._to_grey is None or self._last_known is None:
            self._to_grey = shrink
        elif motion is not None and not (self._lost or blind):
            self._to_grey = shrink @ motion @ np.linalg.inv(shrink) @ self._to_grey
        elif (motion := match_features(self._last_known, grey)) is not None:
            self._to_grey = motion @ self._to_grey
        else:
            self._lost = True
            return None
        self._lost = False
        self._last_known = grey
        return np.asarray(np.linalg.inv(shrink) @ self._to_grey)
