"""A photo's candidates as arrays, with their places on the ground."""

import numpy as np

from uavdet.media.pose import Matrix
from uavdet.survey.classes import family
from uavdet.survey.ground import Ground, Projection, footprint, project
from uavdet.survey.photos import Photo

_EDGE = 0.002  # of the long side


class PlacedPhoto:
    def __init__(self, name: str, key: str, photo: Photo, ground: Ground) -> None:
        self.name = name
        self.key = key
        self.record = photo
        self.ground = ground
        self.pose = photo.pose
        self.candidates = photo.candidates
        self.size = np.array([photo.width, photo.height])
        self.side = max(photo.width, photo.height)
        self.obstacle = ground.obstacle(photo.pose) if photo.pose else "the photo has no GPS position"
        self.outline = footprint(photo.pose, ground, photo.width, photo.height) if photo.pose else None

        boxes = np.array([candidate.box for candidate in self.candidates]).reshape(-1, 4)
        self.families = np.array([family(candidate.label) for candidate in self.candidates], object)
        self.centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        self.lengths = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
        margins = np.hstack([boxes[:, :2], self.size - boxes[:, 2:]])
        self.is_cut = margins.min(axis=1) <= _EDGE * self.side
        self.offsets, self.errors, metres_a_pixel = self.project(self.centres)
        self.lengths_m = self.lengths * metres_a_pixel

    def project(self, points: Matrix) -> Projection:
        """NaN where a point cannot be placed."""
        if self.pose and not self.obstacle:
            return project(self.pose, self.ground, points)
        unknown = np.full(len(points), np.nan)
        return Projection(np.column_stack([unknown, unknown]), unknown, unknown)
