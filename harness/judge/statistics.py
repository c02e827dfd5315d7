"""A fault that no single element shows: errors that are all nearly too large."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.tolerance import KernelLimits, Tolerance
from ..core.verdicts import Symptom
from .elements import Errors
from .outputs import Defect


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
    if errors.got.size < limits.fewest_values:
        return None
    return _too_noisy(_in_spreads(errors, tolerance, limits), limits, "the typical error")


def noise_of_a_small_output(errors: Errors, tolerance: Tolerance, limits: KernelLimits) -> float | None:
    """The typical error in spreads, for an output such as a loss that has too few values for `excess_noise`."""
    return _in_spreads(errors, tolerance, limits) if 0 < errors.got.size < limits.fewest_values else None


def excess_noise_over_calls(noises: Sequence[float], limits: KernelLimits) -> Defect | None:
    """`excess_noise` for a small output, from several inputs, since a single rounding may be unlucky."""
    if len(noises) < limits.fewest_calls:
        return None
    return _too_noisy(float(np.median(noises)), limits, f"its typical error on {len(noises)} inputs")
