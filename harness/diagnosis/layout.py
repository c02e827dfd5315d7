"""Right values in the wrong places: padded, cut, transposed, reversed or shuffled."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from ..core.tensor import Array
from ..core.verdicts import Pattern
from .patterns import Clue

Matches = Callable[[Array, tuple[slice, ...]], bool]
"""Whether values are the exact ones in that window, within the tolerance."""
_MOST_WINDOWS = 200
_MOST_OFFSET = 8
_MOST_AXES = 5
_LEAST_GAIN = 30


def _windows(small: tuple[int, ...], large: tuple[int, ...]) -> list[tuple[slice, ...]]:
    """The first few places at which the small shape fits into the large one."""
    offsets = [range(min(outer - inner, _MOST_OFFSET) + 1) for inner, outer in zip(small, large)]
    corners = itertools.islice(itertools.product(*offsets), _MOST_WINDOWS)
    return [tuple(slice(start, start + length) for start, length in zip(corner, small)) for corner in corners]


def _written(window: tuple[slice, ...], shape: tuple[int, ...]) -> str:
    parts = [
        ":" if part.stop - part.start == length else f"{part.start}:{part.stop}" for part, length in zip(window, shape)
    ]
    return f"[{', '.join(parts)}]"


def resized(got: Array, exact: Array, matches: Matches) -> str | None:
    if got.ndim != exact.ndim or got.shape == exact.shape or not got.size or not exact.size:
        return None
    if all(m <= n for m, n in zip(got.shape, exact.shape)):
        for window in _windows(got.shape, exact.shape):
            if matches(got, window):
                both_ends = any(part.start for part in window)
                kind = "cut at its borders, as if padding were missing" if both_ends else "truncated"
                return f"the output is {kind}: it is the part {_written(window, exact.shape)} of the right one"
    if all(m >= n for m, n in zip(got.shape, exact.shape)):
        for window in _windows(exact.shape, got.shape):
            if matches(got[window], ()):
                return f"the output is padded: its part {_written(window, got.shape)} is the right one"
    return None


def _misplaced(how: str, text: str) -> Clue:
    return Clue(text, f"{Pattern.MISPLACED}:{how}")


def reordered(got: Array, exact: Array, matches: Matches) -> Clue | None:
    if got.size != exact.size or got.size < 2:
        return None
    if got.shape != exact.shape and matches(got.reshape(exact.shape), ()):
        return _misplaced("reshaped", "the values are right and in order; only the shape differs")
    axes = tuple(range(exact.ndim))
    for order in itertools.permutations(axes) if exact.ndim <= _MOST_AXES else ():
        shape = tuple(exact.shape[axis] for axis in order)
        if order != axes and matches(got.reshape(shape).transpose(np.argsort(order)), ()):
            return _misplaced(
                "transposed", f"the layout is transposed: the values are right, with the axes in the order {order}"
            )
    if got.shape != exact.shape:
        return None
    for axis in axes:
        if matches(np.flip(got, axis), ()):
            return _misplaced("reversed", f"the values are right, but reversed along axis {axis}")
        for shift in (1, -1) if got.shape[axis] > 2 else ():
            if matches(np.roll(got, -shift, axis), ()):
                return _misplaced("shifted", f"the values are right, but moved by {shift} along axis {axis}")
    # With few distinct values, such as a one-hot row, another answer is a permutation by chance.
    if len(np.unique(exact)) >= max(8, exact.size // 2):
        flat = np.empty_like(got).ravel()
        flat[np.argsort(exact, axis=None)] = np.sort(got, axis=None)
        sorted_back = flat.reshape(got.shape)
        # Sorting also takes much of the noise out of values that lie close together, but not this much.
        before, after = (np.nansum(np.abs(values.astype("float64") - exact)) for values in (got, sorted_back))
        if after <= before / _LEAST_GAIN and matches(sorted_back, ()):
            return _misplaced("permuted", "the values are right, but permuted")
    return None
