"""Reads from a tensor's own errors whether it is a sum, where no op is known to say so.

A sum's error follows its terms, so it is as large in the elements that came out small as in the others. That error is
the noise floor. An error that follows each value, as a wrong factor's does, has none.
"""

from __future__ import annotations

import numpy as np

from ..core import dtypes
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..core.tolerance import UnknownOpLimits
from ..core.verdicts import Symptom
from .elements import Errors
from .outputs import Defect

_FEWEST_ELEMENTS = 16
_SHORTEST_ROW = 16
_QUARTILES_PER_SPREAD = 3
"""The standard deviation of normal values, over the lower quartile of their magnitudes."""
_NOISIER_SHARE = 0.1
_SMALLEST_SHARE = 0.1
_STANDARD_ERRORS = 3
_MOST_CORRELATION = 0.1
_FLOORS_OF_NOISE = 1.5
"""The noise in a sum's larger values is up to so many times that in its smallest."""


def _sizes_of_rows(expected: Array) -> Array:
    """The spread of each row's values, from their lower quartile, so that a few large ones do not count."""
    has_rows = expected.ndim > 1 and expected.shape[-1] >= _SHORTEST_ROW
    rows = np.sort(magnitudes(expected).reshape(-1, expected.shape[-1] if has_rows else expected.size))
    zeros = np.count_nonzero(rows == 0, axis=1, keepdims=True)  # a relu's say nothing of the terms
    places = np.minimum(zeros + (rows.shape[1] - zeros) // 4, rows.shape[1] - 1)
    quartiles = np.take_along_axis(rows, places, 1)
    # The quartile of a short row can be far too small by chance.
    sizes = _QUARTILES_PER_SPREAD * np.maximum(quartiles, np.minimum(np.median(quartiles), rows[:, -1:]))
    return np.asarray(np.broadcast_to(sizes, rows.shape).reshape(expected.shape))


def _follows_the_values(got: Array, exact: Array, sizes_of_errors: Array) -> bool:
    """Whether values that are alike have errors that are alike, as under a wrong formula. Noise has no such order."""
    by_value = np.argsort(exact, kind="stable")
    got, exact = got[by_value], exact[by_value]
    is_new = np.append(True, (np.diff(got) != 0) | (np.diff(exact) != 0))  # equal inputs give equal noise
    signed = (np.sign(got - exact) * sizes_of_errors[by_value])[is_new]
    products = signed[1:] * signed[:-1]
    beyond_chance = products.sum() - _STANDARD_ERRORS * np.sqrt(np.square(products).sum())
    return bool(beyond_chance > _MOST_CORRELATION * np.square(signed).sum())


def slack_for_sums(errors: Errors, limits: UnknownOpLimits) -> Array | float:
    """What each element may be off by besides its own rounding, given the noise floor that the tensor shows."""
    if errors.got.size < _FEWEST_ELEMENTS or errors.dtype not in dtypes.ALL_FLOATS:
        return 0.0
    sizes, eps = _sizes_of_rows(errors.exact), dtypes.limits(errors.dtype).eps
    is_small = (errors.exact != 0) & (np.abs(errors.exact) <= sizes) & np.isfinite(errors.error)
    if not is_small.any():
        return 0.0
    got, exact = errors.got[is_small], errors.exact[is_small]
    beyond_rounding = np.maximum(errors.error[is_small] - dtypes.ulp(exact, errors.dtype) / 2, 0.0) / sizes[is_small]
    is_noise = not _follows_the_values(got, exact, beyond_rounding)
    floor = float(np.quantile(beyond_rounding, 1 - _NOISIER_SHARE)) if is_noise else 0.0
    if errors.dtype not in dtypes.HALVES:
        return sizes * min(limits.floors * floor, limits.sum_ulps * eps)
    # A half type's rounding hides the floor of its float32 sums.
    in_float32 = limits.sum_ulps * dtypes.limits("float32").eps
    return sizes * (min(limits.floors * floor, limits.half_sum_ulps * eps) + in_float32)


def most_slack_for_sums(errors: Errors, limits: UnknownOpLimits) -> float:
    """A bound on `slack_for_sums`, which needs no sorting."""
    eps = dtypes.limits(errors.dtype).eps
    share = limits.sum_ulps * eps
    if errors.dtype in dtypes.HALVES:
        share = limits.half_sum_ulps * eps + limits.sum_ulps * dtypes.limits("float32").eps
    return _QUARTILES_PER_SPREAD * float(magnitudes(errors.exact).max()) * share


def error_throughout(errors: Errors, limits: UnknownOpLimits) -> Defect | None:
    """Whether most values are several ulps off, by more than a noise floor explains. Each alone might be rounding."""
    if errors.dtype not in dtypes.ALL_FLOATS:
        return None
    is_telling = np.isfinite(errors.exact) & np.isfinite(errors.got) & (errors.exact != 0)
    exact, signed = errors.exact[is_telling], errors.got[is_telling] - errors.exact[is_telling]
    if not exact.size:
        return None
    by_size = np.argsort(np.abs(exact))
    smallest, larger = by_size[: int(_SMALLEST_SHARE * exact.size)], by_size[exact.size // 2 :]
    floor = float(np.median(np.abs(signed[smallest]))) if smallest.size else 0.0
    ulp = dtypes.ulp(exact[larger], errors.dtype)
    in_ulps = signed[larger] / ulp
    if exact.size < _FEWEST_ELEMENTS and np.ptp(np.abs(in_ulps)) > limits.typical_ulps:
        return None  # so few errors of such different sizes are noise
    above_the_floor = np.maximum(np.abs(in_ulps) - _FLOORS_OF_NOISE * floor / ulp, 0.0)
    # Values that all have about one size have no small ones to show a floor; only an error to one side tells there.
    upward, outward = in_ulps, in_ulps * np.sign(exact[larger])
    if max(abs(float(np.median(one))) for one in (above_the_floor, upward, outward)) <= limits.typical_ulps:
        return None
    typical = float(np.median(np.abs(in_ulps)))
    return Defect(Symptom.VALUE, f"most values are about {typical:.2g} ulps off, which is no rounding of one op")
