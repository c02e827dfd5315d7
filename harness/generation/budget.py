"""How far a candidate's logits are from the exact ones, beside how far an honest run's are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.tensor import Array
from .steps import Step

_TOP = 20
MARGINS = 4.0
"""Rounding may overturn a margin of this many times its expected noise."""


def factors(dtype: str) -> tuple[float, float]:
    """How many times the honest run's error is allowed: at one step, and on average over all of them.

    In a half type both runs' errors are mostly the same roundings of tensors. In float32 they are mostly those inside
    sums, which each library orders in its own way.
    """
    return (6.0, 2.5) if dtype in dtypes.HALVES else (32.0, 16.0)


@dataclass(frozen=True, slots=True)
class Distance:
    rms: float
    largest: float
    """One wrong token in a vocabulary hardly moves the root mean square."""

    def over(self, other: Distance) -> float:
        """Infinite if this is not a number."""
        ratio = max(self.rms / (other.rms or 1e-300), self.largest / (other.largest or 1e-300))
        return math.inf if math.isnan(self.rms) else ratio


def distance(got: Array, exact: Array, centred: bool = True) -> Distance:
    """A shift of all the logits changes no choice, so it is no error. Nor is an infinity that both have."""
    with np.errstate(all="ignore"):
        error = np.subtract(got, exact, dtype=np.float64).ravel()
        if not np.isfinite(error.sum()):
            error = error[np.isfinite(error) | (got != exact).ravel()]
        if not error.size:
            return Distance(0.0, 0.0)
        error -= error.mean() if centred else 0.0
        rms = math.sqrt(np.square(error).mean())
    return Distance(rms, float(abs(error).max())) if math.isfinite(rms) else Distance(math.nan, math.nan)


def log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


@dataclass(frozen=True, slots=True)
class Measure:
    """One step. `error` is None if the candidate gave no scores."""

    honest: Distance
    error: Distance | None
    margin_noise: float
    """What the honest run's rounding does to the gap between two likely tokens."""


def measure(step: Step, exact: Array, honest: Array, dtype: str) -> Measure:
    top = np.argpartition(exact, -min(_TOP, len(exact)))[-_TOP:]
    # An honest run may happen to round nothing; an engine may still round its logits to the dtype.
    floor = float(dtypes.ulp(exact[top], dtype).max()) / math.sqrt(12)
    likely = max(distance(honest[top], exact[top]).rms, floor)
    if step.logits is not None or not step.logprobs:
        noise = distance(honest, exact)
        noise = Distance(max(noise.rms, floor / 4, step.resolution), max(noise.largest, floor, step.resolution))
        return Measure(noise, None if step.logits is None else distance(step.logits, exact), math.sqrt(2) * likely)
    tokens, given = list(step.logprobs), np.array(list(step.logprobs.values()))
    wanted = log_softmax(exact)[tokens]
    size = max(math.sqrt(2) * likely, step.resolution, float(dtypes.ulp(wanted, dtype).max()))
    return Measure(Distance(size, 2 * size), distance(given, wanted, centred=False), math.sqrt(2) * likely)


def typical(distances: Sequence[Distance], median: bool = False) -> Distance:
    """Their root mean square, or their median; those that are not numbers are left out."""
    finite = np.array([(one.rms, one.largest) for one in distances if not math.isnan(one.rms)])
    if not finite.size:
        return Distance(math.nan, math.nan)
    return Distance(*(np.median(finite, 0) if median else np.sqrt(np.square(finite).mean(0))).tolist())


def yardsticks(measures: Sequence[Measure]) -> list[Distance]:
    """For each step, the honest error. One run says little about one step, so it is at least the prompt's typical."""
    usual = typical([one.honest for one in measures])
    return [
        Distance(float(np.fmax(one.honest.rms, usual.rms)), float(np.fmax(one.honest.largest, usual.largest)))
        for one in measures
    ]
