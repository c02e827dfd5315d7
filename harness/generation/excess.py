"""Whether the steps of all the prompts stay within their budget, one by one and on average."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.numerics import HUGE
from . import budget
from .budget import Distance, Factors, Measure

_STEPS_IN_A_ROW = 4


@dataclass(frozen=True)
class StepUse:
    step: int
    allowed: Distance
    used: float | None
    """The error as a share of what is allowed, or None if the candidate gave no scores."""

    @property
    def exceeds(self) -> bool:
        return self.used is not None and self.used > 1


def _gross_use(measures: Sequence[Measure], share: float) -> float:
    """The smallest error among these steps, as a share of the limit for gross errors."""
    if len(measures) < _STEPS_IN_A_ROW:
        return 0.0
    return min(one.error.rms / (share * one.logit_std) if one.error and one.logit_std else 0.0 for one in measures)


def _uses(measures: Sequence[Measure], factors: Factors) -> list[StepUse]:
    uses, factor = [], factors.at_one_step
    for step, (measure, honest) in enumerate(zip(measures, budget.honest_errors(measures))):
        allowed = Distance(factor * honest.rms, factor * honest.largest)
        used = min(measure.error.over(allowed), HUGE) if measure.error else None
        if used is not None and factors.gross_share:
            used = max(used, _gross_use(measures[step : step + _STEPS_IN_A_ROW], factors.gross_share))
        uses.append(StepUse(step, allowed, used))
    return uses


def _decisive(uses: Sequence[StepUse]) -> StepUse:
    """The first step that exceeds its budget, or else the one that uses the most of it."""
    worst = max(uses, key=lambda use: use.used or 0.0, default=StepUse(0, Distance(0.0, 0.0), None))
    return next((use for use in uses if use.exceeds), worst)


class Excess:
    def __init__(self, by_prompt: Sequence[Sequence[Measure]], factors: Factors) -> None:
        self.factors = factors
        self.uses = [_uses(measures, factors) for measures in by_prompt]
        self.decisive = [_decisive(uses) for uses in self.uses]
        measures = [measure for of_a_prompt in by_prompt for measure in of_a_prompt]
        scored = [measure for measure in measures if measure.error]
        self.has_scores = bool(scored)
        self.noise = budget.typical([measure.honest for measure in scored or measures], factors.judges_the_median)
        self.error = budget.typical([measure.error for measure in scored if measure.error], factors.judges_the_median)

    @property
    def at_a_step(self) -> bool:
        return any(use.exceeds for use in self.decisive)

    @property
    def mean_ratio(self) -> float:
        """The typical error as a multiple of the honest run's."""
        return self.error.over(self.noise) if self.has_scores else 0.0

    @property
    def is_over_budget(self) -> bool:
        return self.at_a_step or self.mean_ratio > self.factors.on_average
