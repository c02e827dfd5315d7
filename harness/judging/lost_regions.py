"""Finds a run or a channel of small values that are all grossly wrong, though each is within its allowance."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.tensor import Array
from ..core.tolerance import UnknownOpLimits
from ..core.verdicts import Symptom
from .elements import Errors
from .outputs import Defect

_FEWEST = 8


def _regions(signs: Array) -> Iterator[tuple[str, Array]]:
    """Each kind of region in words, with a row of signs for each region of that kind."""
    yield f"the {_FEWEST} values from flat index {{}}", sliding_window_view(signs.ravel(), _FEWEST)
    for axis, length in enumerate(signs.shape):
        if signs.size >= _FEWEST * length:
            yield f"the values at index {{}} of axis {axis}", np.moveaxis(signs, axis, 0).reshape(length, -1)


def lost_region(errors: Errors, atol: float, limits: UnknownOpLimits) -> Defect | None:
    """A sum loses only scattered values, and the tail of a function such as GELU only values of one sign."""
    sizes = np.abs(errors.exact)
    is_lost = (errors.error > limits.gross_error * sizes + atol) & (sizes > atol)
    if np.count_nonzero(is_lost) < (1 - limits.gross_error) * _FEWEST or is_lost.size < _FEWEST:
        return None
    signs = np.where(is_lost, np.sign(errors.exact), 0).astype(np.int8)
    for words, regions in _regions(signs):
        is_mostly_lost = np.count_nonzero(regions, axis=1) >= (1 - limits.gross_error) * regions.shape[1]
        found = np.flatnonzero(is_mostly_lost & (regions.min(axis=1) < 0) & (regions.max(axis=1) > 0))
        if found.size:
            return Defect(Symptom.VALUE, f"{words.format(found[0])} are small, and hardly any has a right digit")
    return None
