"""Reads from a tensor's own errors whether it is a sum, or is wrong throughout or in a region, where no op is known.

A sum's error follows its terms, so it is as large in the elements that came out small as in the others. That error is
the noise floor. An error that follows each value, as a wrong factor's does, has none. The expected values alone say
how much a sum could be off by, and the floor only decides how much of that is granted.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core import dtypes
from ..core.numerics import coordinates, magnitudes
from ..core.tensor import Array
from ..core.tolerance import UnknownOpLimits
from ..core.verdicts import Symptom
from . import histogram, term_sizes
from .elements import Errors
from .outputs import Defect

_LOST = "are small, and hardly any has a right digit"


def _follows_the_values(got: Array, exact: Array, sizes_of_errors: Array, limits: UnknownOpLimits) -> bool:
    """Whether values that are alike have errors that are alike, as under a wrong formula. Noise has no such order."""
    by_value = np.argsort(exact)
    got, exact = got[by_value], exact[by_value]
    is_new = np.append(True, (np.diff(got) != 0) | (np.diff(exact) != 0))  # equal inputs give equal noise
    signed = (np.sign(got - exact) * sizes_of_errors[by_value])[is_new]
    products = signed[1:] * signed[:-1]
    beyond_chance = products.sum() - limits.correlation_errors * np.sqrt(np.square(products).sum())
    return bool(beyond_chance > limits.most_correlation * np.square(signed).sum())


def _most_share(dtype: str, limits: UnknownOpLimits) -> float:
    """The most that a sum may be off by, as a share of the size of its terms."""
    return (limits.half_sum_ulps if dtype in dtypes.HALVES else limits.sum_ulps) * dtypes.limits(dtype).eps


def _hidden_share(dtype: str, limits: UnknownOpLimits) -> float:
    """The most noise that a half type's rounding can hide: that of the float32 sums behind it. 0 for other types."""
    return _most_share("float32", limits) if dtype in dtypes.HALVES else 0.0


def _floor(errors: Errors, sizes: Array, among: Array, limits: UnknownOpLimits) -> float:
    """The noise in these elements, as a share of the size of their terms."""
    is_finite = np.isfinite(errors.got) & np.isfinite(errors.error)
    is_small = among & is_finite & (errors.exact != 0) & (np.abs(errors.exact) <= sizes)
    got, exact, sizes = errors.got[is_small], errors.exact[is_small], sizes[is_small]
    beyond_rounding = np.maximum(errors.error[is_small] - dtypes.ulp(exact, errors.dtype) / 2, 0.0)
    shares = np.minimum(beyond_rounding, sizes) / sizes
    telling = shares[np.abs(exact) > limits.least_in_floor * sizes]
    if not telling.size or _follows_the_values(got, exact, shares, limits):
        return 0.0
    return float(np.quantile(telling, 1 - limits.noisier_share))


def _hidden_floor(errors: Errors, sizes: Array, among: Array, limits: UnknownOpLimits) -> float:
    """The most noise that a half type can hide in these elements, as a share of the size of their terms.

    Noise of a tenth of an ulp tips one rounding in ten, so the number of tipped roundings measures it.
    """
    own_sizes = np.abs(errors.exact)
    is_telling = among & (own_sizes > limits.tipping_from * sizes) & (own_sizes < limits.tipping_up_to * sizes)
    exact, error, sizes = errors.exact[is_telling], errors.error[is_telling], sizes[is_telling]
    if not exact.size:
        return np.inf
    _, distinct = np.unique(exact / sizes, return_index=True)  # equal rows give equal noise
    ulps = dtypes.ulp(exact[distinct], errors.dtype)
    tipped = np.count_nonzero(error[distinct] > ulps / 2)
    return float((tipped + 1) / np.sum(sizes[distinct] / ulps))


