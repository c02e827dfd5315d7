"""The sizes, errors and pieces of arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .tensor import Array

MASKED_BELOW = -1e4
"""A value this low is taken for one by which a mask hides a score."""
DROWNS_A_SCORE = -1e30
"""A score that is added to a mask below this leaves no trace in any dtype, and so no rounding error."""
HUGE = 1e9
"""The share of its allowance that an error counts for if no allowance could hold it."""
Piece = tuple[int, tuple[Any, ...]]
"""A flat index, and the subscript of the elements that follow from there."""


def magnitudes(amounts: Any) -> Array:
    """The absolute values. One that is not finite, such as inf * 0 in a masked row, is 0: it must excuse nothing."""
    array = np.asarray(np.abs(np.asarray(amounts, np.float64)))
    return array if array.max(initial=0.0) < np.inf else np.where(np.isfinite(array), array, 0.0)


def spread_over(values: Any, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to`, which is slow where there is nothing to do."""
    array = np.asarray(values)
    if array.ndim:
        return array if array.shape == shape else np.broadcast_to(array, shape)
    view: Array = np.ndarray(shape, array.dtype, array, 0, (0,) * len(shape))
    view.flags.writeable = False
    return view


def rms(values: Any) -> float:
    """The root mean square, in which a value that is not finite counts as 0."""
    finite = magnitudes(values)
    top = float(finite.max(initial=0.0))
    return top * float(np.sqrt(np.mean(np.square(finite / top)))) if top else 0.0


def relative_error(got: Array, exact: Array) -> float:
    """The error's root mean square over that of the exact value; at least 1 if a shape or a finite value is lost."""
    if got.shape != exact.shape:
        return 1.0
    if got.dtype.kind in "OU":
        return 0.0
    with np.errstate(all="ignore"):
        got, exact = got.astype(np.float64), exact.astype(np.float64)
        loses_a_value = bool((np.isfinite(exact) & ~np.isfinite(got)).any())
        return max(min(rms(got - exact) / (rms(exact) or 1.0), 1e30), float(loses_a_value))


def pieces(shape: Sequence[int], most: int) -> Iterator[Piece]:
    """Pieces of at most `most` elements, in row-major order. Each is a view, whatever the strides."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    inner = math.prod(shape[axis + 1 :])
    step = most // inner
    for count, outer in enumerate(np.ndindex(*shape[:axis])):
        for start in range(0, shape[axis], step):
            flat_index = (count * shape[axis] + start) * inner
            yield flat_index, (*outer, slice(start, start + step))


def coordinates(flat: Array, shape: Sequence[int]) -> tuple[Array, ...]:
    """`np.unravel_index`, which in numpy 2.4 is wrong for a long array of indices whose last axis is 1."""
    return tuple(index.reshape(flat.shape) for index in np.unravel_index(flat.ravel(), shape))
