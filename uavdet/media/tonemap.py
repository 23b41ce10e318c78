"""Maps deep samples, such as temperatures, to the 8 bits that a model takes.

The scene's range is stretched linearly. Values far outside it (a fire, the sky, a lone warm person) do not set that
range. They and the ground around them get a compressed curve, so that they stand out and are not clipped away.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from uavdet.errors import ImageError

Values = NDArray[np.float32]
Mask = NDArray[np.bool_]

_REACH = 8  # an outlier lies this many interquartile ranges beyond the quartiles
_NOISE_REACH = 120  # and this many times the sensor's noise, so that even ground is not stretched into speckle
_HALO_PIXELS = 10  # the least distance from an outlier at which its glow is taken to have faded
_TAIL_SHARE = 0.25  # of the linear range's length, for a tail of a few pixels
_TAIL_BINS = 32
_EDGE_ROWS = 4  # where cameras put telemetry
_FILL_VALUES = (0, -999, -9999, -10000, -32767, -32768, 32767, 65535)  # no-data, as files use it without saying so
_LARGEST = 1e30  # the fill values of float files lie beyond
_SAMPLED_PIXELS = 20_000


def to_8_bits(samples: NDArray[Any], valid: Mask | None = None) -> NDArray[np.uint8]:
    """`samples` is H x W x 1 or 3. Pixels that are not `valid` (H x W), or not finite, become black."""
    with np.errstate(over="ignore"):
        values = np.array(samples, np.float32, order="C")
    known = (values < _LARGEST) & (values > -_LARGEST)
    if valid is not None:
        known &= valid[..., None]
    if not known.any():
        raise ImageError("the image holds no data: every pixel is no-data or not finite")
    _to_levels(values, known, is_16_bit=samples.dtype.kind == "u" and samples.dtype.itemsize == 2)
    values[~known] = 0
    return values.round(out=values).clip(0, 255, out=values).astype(np.uint8)


def _to_levels(values: Values, known: Mask, *, is_16_bit: bool) -> None:
    """Overwrites `values` with grey levels, not yet clipped."""
    sampled = _sample(values, known)
    first, middle, third = map(float, np.quantile(_without_fill(sampled), [0.25, 0.5, 0.75], method="nearest"))
    values[~known] = middle
    smooth = np.asarray(cv2.medianBlur(values, 3), np.float32).reshape(values.shape)  # without stuck pixels
    noise_reach = _NOISE_REACH * float(np.median(np.abs(sampled - _sample(smooth, known))))
    reach = max(_REACH * (third - first), noise_reach)
    floor, ceiling = first - reach, third + reach

    outside = (values < floor) | (values > ceiling)
    counted = known & ~_artefacts(values, outside) if reach else known
    outliers = counted & outside
    if reach:
        outliers[outliers] = (smooth[outliers] < floor) | (smooth[outliers] > ceiling)
    del smooth
    inside = counted & ~outside
    scene = _extremes(values, inside, middle)
    low, high = _extremes(values, inside | outliers, middle) if values.shape[2] == 3 else scene
    if is_16_bit and high - low > 2**15:  # a photo uses most of its range, and a thermal frame does not
        values /= 257
        return
    if not outliers.any():
        _stretch(values, *scene)
        return

    weights = _nearness(np.asarray(outliers.any(2)))
    near = weights > 0
    compressed = _compress(values[near], values[outliers], scene, reach, int(known.sum()))
    low, high = _extremes(values, inside & (weights < 1)[..., None], middle)
    _stretch(values, low, max(high, low + noise_reach))
    linear = values[near].clip(0, 255)
    values[near] = linear + weights[near, None] * (compressed - linear)


def _sample(values: Values, known: Mask) -> Values:
    step = max(1, int(np.sqrt(np.count_nonzero(known) / _SAMPLED_PIXELS)))
    sampled = values[::step, ::step][known[::step, ::step]]
    return sampled if sampled.size else values[known]


def _without_fill(sampled: Values) -> Values:
    rest = sampled[~np.isin(sampled, _FILL_VALUES)]
    return rest if rest.size > sampled.size / 20 and np.ptp(rest) else sampled


def _artefacts(values: Values, outside: Mask) -> Mask:
    """Fill values and rows of telemetry, which say nothing of the scene."""
    found = outside.copy()
    found[outside] = np.isin(values[outside], _FILL_VALUES)
    if len(values) > 8 * _EDGE_ROWS:
        for row in range(-_EDGE_ROWS, _EDGE_ROWS):
            found[row] |= outside[row].any()
    return found


def _extremes(values: Values, where: Mask, middle: float) -> tuple[float, float]:
    chosen = values if where.all() else values[where]
    return float(chosen.min(initial=middle)), float(chosen.max(initial=middle))


def _stretch(values: Values, low: float, high: float) -> None:
    values -= low
    values *= 255 / (high - low or 1)


def _nearness(outliers: Mask) -> Values:
    """1 on the outliers and their halo, falling to 0 at twice that distance."""
    radius = _HALO_PIXELS + min(np.sqrt(np.count_nonzero(outliers)) / 4, min(outliers.shape) / 16)
    distances = cv2.distanceTransform((~outliers).view(np.uint8), cv2.DIST_L2, 3)
    return np.asarray((2 - distances / np.float32(radius)).clip(0, 1))


def _compress(values: Values, outliers: Values, scene: tuple[float, float], reach: float, pixels: int) -> Values:
    """Levels on a curve that is linear over the scene's range, and compresses the outliers on each side of it."""
    low, high = scene
    length = max(high - low, reach) or float(np.abs(outliers - low).min())
    spare = length - (high - low)
    cold, cold_levels = _tail(low - outliers[outliers < low], length, spare, pixels)
    hot, hot_levels = _tail(outliers[outliers > high] - high, length, spare, pixels)
    knots = np.concatenate([low - cold[::-1], high + hot])
    levels = np.concatenate([low - cold_levels[::-1], high + hot_levels]) - (low - cold_levels[-1])
    return np.asarray(np.interp(values, knots, levels * 255 / levels[-1]), np.float32)


def _tail(distances: Values, length: float, spare: float, pixels: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Distances from the scene's range, and what they are compressed to: logarithmic, with the gaps closed."""
    if not distances.size:
        return np.zeros(1), np.zeros(1)
    farthest = float(distances.max())
    edges = length * np.expm1(np.linspace(0, np.log1p(farthest / length), _TAIL_BINS + 1))
    edges[-1] = farthest
    weights = np.log1p(np.histogram(distances, edges)[0] + 0.1)
    share = spare + length * (_TAIL_SHARE + 4 * distances.size / pixels)  # more where it covers much of the picture
    return edges, np.append(0, weights.cumsum()) * min(farthest, share) / weights.sum()