def slack_for_sums(errors: Errors, limits: UnknownOpLimits, elements: int) -> Array | float:
    """What each element may be off by besides its own rounding. `elements` counts those of the whole tensor."""
    if errors.got.size < limits.fewest_elements or errors.dtype not in dtypes.ALL_FLOATS:
        return 0.0
    terms = term_sizes.of_rows(errors.exact, limits.chance / elements, limits)
    is_lowest = terms.is_in_the_lowest_part
    parts = (is_lowest, ~is_lowest)  # a mask has no noise
    floor = max(_floor(errors, terms.sizes, among, limits) for among in parts)
    most_share = _most_share(errors.dtype, limits)
    with np.errstate(over="ignore"):
        # A filter on a flat stretch gives small values of large terms. They get a typical row's, within a small share.
        most_growth = limits.small_share / most_share if most_share else 1.0
        sizes = np.maximum(terms.sizes, np.minimum(terms.typical, terms.sizes * most_growth))
        bounded = np.minimum(sizes, term_sizes.most_by_channel(errors.exact, limits))
        slack = np.minimum(limits.floors * floor * sizes, most_share * bounded)
    if most_hidden := _hidden_share(errors.dtype, limits):
        hidden = min(limits.floors * _hidden_floor(errors, terms.sizes, is_lowest, limits), most_hidden) * bounded
        ordinary = terms.sizes[terms.sizes < limits.largest_ordinary]
        unseen = limits.unseen_noise * min(float(np.quantile(ordinary, limits.quantile)), 1.0) if ordinary.size else 0.0
        slack += np.maximum(hidden, np.minimum(limits.small_share * bounded, unseen))
    # A run of values can be small where a smooth sum crosses zero, so only gross errors are ruled out there.
    return np.asarray(np.minimum(slack, limits.run_share * term_sizes.most_by_run(errors.exact, limits)))


def most_slack_for_sums(errors: Errors, limits: UnknownOpLimits) -> float:
    """A quick upper bound on `slack_for_sums`."""
    share = _most_share(errors.dtype, limits) + _hidden_share(errors.dtype, limits)
    return share * float(magnitudes(errors.exact).max())


def _without_repeated_rows(errors: Errors) -> Errors:
    length = errors.shape[-1] if errors.shape else 1
    got, exact = errors.got.reshape(-1, length), errors.exact.reshape(-1, length)
    distinct = list({row.tobytes(): place for place, row in enumerate(np.hstack([got, exact]))}.values())
    return replace(errors, got=got[distinct], exact=exact[distinct])


def _common_factor(errors: Errors, limits: UnknownOpLimits) -> Defect | None:
    """Whether a group of values of one size is off by one factor, however many others are right."""
    binades = histogram.binades_of(errors.exact)
    for group in histogram.groups_in(histogram.counts_of(errors.exact), limits)[:-1]:
        inside = (binades >= group.start) & (binades < group.stop) & np.isfinite(errors.got)
        exact = errors.exact[inside]
        if exact.size and np.median(np.abs(exact)) > dtypes.limits(errors.dtype).smallest_normal:
            in_ulps = (errors.got[inside] - exact) / exact / dtypes.limits(errors.dtype).eps
            low, middle, high = np.quantile(in_ulps, (0.25, 0.5, 0.75))
            if abs(middle) > max(limits.typical_ulps, limits.larger_noise * (high - low)):
                values = f"the values of about {np.median(np.abs(exact)):.1g}"
                return Defect(Symptom.VALUE, f"{values} are all about {abs(middle):.2g} ulps off, which is no rounding")
    return None


def error_throughout(errors: Errors, limits: UnknownOpLimits) -> Defect | None:
    """Whether most values are several ulps off, by more than a noise floor explains. Each alone might be rounding."""
    if errors.dtype not in dtypes.ALL_FLOATS:
        return None
    is_telling = np.isfinite(errors.exact) & np.isfinite(errors.got) & (errors.exact != 0)
    exact, signed = errors.exact[is_telling], errors.got[is_telling] - errors.exact[is_telling]
    if not exact.size:
        return None
    by_size = np.argsort(np.abs(exact))
    smallest, larger = by_size[: int(limits.smallest_share * exact.size)], by_size[exact.size // 2 :]
    floor = float(np.median(np.abs(signed[smallest]))) if smallest.size else 0.0
    ulp = dtypes.ulp(exact[larger], errors.dtype)
    in_ulps = signed[larger] / ulp
    if exact.size < limits.fewest_elements and np.ptp(np.abs(in_ulps)) > limits.typical_ulps:
        return None  # so few errors of such different sizes are noise
    above_the_floor = np.maximum(np.abs(in_ulps) - limits.larger_noise * floor / ulp, 0.0)
    # Values that all have about one size have no small ones to show a floor; only an error to one side tells there.
    upward, outward = in_ulps, in_ulps * np.sign(exact[larger])
    if max(abs(float(np.median(one))) for one in (above_the_floor, upward, outward)) <= limits.typical_ulps:
        if _common_factor(errors, limits) is None:
            return None
        return _common_factor(_without_repeated_rows(errors), limits)  # copies of one cancelled sum are no group
    typical = float(np.median(np.abs(in_ulps)))
    return Defect(Symptom.VALUE, f"most values are about {typical:.2g} ulps off, which is no rounding of one op")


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
