"""Chooses the elements that a check keeps as its evidence."""

from __future__ import annotations

import numpy as np

from ..core.evidence import Point
from ..core.tolerance import Tolerance
from .elements import Errors

_EXACT_POINTS = 100
_SLACK_PER_POINT = 0.01


def worst_points(errors: Errors, tolerance: Tolerance) -> tuple[Point, ...]:
    """An element cannot be the worst if another has a smaller 1 / error, magnitude / error and scale / error.

    An output that is wildly wrong can have thousands that no other beats. Past the first hundred, one point stands for
    all that are close to it, so that the time stays linear. The worst under `tolerance` is always kept.
    """
    counts = np.isfinite(errors.error) & (errors.error > 0)
    points = np.stack([errors.error[counts], errors.magnitude[counts], errors.scale[counts]])
    with np.errstate(divide="ignore"):
        logs = np.maximum(np.log(points), -1e4)  # ratios of these would overflow
    keys = np.stack([-logs[0], logs[1] - logs[0], logs[2] - logs[0]])
    every, kept = points, []
    while keys.size:
        best = keys.sum(0).argmin()
        kept.append(tuple(points[:, best].tolist()))
        slack = _SLACK_PER_POINT * max(len(kept) - _EXACT_POINTS, 0)
        rest = (keys < keys[:, best, None] - slack).any(0)
        keys, points = keys[:, rest], points[:, rest]
    if len(kept) > _EXACT_POINTS:
        kept.append(tuple(every[:, errors.used(tolerance)[counts].argmax()].tolist()))
    return tuple(kept)
