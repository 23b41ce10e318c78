"""The state of all tracks as arrays, with a constant-velocity Kalman filter on each centre."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from uavdet.detections import NO_TRACK
from uavdet.tracking.assignment import Floats, Rows
from uavdet.tracking.camera import Matrix, project

# Standard deviations, in units of an object's size, which is the root of its area.
BOX_NOISE = 0.08
FIRST_SPEED = 3.0  # a second
SPEED_CHANGE = 1.0  # a second, after one second
DRIFT = 0.35  # after one second: what the camera's motion leaves unexplained
SIZE_GAIN = 0.35


@dataclass
class Tracks:
    """Each field has a row for each track. Positions are in pixels of the latest frame."""

    centres: Floats  # N x 2
    velocities: Floats  # N x 2, a second, against the ground
    sides: Floats  # N x 2: width and height
    covariances: Floats  # N x 3: of position, of both, and of velocity; the same along both axes
    votes: Floats  # N x classes: summed scores
    evidence: Floats  # that the object is real
    unseen_s: Floats
    ids: NDArray[np.int64]

    @classmethod
    def start(cls, centres: Floats, sides: Floats, classes: int) -> Tracks:
        count = len(centres)
        return cls(
            centres=centres,
            velocities=np.zeros((count, 2)),
            sides=sides,
            covariances=sides.prod(1)[:, None] * np.array([BOX_NOISE**2, 0, FIRST_SPEED**2]),
            votes=np.zeros((count, classes)),
            evidence=np.zeros(count),
            unseen_s=np.zeros(count),
            ids=np.full(count, NO_TRACK, np.int64),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def keep(self, mask: NDArray[np.bool_]) -> None:
        for name, values in vars(self).items():
            setattr(self, name, values[mask])

    def extend(self, others: Tracks) -> None:
        for name, values in vars(others).items():
            setattr(self, name, np.concatenate([getattr(self, name), values]))

    @property
    def areas(self) -> Floats:
        return self.sides[:, 0] * self.sides[:, 1]

    @property
    def variances(self) -> Floats:
        """Of where the next box's centre will be."""
        return self.covariances[:, 0] + BOX_NOISE**2 * self.areas

    def predict(self, seconds: float, camera: Matrix) -> None:
        ahead = self.centres + seconds * self.velocities
        self.centres = project(camera, ahead)
        self.velocities = (project(camera, ahead + 0.01 * self.velocities) - self.centres) / 0.01
        transition = np.array([[1, 0, 0], [2 * seconds, 1, 0], [seconds**2, seconds, 1]])
        noise = SPEED_CHANGE**2 * np.array([seconds**3 / 3, seconds**2 / 2, seconds])
        noise[0] += DRIFT**2 * seconds
        self.covariances = self.covariances @ transition + self.areas[:, None] * noise
        self.unseen_s += seconds

    def correct(self, rows: Rows, centres: Floats, sides: Floats) -> None:
        covariances = self.covariances[rows]
        gains = covariances[:, :2] / self.variances[rows, None]
        errors = centres - self.centres[rows]
        self.centres[rows] += gains[:, :1] * errors
        self.velocities[rows] += gains[:, 1:] * errors
        self.covariances[rows] -= gains[:, [0, 0, 1]] * covariances[:, [0, 1, 1]]
        self.sides[rows] += SIZE_GAIN * (sides - self.sides[rows])
        self.unseen_s[rows] = 0
