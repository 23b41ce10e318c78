"""Finds and solves the few possible pairs among many points, in about linear time."""

from typing import Any

import lap
import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]


def nearby(centres: Floats, radii: Floats, points: Floats) -> tuple[Rows, Rows]:
    """Rows of N x 2 `centres` and M x 2 `points`, for each point within a centre's radius along both axes."""
    order = np.argsort(points[:, 0])
    xs, ys = points[order].T
    first = xs.searchsorted(centres[:, 0] - radii)
    counts = xs.searchsorted(centres[:, 0] + radii, "right") - first
    rows = np.repeat(np.arange(len(centres)), counts)
    places = np.arange(len(rows)) + np.repeat(first - (counts.cumsum() - counts), counts)
    near = np.abs(ys[places] - np.repeat(centres[:, 1], counts)) <= np.repeat(radii, counts)
    return rows[near], order[places[near]]


def assign(rows: Rows, columns: Rows, gains: Floats) -> tuple[Rows, Rows]:
    """The pairs with the greatest total gain that use no row or column twice. Gains are above 0."""
    alone = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    if alone.all():
        return rows, columns
    contested_rows, local_rows = np.unique(rows[~alone], return_inverse=True)
    contested_columns, local_columns = np.unique(columns[~alone], return_inverse=True)
    partners = _solve(local_rows, local_columns, gains[~alone], len(contested_rows), len(contested_columns))
    paired = partners < len(contested_columns)
    all_rows = np.append(rows[alone], contested_rows[paired])
    return all_rows, np.append(columns[alone], contested_columns[partners[paired]])


def _solve(rows: Rows, columns: Rows, gains: Floats, height: int, width: int) -> Rows:
    """Each row's column, or `width` and above for none.

    The solver needs a square problem with a full matching. So each row and column has a spare partner of its own, and
    the spares of a possible pair can take each other.
    """
    own_rows, own_columns = np.arange(height), np.arange(width)
    all_rows = np.concatenate([rows, own_rows, height + own_columns, height + columns])
    all_columns = np.concatenate([columns, width + own_rows, own_columns, width + rows])
    costs = np.full(len(all_rows), gains.max(), np.float64)
    costs[: len(gains)] -= gains
    order = np.lexsort((all_columns, all_rows))
    starts = all_rows[order].searchsorted(np.arange(height + width + 1))
    partners, _ = lap.lapmod(height + width, costs[order], starts, all_columns[order], return_cost=False)
    return np.asarray(partners[:height], np.intp)
