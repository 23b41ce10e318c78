"""Random palettes for thermal pictures, so that a model learns to read whichever one a camera is set to."""

import cv2
import numpy as np
from numpy.typing import NDArray

LEVELS = 256
WHITE_HOT_SHARE, BLACK_HOT_SHARE = 0.3, 0.2
REVERSED_SHARE = 0.15  # of false-colour palettes

Floats = NDArray[np.float64]


def random_palette(rng: np.random.Generator) -> Floats:
    """LEVELS x 3 colours from 0 to 1, coldest first."""
    grey = np.linspace([0, 0, 0], [1, 1, 1], LEVELS)
    kind = rng.random()
    if kind < WHITE_HOT_SHARE:
        return grey
    if kind < WHITE_HOT_SHARE + BLACK_HOT_SHARE:
        return grey[::-1]
    stops = (_glow, _hue_sweep, _hue_sweep, _any_colours)[rng.integers(4)](rng)
    places = np.cumsum(rng.uniform(0.5, 1.5, len(stops)))
    levels = np.linspace(places[0], places[-1], LEVELS)
    colours = np.column_stack([np.interp(levels, places, channel) for channel in stops.T])
    return colours[::-1] if rng.random() < REVERSED_SHARE else colours


def _glow(rng: np.random.Generator) -> Floats:
    """Dark to light through a few hues, like heated metal."""
    count = int(rng.integers(4, 8))
    lightness = np.linspace(rng.uniform(0, 0.25), rng.uniform(0.5, 1), count)
    return _from_hls(_hues(rng, count, rng.uniform(0, 300)), lightness, rng.uniform(0.2, 1.6))


def _hue_sweep(rng: np.random.Generator) -> Floats:
    """Around the colour wheel at about one lightness, like a rainbow."""
    count = int(rng.integers(6, 11))
    lightness = rng.uniform(0.4, 0.6, count)
    lightness[0] = rng.uniform(0, 0.55)
    lightness[-1] = rng.uniform(0.2, 1)
    return _from_hls(_hues(rng, count, rng.uniform(150, 360)), lightness, rng.uniform(0.6, 1.6))


def _any_colours(rng: np.random.Generator) -> Floats:
    return rng.uniform(-0.2, 1.2, (rng.integers(2, 6), 3)).clip(0, 1)


def _hues(rng: np.random.Generator, count: int, span: float) -> Floats:
    return np.asarray(rng.uniform(0, 360) + rng.choice([-1, 1]) * np.linspace(0, span, count))


def _from_hls(hues: Floats, lightness: Floats, saturation: float) -> Floats:
    stops = np.column_stack([hues % 360, lightness, np.full(len(hues), min(saturation, 1))]).astype(np.float32)
    return np.asarray(cv2.cvtColor(stops[None], cv2.COLOR_HLS2RGB)[0].clip(0, 1), np.float64)
