"""Plans a batch of augmented crops and moves their labels. This is cheap, so it runs on the host, beside the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from uavdet.training.palettes import LEVELS, random_palette
from uavdet.training.views import TrainingView, visible_parts

ZOOMS = (0.55, 1.0, 1.6)  # least, likeliest and most, against the size at which the detector will see the image
CENTRED_SHARE = 0.4  # of cells, which are placed over an object rather than anywhere
DEGRADED_SHARE = 0.25  # of crops, which are blurred and compressed
_SECOND_HALF = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)  # for each cell, along x and y

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Plan(NamedTuple):
    """A crop has four cells that meet at its centre. Crops past the batch's size are blended into the first ones."""

    centres: NDArray[np.float32]  # crops x 2
    # crops x 4 x 13: slot, transposed, width, height, scale (2), shift (2), saturation, offset, gain (3)
    cells: NDArray[np.float32]
    blend: NDArray[np.float32]  # the weight of each extra crop
    palettes: NDArray[np.float32]  # crops x 256 x 3 for thermal pictures, else none
    damage: NDArray[np.float32]  # for each of the first crops: blur along x and y, and compression's finest step
    labels: NDArray[np.float32]  # N x 6: image, class, x1, y1, x2, y2


@dataclass(frozen=True)
class Mosaic:
    batch: int
    crop: int
    blended: int = 0
    turned_share: float = 0  # of cells, which lie on their side or upside down
    thermal: bool = False

    def plan(self, views: Sequence[TrainingView], rng: np.random.Generator, *, mild: bool = False) -> Plan:
        """A `mild` batch, for the end of a run, is closer to what the detector will meet."""
        crops = self.batch + self.blended
        centres = (rng.uniform(0.25, 0.75, (crops, 2)) * self.crop).round()
        centres[rng.random(crops) > (0.3 if mild else 0.9)] = self.crop
        low = np.where(_SECOND_HALF, centres[:, None], 0).reshape(-1, 2)
        high = np.where(_SECOND_HALF, self.crop, centres[:, None]).reshape(-1, 2)
        sampling_weight = np.array([view.sampling_weight for view in views])
        slots = rng.choice(len(views), 4 * crops, p=sampling_weight / sampling_weight.sum())
        transposed, mirrored = _orientations(len(slots), self.turned_share, rng)
        shown = [views[slot].transposed if turn else views[slot] for slot, turn in zip(slots, transposed, strict=True)]
        sizes = np.array([view.size for view in shown], np.float64)
        scale, shift = _place(shown, sizes, mirrored, low, high, rng, spread=0.5 if mild else 1)
        cells = np.column_stack([slots, transposed, sizes, scale, shift, _colours(len(shown), rng)]).reshape(
            crops, 4, -1
        )
        blend = rng.uniform(0.35, 0.65, self.blended) * (not mild)
        labels = _move_labels(shown, scale, shift, low, high)
        labels = labels[(labels[:, 0] < self.batch) | (not mild)]
        labels[:, 0] %= self.batch
        palettes = np.reshape([random_palette(rng) for _ in range(crops if self.thermal else 0)], (-1, LEVELS, 3))
        damage = _damage(int(DEGRADED_SHARE * self.batch), rng)
        return Plan(*(part.astype(np.float32) for part in (centres, cells, blend, palettes, damage, labels)))


def _orientations(count: int, turned_share: float, rng: np.random.Generator) -> tuple[Flags, Flags]:
    """Whether each cell is transposed, and then mirrored along x and y. Together these give all quarter turns."""
    turn = rng.integers(1, 4, count) * (rng.random(count) < turned_share)
    return turn >= 2, np.column_stack([rng.random(count) < 0.5, turn % 2 == 1])


def _damage(count: int, rng: np.random.Generator) -> Floats:
    blur = rng.uniform(-0.5, 1, (count, 2)).clip(min=0)
    return np.column_stack([blur, rng.uniform(1, 20, count) / 255])


def _place(
    shown: Sequence[TrainingView],
    sizes: Floats,
    mirrored: Flags,
    low: Floats,
    high: Floats,
    rng: np.random.Generator,
    spread: float,
) -> tuple[Floats, Floats]:
    """Scale and shift, along x and y: crop = image * scale + shift. A negative scale mirrors."""
    count = len(shown)
    least, likeliest, most = np.log(ZOOMS)
    zoom = np.exp(spread * rng.triangular(least, likeliest, most, (count, 1))) * rng.uniform(0.92, 1.08, (count, 2))
    scale = zoom * np.array([view.scale for view in shown])[:, None]
    span = sizes * scale
    slack = high - low - span
    offset = slack * rng.uniform(-0.1, 1.1, (count, 2)).clip(0, 1)
    for cell in np.flatnonzero(rng.random(count) < CENTRED_SHARE).tolist():
        if len(shown[cell].boxes):
            spot = shown[cell].pick_object(rng) * scale[cell]
            spot = np.where(mirrored[cell], span[cell] - spot, spot)
            offset[cell] = (high[cell] - low[cell]) * rng.uniform(0.15, 0.85, 2) - spot
    shift = low + offset.clip(np.minimum(slack, 0), np.maximum(slack, 0))
    return np.where(mirrored, -scale, scale), np.where(mirrored, shift + span, shift)


def _colours(count: int, rng: np.random.Generator) -> Floats:
    saturation, contrast, brightness = (rng.uniform(1 - most, 1 + most, (count, 1)) for most in (0.6, 0.25, 0.35))
    tint = rng.uniform(0.95, 1.05, (count, 3))
    return np.column_stack([saturation, 0.45 * (1 - contrast) * brightness, contrast * brightness * tint])


def _move_labels(shown: Sequence[TrainingView], scale: Floats, shift: Floats, low: Floats, high: Floats) -> Floats:
    cell = np.repeat(np.arange(len(shown)), [len(view.boxes) for view in shown])
    boxes = np.concatenate([view.boxes for view in shown])
    first, second = (corner * scale[cell] + shift[cell] for corner in (boxes[:, :2], boxes[:, 2:]))
    moved = np.hstack([np.minimum(first, second), np.maximum(first, second)])
    seen, kept = visible_parts(moved, low[cell], high[cell])
    class_ids = np.concatenate([view.class_ids for view in shown])
    return np.asarray(np.column_stack([cell // 4, class_ids, seen])[kept], np.float64)
