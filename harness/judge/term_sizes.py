"""How large the terms behind each value would be if the tensor were a sum. It reads the expected values alone.

A sum's values spread evenly around zero. Those that are too far below the others for that, or that fill a channel of
their own, come from smaller terms.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..core.tolerance import UnknownOpLimits
from .histogram import log_chance

_NEXT = 8
"""A gap shows in how far above a value the next few are."""
_MOST_CUTS = 6
_RUN = 16


@dataclass(frozen=True)
class TermSizes:
    sizes: Array
    is_in_the_lowest_part: Array
    """Whether no gap lies between an element and the smallest of its row."""
    typical: float
    """The size of the lowest part in a typical row."""


def _bounds(ends: Array, lowest: Array) -> tuple[Array, Array]:
    """For each place in the sorted rows, the first and the last of its part. Zeros have those of the lowest part."""
    places = np.arange(ends.shape[1])
    first = np.maximum.accumulate(np.where(np.roll(ends, 1, 1), places, 0), axis=1)
    last = np.minimum.accumulate(np.where(ends, places, places.size)[:, ::-1], axis=1)[:, ::-1]
    return np.maximum(first, lowest), last


def _is_below_a_gap(rows: Array, first: Array, last: Array, chance: float, least_gap: float) -> Array:
    """Where the next values of a part lie too far above those so far for an even spread."""
    places = np.arange(rows.shape[1])
    ranks = places - first + (rows > 0)
    upper_places = np.minimum(places + np.maximum(ranks // _NEXT, _NEXT), last)
    upper, following = np.take_along_axis(rows, upper_places, 1), rows[:, np.minimum(places + 1, places.size - 1)]
    is_far = (ranks > 0) & (upper / least_gap >= rows)
    shares = rows[is_far] / upper[is_far], 1 - following[is_far] / upper[is_far]
    is_below = np.zeros(rows.shape, bool)
    is_below[is_far] = log_chance(ranks[is_far], (upper_places - places - 1)[is_far], *shares) < np.log(chance)
    return is_below


def _parts(rows: Array, lowest: Array, chance: float, least_gap: float) -> tuple[Array, Array]:
    """Cuts each sorted row at its widest gap, again and again. A row with ever more gaps is then cut at them all."""
    ends = np.zeros(rows.shape, bool)
    ends[:, -1] = True
    for _ in range(_MOST_CUTS):
        first, last = _bounds(ends, lowest)
        is_below = _is_below_a_gap(rows, first, last, chance, least_gap)
        if not is_below.any():
            return first, last
        shares = np.divide(rows, np.roll(rows, -1, 1), out=np.full(rows.shape, np.inf), where=is_below)
        ends[np.arange(len(rows)), shares.argmin(axis=1)] |= is_below.any(axis=1)
    return _bounds(ends | is_below, lowest)


def of_rows(expected: Array, chance: float, limits: UnknownOpLimits) -> TermSizes:
    """Cuts each row's values at their gaps, as between logits and a mask, and gives each part its own spread.

    `chance` is how often an even spread may be cut at one element.
    """
    has_rows = expected.ndim > 1 and expected.shape[-1] >= limits.fewest_elements
    unsorted = magnitudes(expected).reshape(-1, expected.shape[-1] if has_rows else expected.size)
    order = np.argsort(unsorted, axis=1)
    rows, width = np.take_along_axis(unsorted, order, 1), unsorted.shape[1]
    lowest = np.minimum(np.count_nonzero(rows == 0, axis=1, keepdims=True), width - 1)  # zeros say nothing of the terms
    first, last = _parts(rows, lowest, chance, limits.least_gap)
    lengths = last - first + 1
    most = np.take_along_axis(rows, last, 1)
    with np.errstate(over="ignore"):
        sizes = np.minimum(limits.spread_per_quartile * np.take_along_axis(rows, first + lengths // 4, 1), most)
        # A quartile can be too small by chance, and a few values can all be. The other rows then say more.
        most_by_chance = most / limits.largest_in_spreads * (1 + np.square(limits.fewest_elements / lengths))
    typical = float(np.quantile(sizes[:, 0], 0.5, method="lower"))
    sizes = np.maximum(sizes, np.minimum(typical, most_by_chance))
    cancels = np.take_along_axis(rows, lowest, 1) <= limits.cancelling_share * sizes
    sizes = np.where((rows == 0) & ~cancels, 0.0, sizes)  # the zeros beside a mask are no sums

    def in_place(of_sorted: Array) -> Array:
        placed = np.empty_like(of_sorted)
        np.put_along_axis(placed, order, of_sorted, 1)
        return placed.reshape(expected.shape)

    return TermSizes(in_place(sizes), in_place(first == lowest), typical)


def _of_slices(values: Array, axes: tuple[int, ...], margin: float) -> Array:
    """The most that the terms of each slice over these axes can be."""
    lowest, highest = values.min(axes, keepdims=True), values.max(axes, keepdims=True)
    largest, half_range = np.maximum(highest, -lowest), highest / 2 - lowest / 2
    is_filled = largest > 0
    # Where rows repeat, a column that is near zero by chance is so in all of them. It then varies as the others do.
    usual_variation = float(np.median(half_range[is_filled] / largest[is_filled])) if is_filled.any() else 0.0
    if not usual_variation:
        return np.full(largest.shape, np.inf)
    with np.errstate(over="ignore"):
        most = margin * np.maximum(largest, half_range / usual_variation)
    return np.where(is_filled & (half_range == 0), np.inf, most)


def most_by_run(expected: Array, limits: UnknownOpLimits) -> Array:
    """A bound on each element's terms, from the few elements around it."""
    values = np.nan_to_num(expected.ravel(), posinf=0.0, neginf=0.0)
    runs = np.pad(values, (0, -values.size % _RUN), mode="reflect").reshape(-1, _RUN)
    return np.repeat(_of_slices(runs, (1,), limits.term_margin), _RUN)[: values.size].reshape(expected.shape)


def most_by_channel(expected: Array, limits: UnknownOpLimits) -> Array:
    """A bound on each element's terms, from all that share its index on some axis."""
    values = np.nan_to_num(expected, posinf=0.0, neginf=0.0)
    most = np.full(values.shape, np.inf)
    for axis, length in enumerate(values.shape):
        if length > 1 and values.size >= limits.shortest_channel * length:
            others = tuple(other for other in range(values.ndim) if other != axis)
            most = np.minimum(most, _of_slices(values, others, limits.term_margin))
    return most
