"""Whether an output's errors lean to one side, as those of a kernel that truncates do."""

from __future__ import annotations

import numpy as np

from ..core import dtypes
from ..core.tensor import Array
from ..core.tolerance import KernelLimits, Tolerance
from .elements import Errors


def _standard_error(residuals: Array, total_weight: float, fewest_rows: float) -> float:
    """The standard error of a weighted mean. A row or a column may share one error, so each is one observation."""
    rows = residuals.reshape(-1, residuals.shape[-1] if residuals.ndim > 1 else 1)
    by_line = (rows.sum(axis) for axis in (0, 1) if rows.shape[1 - axis] >= fewest_rows)
    return max(float(np.sqrt(np.square(sums).sum())) for sums in (rows, *by_line)) / total_weight


def _first_of_their_value(values: Array) -> Array:
    is_first = np.zeros(values.shape, bool)
    is_first.flat[np.unique(values, return_index=True)[1]] = True
    return is_first


def bias(errors: Errors, tolerance: Tolerance, limits: KernelLimits, shared_error: float) -> str | None:
    """A sentence if a half-precision output lies, on average, to one side of the correctly rounded one.

    `shared_error` is the standard deviation of an error that honest rounding can give all the values, as their share.
    """
    has_few_rows = len(errors.shape) > 1 and errors.got.size < limits.fewest_rows * errors.shape[-1]
    if (
        errors.dtype not in dtypes.HALVES
        or errors.got.size < limits.fewest_values
        or has_few_rows
        or tolerance.loosened
    ):
        return None
    with np.errstate(all="ignore"):
        rounded = dtypes.rounded(errors.exact, errors.dtype)
        if np.count_nonzero(errors.got != rounded) < limits.bias_ulps * limits.fewest_values:  # it saves the sorting
            return None
        ulp = dtypes.ulp(errors.exact, errors.dtype)
        outward = np.sign(errors.exact) * (errors.got - rounded) / ulp
        is_telling = np.isfinite(outward) & (np.abs(errors.exact) >= dtypes.limits(errors.dtype).smallest_normal)
        is_telling &= _first_of_their_value(errors.exact)  # equal values share their rounding
        # An element counts for less the more ulps it may be off by.
        weights = np.where(is_telling, np.square(ulp / np.maximum(errors.allowance(tolerance), ulp)), 0.0)
    if np.count_nonzero(weights) < limits.fewest_values:
        return None
    outward, total = np.where(is_telling, outward, 0.0), float(weights.sum())
    mean = float((weights * outward).sum()) / total
    standard_error = _standard_error(weights * (outward - mean), total, limits.fewest_rows)
    doubt = max(standard_error, 2 * shared_error / dtypes.limits(errors.dtype).eps)
    approximation = float((weights * tolerance.stol * errors.scale / ulp).sum()) / total
    if abs(mean) <= limits.bias_ulps + approximation + limits.bias_errors * doubt:
        return None
    side = "too far from zero" if mean > 0 else "too near zero"
    hint = ", as truncation leaves them" if abs(mean + 0.5) < limits.bias_ulps else ""
    return f"the values are {abs(mean):.2g} ulps {side} on average{hint}; rounding has no side"
