"""Faults that no single element shows: errors that all lean one way, and errors that are all nearly too large."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core import dtypes
from ..core.tensor import Array
from ..core.tolerance import KernelLimits, Tolerance
from ..core.verdicts import Symptom
from .elements import Errors
from .outputs import Defect

_FEWEST_ELEMENTS = 256
_FEWEST_ROWS = 16


def _standard_error(residuals: Array, total_weight: float) -> float:
    """That of a weighted mean. A row or a column may share one error, so each counts as one observation."""
    rows = residuals.reshape(-1, residuals.shape[-1] if residuals.ndim > 1 else 1)
    by_line = (rows.sum(axis) for axis in (0, 1) if rows.shape[1 - axis] >= _FEWEST_ROWS)
    return max(float(np.sqrt(np.square(sums).sum())) for sums in (rows, *by_line)) / total_weight


def bias(errors: Errors, tolerance: Tolerance, limits: KernelLimits, shared_error: float = 0.0) -> Defect | None:
    """Whether a half-precision output lies, on average, to one side of the correctly rounded one.

    `shared_error` is the standard deviation of an error that honest rounding can give all the values, as their share.
    """
    has_few_rows = len(errors.shape) > 1 and errors.got.size < _FEWEST_ROWS * errors.shape[-1]
    if errors.dtype not in dtypes.HALVES or errors.got.size < _FEWEST_ELEMENTS or has_few_rows or tolerance.loosened:
        return None
    with np.errstate(all="ignore"):
        rounded, ulp = dtypes.widen(dtypes.cast(errors.exact, errors.dtype)), dtypes.ulp(errors.exact, errors.dtype)
        outward = np.sign(errors.exact) * (errors.got - rounded) / ulp
        is_telling = np.isfinite(outward) & (np.abs(errors.exact) >= dtypes.limits(errors.dtype).smallest_normal)
        # An element counts for less the more ulps it may be off by.
        weights = np.where(is_telling, np.square(ulp / np.maximum(errors.allowance(tolerance), ulp)), 0.0)
    if np.count_nonzero(weights) < _FEWEST_ELEMENTS:
        return None
    outward, total = np.where(is_telling, outward, 0.0), float(weights.sum())
    mean = float((weights * outward).sum()) / total
    doubt = max(_standard_error(weights * (outward - mean), total), 2 * shared_error / dtypes.limits(errors.dtype).eps)
    approximation = float((weights * tolerance.stol * errors.scale / ulp).sum()) / total
    if abs(mean) <= limits.bias_ulps + approximation + limits.bias_errors * doubt:
        return None
    side = "too far from zero" if mean > 0 else "too near zero"
    hint = ", as truncation leaves them" if abs(mean + 0.5) < limits.bias_ulps else ""
    return Defect(Symptom.BIAS, f"the values are {abs(mean):.2g} ulps {side} on average{hint}; rounding has no side")


def _in_spreads(errors: Errors, tolerance: Tolerance, limits: KernelLimits) -> float | None:
    """The typical error. None unless the allowances were derived from spreads."""
    if not np.any(errors.slack) or tolerance.loosened:
        return None
    return limits.spreads * float(np.sqrt(np.mean(np.square(errors.used(tolerance)))))


def _too_noisy(in_spreads: float | None, limits: KernelLimits, what: str) -> Defect | None:
    if in_spreads is None or in_spreads <= limits.rms_spreads:
        return None
    message = f"no value is outside its allowance, but {what} is {in_spreads:.2g} times that of rounding"
    return Defect(Symptom.VALUE, message)


def excess_noise(errors: Errors, tolerance: Tolerance, limits: KernelLimits) -> Defect | None:
    """Whether the errors, taken together, are larger than the spreads from which their allowances were derived."""
    if errors.got.size < _FEWEST_ELEMENTS:
        return None
    return _too_noisy(_in_spreads(errors, tolerance, limits), limits, "the typical error")


def noise_of_a_small_output(errors: Errors, tolerance: Tolerance, limits: KernelLimits) -> float | None:
    """The typical error in spreads, for an output such as a loss that has too few values for `excess_noise`."""
    return _in_spreads(errors, tolerance, limits) if 0 < errors.got.size < _FEWEST_ELEMENTS else None


def excess_noise_over_calls(noises: Sequence[float], limits: KernelLimits) -> Defect | None:
    """`excess_noise` for a small output, from several inputs, since a single rounding may be unlucky."""
    if len(noises) < limits.fewest_calls:
        return None
    return _too_noisy(float(np.median(noises)), limits, f"its typical error on {len(noises)} inputs")
