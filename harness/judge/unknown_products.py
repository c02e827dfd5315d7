"""Whether a tensor of an unknown op is off as a matrix product is under a device's arithmetic.

Tensor cores cut their sums toward zero. How far follows from the number of terms, which is not known here, so it is
read from the errors. It is granted only up to that of the longest sum, and to errors that look like cuts throughout.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.arithmetic import Arithmetic, Factors, Sums, TensorCore
from ..core.tensor import Array
from ..core.tolerance import Tolerance, UnknownOpLimits
from . import term_sizes
from .elements import Errors


def _declared_share(arithmetic: Arithmetic, limits: UnknownOpLimits) -> float:
    """What narrow factors and narrow sums may cost, as a share of a product's value and terms."""
    core = arithmetic.tensor_core if arithmetic.factors else None
    by_cuts = core.lean(limits.longest_sum, 1.0) if core else 0.0
    return float(2 * arithmetic.factor_error + arithmetic.sum_error(Sums.PRODUCTS) + by_cuts)


def _half_core(arithmetic: Arithmetic) -> TensorCore | None:
    """A result of any dtype may come from half-precision factors."""
    return dict(arithmetic.tensor_cores).get(Factors.HALF)


def changes_products(arithmetic: Arithmetic) -> bool:
    return bool(
        arithmetic.multiplies_in or arithmetic.sum_error(Sums.PRODUCTS) or arithmetic.factors or _half_core(arithmetic)
    )


def _of_rows(values: Array, shares: Any) -> Array:
    """Quantiles of each row, without its NaN."""
    return np.asarray(np.nanquantile(values, shares, -1, keepdims=True))


def _noise(exact: Array, errors: Array) -> Array:
    """How far a row's errors lie from those of their neighbours by value. Under a wrong formula they hardly do."""
    by_value = np.argsort(exact)
    values, errors = np.take_along_axis(exact, by_value, -1), np.take_along_axis(errors, by_value, -1)
    way = (values[:, 1:-1] - values[:, :-2]) / (values[:, 2:] - values[:, :-2])
    between = errors[:, :-2] + way * (errors[:, 2:] - errors[:, :-2])
    return _of_rows(np.abs(errors[:, 1:-1] - between), 0.5)


def _was_truncated(errors: Errors) -> bool:
    """Dropping a result's last bits cuts it toward zero too."""
    with np.errstate(invalid="ignore"):
        return not (errors.got / dtypes.ulp(errors.got, errors.dtype) % 2 == 1).any()


def fits(errors: Errors, tolerance: Tolerance, arithmetic: Arithmetic, limits: UnknownOpLimits) -> bool:
    """`errors` are those of some rows. The zeros and infinities of padding and masks only have to be met."""
    is_a_sum = np.isfinite(errors.exact) & ((errors.exact != 0) | (errors.got != 0))
    if np.isinf(errors.error).any() or not is_a_sum.any():
        return not errors.error.any()
    if np.count_nonzero(is_a_sum) < limits.fewest_elements:
        return False
    terms = term_sizes.of_rows(errors.exact, limits.chance / errors.got.size, limits).sizes
    terms, allowed = np.minimum(terms, term_sizes.most_by_channel(errors.exact, limits)), errors.allowance(tolerance)
    exact = np.where(is_a_sum, errors.exact, np.nan)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):  # that a row is all padding
        signed, sizes, noise = errors.got - exact, np.abs(exact), _noise(exact, errors.got - exact)
        low, middle, high = _of_rows(exact, (0.25, 0.5, 0.75))
        spread, is_larger = high - low, sizes >= np.nanmedian(sizes)
        cut, typical = -np.nanmedian((signed / exact)[is_larger]), np.nanmedian(np.abs(signed / exact)[is_larger])
        is_noisy = np.nanmedian(noise - limits.least_cut_noise * typical * spread) > 0
        leans_outward = -cut * np.nanmedian(sizes) > np.nanmedian(noise + allowed)
        # Sums whose terms have one sign lie close together.
        coherence = max(0.0, 1 - np.nanmedian(spread) / np.nanmedian(np.abs(middle)))
    if arithmetic.multiplies_in:  # cut factors move sums of one sign all alike, but never to the last digits
        is_noisy |= np.nanmedian(noise) > limits.typical_ulps * tolerance.rtol * np.nanmedian(sizes)
    if not is_noisy or leans_outward:
        return False
    if share := _declared_share(arithmetic, limits):
        return not (errors.error > allowed + share * (sizes + terms)).any()
    core = _half_core(arithmetic)
    if core is None or not 0 < cut <= core.lean(limits.longest_sum, coherence) or _was_truncated(errors):
        return False
    least_walk = limits.least_cut_walk * np.sqrt(cut * dtypes.limits("float32").eps) * np.nanmedian(sizes)
    if np.nanmedian(noise) < least_walk:
        return False
    variation = limits.cut_variation * sizes + limits.cut_scatter * np.minimum(terms, spread)
    return not (np.abs(signed + cut * exact) > allowed + cut * variation).any()
