"""Finds a run or a channel of small values that are all grossly wrong, though each is within its allowance."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..core.pieces import coordinates
from ..core.tensor import Array
from ..core.tolerance import UnknownOpLimits
from ..core.verdicts import Symptom
from .elements import Errors
from .outputs import Defect

_LOST = "are small, and hardly any has a right digit"


def lost_region(
    errors: Errors, places: Array, shape: Sequence[int], atol: float, limits: UnknownOpLimits
) -> Defect | None:
    """`errors` are those at these flat indices, which are in order, of a tensor of this shape.

    A sum loses only scattered values, and the tail of a function such as GELU only values of one sign.
    """
    sizes = np.abs(errors.exact).ravel()
    is_lost = (errors.error.ravel() > limits.gross_error * sizes + atol) & (sizes > atol)
    places, values = places[is_lost], errors.exact.ravel()[is_lost]
    most = 1 - limits.gross_error
    count, is_positive = max(math.ceil(most * limits.shortest_run), 1), values > 0
    if places.size < count:
        return None
    firsts, lasts = places[: places.size - count + 1], places[count - 1 :]
    positives = np.convolve(is_positive, np.ones(count, int), "valid")
    if (runs := firsts[(lasts - firsts < limits.shortest_run) & (positives > 0) & (positives < count)]).size:
        return Defect(Symptom.VALUE, f"the values from flat index {runs[0]} on {_LOST}")
    for axis, indices in enumerate(coordinates(places, shape)):
        size = math.prod(shape) // shape[axis]
        lost, above_zero = np.bincount(indices), np.bincount(indices, is_positive)
        channels = np.flatnonzero((lost >= most * size) & (above_zero > 0) & (above_zero < lost))
        if size >= limits.shortest_run and channels.size:
            return Defect(Symptom.VALUE, f"the values at index {channels[0]} of axis {axis} {_LOST}")
    return None
