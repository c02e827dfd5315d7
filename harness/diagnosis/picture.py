"""A small summary of one output's errors, for drawing."""

from __future__ import annotations

import numpy as np

from ..core.result import Picture
from ..core.tensor import Array
from .patterns import Mismatch

_POINTS = 70
_ROWS, _COLUMNS = 16, 64


def _spread(indices: Array, by: Array) -> Array:
    ordered = indices[np.argsort(by[indices])]
    return ordered[np.unique(np.linspace(0, len(ordered) - 1, _POINTS).astype(int))] if len(ordered) else ordered


def _shares(bad: Array) -> tuple[str, ...]:
    """The last axis across and the others down. Each cell is 0 if it is clean, or else 1 to 9 by its wrong share."""
    grid = bad.reshape(-1, bad.shape[-1] if bad.ndim else 1).astype(float)
    for axis, most in enumerate((_ROWS, _COLUMNS)):
        edges = np.unique(np.linspace(0, grid.shape[axis], most + 1).astype(int))
        grid = np.add.reduceat(grid, edges[:-1], axis) / np.expand_dims(np.diff(edges), 1 - axis)
    return tuple("".join(map(str, row)) for row in np.ceil(grid * 9).astype(int))


def picture_of(mismatch: Mismatch) -> Picture:
    errors = mismatch.errors
    across = (errors.exact if mismatch.input is None else mismatch.input).astype("float64").ravel()
    error, allowed, bad = errors.error.ravel(), mismatch.allowed.ravel(), mismatch.bad.ravel()
    worst = errors.used(mismatch.tolerance).argmax()
    shown = np.unique([worst, *_spread(np.flatnonzero(bad), across), *_spread(np.flatnonzero(~bad), across)])

    def short(value: float) -> float | None:
        return float(f"{min(value, 1e308):.4g}") if np.isfinite(value) and value > -1e308 else None

    points = tuple((short(across[i]), short(error[i]), short(allowed[i]) or 0.0, bool(bad[i])) for i in shown)
    return Picture(
        "exact value" if mismatch.input is None else "input", points, errors.got.shape, _shares(mismatch.bad)
    )
