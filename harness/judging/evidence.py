"""What a check must keep so that it can be judged again under any tolerance, without its tensors."""

from __future__ import annotations

import sys
from dataclasses import dataclass

import numpy as np

from ..config.tolerances import Tolerance
from ..verdicts import Symptom
from .elements import Errors

Point = tuple[float, float, float]
"""One element's error, the magnitude that rtol multiplies, and its scale."""


@dataclass(frozen=True, slots=True)
class Witnesses:
    """The elements of one output that can be the worst: under any tolerance, one of these is."""

    dtype: str
    symptom: Symptom
    points: tuple[Point, ...]

    def used(self, tolerance: Tolerance) -> float:
        shares = (
            error / allowed
            if (allowed := tolerance.atol + tolerance.rtol * magnitude + tolerance.stol * scale)
            else np.inf
            for error, magnitude, scale in self.points
        )
        return min(max(shares, default=0.0), sys.float_info.max)


@dataclass(frozen=True, slots=True)
class Evidence:
    firm: tuple[tuple[Symptom, str], ...]
    """What is wrong whatever the tolerance."""
    witnesses: tuple[Witnesses, ...]


def worst_points(errors: Errors) -> tuple[Point, ...]:
    """An element cannot be the worst if another has a smaller 1 / error, magnitude / error and scale / error."""
    counts = np.isfinite(errors.error) & (errors.error > 0)
    points = np.stack([errors.error[counts], errors.magnitude[counts], errors.scale[counts]])
    with np.errstate(divide="ignore"):
        logs = np.maximum(np.log(points), -1e4)  # ratios of these would overflow
    keys = np.stack([-logs[0], logs[1] - logs[0], logs[2] - logs[0]])
    kept = []
    while keys.size:
        best = keys.sum(0).argmin()
        kept.append(tuple(points[:, best].tolist()))
        rest = (keys < keys[:, best, None]).any(0)
        keys, points = keys[:, rest], points[:, rest]
    return tuple(kept)
