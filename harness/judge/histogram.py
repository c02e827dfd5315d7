"""How many of a tensor's values have each size, and the scale that this suggests where the op is not known."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import dtypes
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..core.tolerance import UnknownOpLimits

BINADES = 2048
"""Values are counted by the exponent of their float64. Zero is in the first binade, and infinity in the last."""
_STARTS = np.ldexp(1.0, np.minimum(np.arange(BINADES), BINADES - 2) - 1023)
"""The least magnitude in each binade."""
_CLUSTER = 4
"""Most values of one size lie within this many binades."""
_VALLEYS = np.array([[4], [8], [16], [32]])
"""The widths, in binades, of the stretches above a cluster in which its end may show."""


def binades_of(values: Any) -> Array:
    return np.asarray(np.asarray(values, np.float64).view(np.int64) >> 52 & BINADES - 1)


def counts_of(values: Array) -> Array:
    return np.bincount(binades_of(values).ravel(), minlength=BINADES)


def log_chance(count: Array, others: Array, share: Array, others_share: Array) -> Array:
    """About the logarithm of the chance that so many values fall into each of two ranges, and none between them."""
    total = count + others
    with np.errstate(divide="ignore", invalid="ignore"):
        own_part = np.where(count > 0, count * np.log(share * total / count), 0.0)
        others_part = np.where(others > 0, others * np.log(others_share * total / others), 0.0)
    return np.asarray(own_part + others_part)


def groups_in(counts: Array, limits: UnknownOpLimits) -> list[slice]:
    """The binades of each group of finite values other than 0, smallest first.

    A group ends where values become much rarer, or below many values of one size. The thin tail of a function such as
    GELU only gets denser upward, so it stays in the group above it.
    """
    taken = 1 + np.flatnonzero(counts[1:-1])
    if not taken.size:
        return []
    up_to = np.cumsum(np.concatenate([[0], counts[1:-1]]))
    below = up_to[taken] - up_to[np.maximum(taken - _CLUSTER, 0)]
    above = up_to[np.minimum(taken + _VALLEYS, BINADES - 2)] - up_to[taken]
    share = _CLUSTER / (_CLUSTER + _VALLEYS)
    is_steep = limits.least_fall * above / _VALLEYS < below / _CLUSTER
    falls = (is_steep & (log_chance(below, above, share, 1 - share) < np.log(limits.chance))).any(axis=0)
    is_before_a_gap = np.diff(taken) > _CLUSTER
    is_a_cliff = 0.5 ** counts[taken[1:]] < limits.chance  # a tail would have about half as many in the binade below
    is_the_top = (falls[:-1] & (~falls[1:] | is_before_a_gap)) | (is_before_a_gap & is_a_cliff)
    starts = [int(taken[0]), *taken[1:][is_the_top].tolist()]
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], BINADES - 1])]


def quantile_in(counts: Array, binades: slice, share: float) -> float:
    """The magnitude below which this share of the values in these binades lies, to within a binade."""
    up_to = np.cumsum(counts[binades])
    if not up_to.size or not up_to[-1]:
        return 0.0
    rank = share * up_to[-1]
    place = int(np.searchsorted(up_to, rank))
    binade = binades.start + place
    beyond = (up_to[place] - rank) / max(counts[binade], 1)
    return float(_STARTS[binade] * (2 - beyond)) if binade else 0.0


def least_scales(counts: Array, dtype: str, limits: UnknownOpLimits) -> Array:
    """For each binade, the size of the terms that a value in it is taken to have come from, unless it is larger itself.

    That is the tensor's typical value. Masks and outliers have no part in it, and a group of smaller values has its
    own. Many ops add a small result to 1, as log-softmax does, so such a group keeps a scale of 1 as far as that
    leaves its allowance a small share of its size.
    """
    ordinary = slice(0, int(binades_of(limits.largest_ordinary)))
    typical = quantile_in(counts, ordinary, limits.quantile)
    middle = int(binades_of(typical))
    near_it = counts[max(middle - _CLUSTER, 1) : min(middle + 2, ordinary.stop)].sum()
    sizes = _STARTS.copy()
    if near_it >= limits.bulk * counts[1 : ordinary.stop].sum():  # or the values have every size, and none is typical
        for number, group in enumerate(groups_in(counts, limits)):
            sizes[group.start if number else 0 : group.stop] = quantile_in(counts, group, limits.quantile)
    sums_in = "float64" if dtype == "float64" else "float32"
    near_one = np.minimum(np.minimum(sizes, 1.0) * limits.small_share / dtypes.limits(sums_in).eps, 1.0)
    return np.asarray(np.minimum(np.maximum(sizes, near_one), min(typical, limits.largest_scale)))


def guessed_scale(expected: Array, least_by_binade: Array) -> Array:
    return np.asarray(np.maximum(magnitudes(expected), least_by_binade[binades_of(expected)]))
