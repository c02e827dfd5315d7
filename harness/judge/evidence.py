"""Chooses the elements that a check keeps as its evidence."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core import dtypes
from ..core.numerics import spread_over
from ..core.result import Witnesses
from ..core.tolerance import Tolerance
from ..core.verdicts import Symptom
from .elements import Errors
from .outputs import Comparison, ToleranceFor

_EXACT_POINTS = 100
_MARGIN_PER_POINT = 0.01


def witnesses_in(comparisons: Sequence[Comparison], tolerance_for: ToleranceFor) -> tuple[Witnesses, ...]:
    witnesses = []
    for comparison in comparisons:
        errors = comparison.errors
        if errors is not None and dtypes.is_float(errors.dtype):
            symptom = Symptom.SELECTION if comparison.what else Symptom.VALUE
            witnesses.append(witnesses_of(errors, symptom, tolerance_for(errors.dtype)))
    return tuple(witnesses)


def witnesses_of(errors: Errors, symptom: Symptom, tolerance: Tolerance) -> Witnesses:
    rows = _worst_rows(errors, tolerance)
    points = tuple((error, magnitude, scale) for error, magnitude, scale, _ in rows)
    slacks = tuple(row[-1] for row in rows)
    return Witnesses(errors.dtype, symptom, points, slacks if any(slacks) else ())


def _worst_rows(errors: Errors, tolerance: Tolerance) -> list[tuple[float, ...]]:
    """The error, magnitude, scale and slack of each element that is the worst under some tolerance.

    An element cannot be the worst if another has a larger error, and less magnitude, scale and slack for it.

    An output that is wildly wrong can have thousands that no other beats. Past the first hundred, one point stands for
    all that are close to it, so that the time stays linear. The worst under `tolerance` is always kept.
    """
    has_error = np.isfinite(errors.error) & (errors.error > 0)
    slack = spread_over(errors.slack, errors.shape)
    points = np.stack([errors.error[has_error], errors.magnitude[has_error], errors.scale[has_error], slack[has_error]])
    with np.errstate(divide="ignore"):
        logs = np.maximum(np.log(points), -1e4)  # ratios of these would overflow
    log_error, log_magnitude, log_scale, log_slack = logs
    terms = [log_magnitude, log_scale, log_slack] if slack.any() else [log_magnitude, log_scale]
    keys = np.stack([-log_error, *(term - log_error for term in terms)])
    every, kept = points, []
    while keys.size:
        best = keys.sum(0).argmin()
        kept.append(tuple(points[:, best].tolist()))
        margin = _MARGIN_PER_POINT * max(len(kept) - _EXACT_POINTS, 0)
        rest = (keys < keys[:, best, None] - margin).any(0)
        keys, points = keys[:, rest], points[:, rest]
    if len(kept) > _EXACT_POINTS:
        kept.append(tuple(every[:, errors.used(tolerance)[has_error].argmax()].tolist()))
    return kept
