"""How far a candidate's logits are from the exact ones, beside how far an honest run's are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core import dtypes
from ..core.numerics import HUGE
from ..core.tensor import Array
from ..core.tolerance import GenerationLimits
from .steps import TokenStep, likely_tokens, log_softmax

_STEPS_IN_A_ROW = 4
_TINY = 1e-300


@dataclass(frozen=True, slots=True)
class Factors:
    """How many times the honest run's error a candidate may be off."""

    at_one_step: float
    on_average: float
    in_a_module: float
    gross_share: float | None = None
    """For a mixture of experts, the share of the logits' spread that several steps in a row may not be off by."""

    @property
    def judges_the_median(self) -> bool:
        return self.gross_share is not None

    @classmethod
    def of(cls, dtype: str, has_experts: bool, limits: GenerationLimits) -> Factors:
        if dtype not in dtypes.HALVES:
            return cls(limits.float32_step, limits.float32_mean, limits.float32_step)
        if has_experts:  # rounding can send a token to another one, and then that step is far off in any honest run
            return cls(limits.experts_step, limits.half_mean, limits.half_step, limits.experts_gross)
        return cls(limits.half_step, limits.half_mean, limits.half_step)

    def times(self, factor: float) -> Factors:
        return replace(self, at_one_step=factor * self.at_one_step, on_average=factor * self.on_average)


@dataclass(frozen=True, slots=True)
class Distance:
    rms: float
    largest: float
    """One wrong token in a vocabulary hardly moves the root mean square."""

    def over(self, other: Distance) -> float:
        """This distance as a multiple of the other. The multiple is infinite if this one is not a number."""
        ratio = max(self.rms / (other.rms or _TINY), self.largest / (other.largest or _TINY))
        return math.inf if math.isnan(self.rms) else ratio


def distance(got: Array, exact: Array, centred: bool = True) -> Distance:
    """A shift of all the logits changes no choice, so it is no error. Nor is an infinity that both have."""
    with np.errstate(all="ignore"):
        error = np.subtract(got, exact, dtype=np.float64).ravel()
        if not np.isfinite(error.sum()):
            is_shared_infinity = ~np.isfinite(error) & (got == exact).ravel()
            error = error[~is_shared_infinity]
        if not error.size:
            return Distance(0.0, 0.0)
        if centred:
            error -= error.mean()
        rms = math.sqrt(np.square(error).mean())
    return Distance(rms, float(abs(error).max())) if math.isfinite(rms) else Distance(math.nan, math.nan)


def kl_divergence(original: Array, other: Array) -> float:
    """How far the distribution of the other logits is from that of the original ones, in nats."""
    is_possible = original > -np.inf
    logprobs, other_logprobs = log_softmax(original[is_possible]), log_softmax(other[is_possible])
    divergence = np.sum(np.exp(logprobs) * (logprobs - other_logprobs))
    return float(np.nan_to_num(divergence, nan=HUGE, posinf=HUGE))


@dataclass(frozen=True, slots=True)
class Measure:
    """The errors of one step."""

    honest: Distance
    error: Distance | None
    """The candidate's error, or None if it gave no scores."""
    error_of_new_tokens: Distance | None
    """The same without the tokens that have occurred. A penalty shifts the log-probabilities of all others alike."""
    margin_noise: float
    """What the honest run's rounding does to the gap between two likely tokens."""
    level_noise: float
    """What it does to the logit of a likely token, which a repetition penalty scales."""
    logit_std: float
    """The standard deviation of the exact logits."""


def measure(step: TokenStep, prefix: Sequence[int], exact: Array, honest: Array, dtype: str) -> Measure:
    likely = likely_tokens(exact)
    # An honest run may happen to round nothing; an engine may still round its logits to the dtype.
    one_rounding = float(dtypes.ulp(exact[likely], dtype).max()) / math.sqrt(12)
    margin_noise = math.sqrt(2) * max(distance(honest[likely], exact[likely]).rms, one_rounding)
    level_noise = distance(honest[likely], exact[likely], centred=False).rms
    logit_std = float(exact[np.isfinite(exact)].std()) if np.isfinite(exact).any() else math.nan
    if step.logits is None and step.logprobs:
        exact_logprobs = log_softmax(exact)[list(step.logprobs)]
        size = max(margin_noise, step.resolution, float(dtypes.ulp(exact_logprobs, dtype).max()))
        error = distance(np.array(list(step.logprobs.values())), exact_logprobs, centred=False)
        new = list(step.logprobs.keys() - prefix)
        error_of_new = distance(np.array([step.logprobs[token] for token in new]), exact[new]) if new else None
        return Measure(Distance(size, 2 * size), error, error_of_new, margin_noise, level_noise, logit_std)
    noise = distance(honest, exact)
    noise = Distance(
        rms=max(noise.rms, one_rounding / 4, step.resolution),
        largest=max(noise.largest, one_rounding, step.resolution),
    )
    of_logits = None if step.logits is None else distance(step.logits, exact)
    return Measure(noise, of_logits, of_logits, margin_noise, level_noise, logit_std)


def typical(distances: Sequence[Distance], median: bool = False) -> Distance:
    """The root mean square of the distances, or their median. Those that are not numbers are left out."""
    finite = np.array([(one.rms, one.largest) for one in distances if not math.isnan(one.rms)])
    if not finite.size:
        return Distance(math.nan, math.nan)
    rms, largest = np.median(finite, axis=0) if median else np.sqrt(np.square(finite).mean(axis=0))
    return Distance(float(rms), float(largest))


def honest_errors(measures: Sequence[Measure]) -> list[Distance]:
    """The honest error of each step. One run says little about one step, so each is at least the prompt's typical."""
    usual = typical([one.honest for one in measures])
    return [
        Distance(float(np.fmax(one.honest.rms, usual.rms)), float(np.fmax(one.honest.largest, usual.largest)))
        for one in measures
    ]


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
    for step, (measure, honest) in enumerate(zip(measures, honest_errors(measures))):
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
    """Whether the steps of all the prompts stay within their budget, one by one and on average."""

    def __init__(self, by_prompt: Sequence[Sequence[Measure]], factors: Factors) -> None:
        self.factors = factors
        self.uses = [_uses(measures, factors) for measures in by_prompt]
        self.decisive = [_decisive(uses) for uses in self.uses]
        measures = [measure for of_a_prompt in by_prompt for measure in of_a_prompt]
        scored = [measure for measure in measures if measure.error]
        self.has_scores = bool(scored)
        self.noise = typical([measure.honest for measure in scored or measures], factors.judges_the_median)
        self.error = typical([measure.error for measure in scored if measure.error], factors.judges_the_median)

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
