"""What a check must keep so that it can be judged again under any tolerance, without its tensors."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass

from .tolerance import Tolerance
from .verdicts import Symptom

Point = tuple[float, float, float]
"""One element's error, the magnitude that rtol multiplies, and its scale."""


@dataclass(frozen=True, slots=True)
class Witnesses:
    """The elements of one output that can be the worst: under any tolerance, one of these is."""

    dtype: str
    symptom: Symptom
    points: tuple[Point, ...]
    slacks: tuple[float, ...] = ()
    """What the device's arithmetic adds to each point's allowance, if it adds anything."""

    @property
    def slack_of_each(self) -> tuple[float, ...]:
        return self.slacks or (0.0,) * len(self.points)

    def used(self, tolerance: Tolerance) -> float:
        """The largest error as a share of its allowance under this tolerance."""
        shares = []
        for (error, magnitude, scale), slack in zip(self.points, self.slack_of_each):
            allowance = tolerance.atol + tolerance.rtol * magnitude + tolerance.stol * scale + slack
            shares.append(error / allowance if allowance else math.inf)
        return min(max(shares, default=0.0), sys.float_info.max)


@dataclass(frozen=True, slots=True)
class Evidence:
    firm: tuple[tuple[Symptom, str], ...]
    """What is wrong whatever the tolerance."""
    witnesses: tuple[Witnesses, ...]
