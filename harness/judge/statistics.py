"""Faults that no single element shows: errors that lean to one side, or that are all nearly too large."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core import dtypes
from ..core.tensor import Array
from ..core.tolerance import KernelLimits, Tolerance
from .elements import Errors, first_of_their_value


def _standard_error(residuals: Array, total_weight: float, fewest_rows: float) -> float:
    """The standard error of a weighted mean. A row or a column may share one error, so each is one observation."""
    rows = residuals.reshape(-1, residuals.shape[-1] if residuals.ndim > 1 else 1)
    by_line = (rows.sum(axis) for axis in (0, 1) if rows.shape[1 - axis] >= fewest_rows)
    return max(float(np.sqrt(np.square(sums).sum())) for sums in (rows, *by_line)) / total_weight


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
        is_telling &= first_of_their_value(errors.exact)  # equal values share their rounding
        # An element counts for less the more ulps it may be off by.
        weights = np.where(is_telling, np.square(ulp / np.maximum(errors.allowance(tolerance), ulp)), 0.0)
    if np.count_nonzero(weights) < limits.fewest_values:
        return None
    outward, total = np.where(is_telling, outward, 0.0), float(weights.sum())
    mean = float((weights * outward).sum()) / total
    standard_error = _standard_error(weights * (outward - mean), total, limits.fewest_rows)
    doubt = max(standard_error, 2 * shared_error / dtypes.limits(errors.dtype).eps)
    approximation = float((weights * (tolerance.stol * errors.scale + errors.lean) / ulp).sum()) / total
    if abs(mean) <= limits.bias_ulps + approximation + limits.bias_errors * doubt:
        return None
    side = "too far from zero" if mean > 0 else "too near zero"
    hint = ", as truncation leaves them" if abs(mean + 0.5) < limits.bias_ulps else ""
    return f"the values are {abs(mean):.2g} ulps {side} on average{hint}; rounding has no side"


def common_error(errors: Errors, tolerance: Tolerance) -> str | None:
    """A sentence if the errors of narrow sums, each of which may be rounding, all lean one way."""
    common = errors.common_error(tolerance)
    if common is None or abs(common.found) <= common.allowed:
        return None
    side = "too far from zero" if common.found > 0 else "too near zero"
    return (
        f"the values are {abs(common.found):.1%} {side} on average; "
        f"the roundings of their sums have no side, and explain {common.allowed:.1%}"
    )


def _in_spreads(errors: Errors, tolerance: Tolerance, limits: KernelLimits) -> float | None:
    """The typical error. None unless the allowances were derived from spreads."""
    if not np.any(errors.slack) or tolerance.loosened:
        return None
    return limits.spreads * float(np.sqrt(np.mean(np.square(errors.used(tolerance)))))


def _too_noisy(in_spreads: float | None, limits: KernelLimits, what: str) -> str | None:
    if in_spreads is None or in_spreads <= limits.rms_spreads:
        return None
    return f"no value is outside its allowance, but {what} is {in_spreads:.2g} times that of rounding"


def excess_noise(errors: Errors, tolerance: Tolerance, limits: KernelLimits) -> str | None:
    """Whether the errors, taken together, are larger than the spreads from which their allowances were derived."""
    if errors.got.size < limits.fewest_values:
        return None
    return _too_noisy(_in_spreads(errors, tolerance, limits), limits, "the typical error")


def noise_of_a_small_output(errors: Errors, tolerance: Tolerance, limits: KernelLimits) -> float | None:
    """The typical error in spreads, for an output such as a loss that has too few values for `excess_noise`."""
    return _in_spreads(errors, tolerance, limits) if 0 < errors.got.size < limits.fewest_values else None


def excess_noise_over_calls(noises: Sequence[float], limits: KernelLimits) -> str | None:
    """`excess_noise` for a small output, from several inputs, since a single rounding may be unlucky."""
    if len(noises) < limits.fewest_calls:
        return None
    return _too_noisy(float(np.median(noises)), limits, f"its typical error on {len(noises)} inputs")
