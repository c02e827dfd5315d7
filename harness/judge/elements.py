"""The rule, element by element, for one output of the right shape and dtype."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.coverage import Coverage
from ..core.exact import Exact
from ..core.numerics import magnitudes, spread_over
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from ..core.verdicts import Symptom

HARD = (Symptom.NAN, Symptom.INF, Symptom.LOST_NAN, Symptom.LOST_INF)
FLOAT64_NOISE = 1e-6
"""An exact value below this share of its allowance is a zero, such as the gradient of an attention's key bias."""
_ONE_DIGIT = 0.1


@dataclass(frozen=True, slots=True)
class CommonError:
    """The share by which an output's values, taken together, are too far from zero, and the most that is honest."""

    found: float
    allowed: float


@dataclass(frozen=True, slots=True)
class Tally:
    """One output under one tolerance. Only `hard` has the elements that no tolerance can excuse."""

    wrong: int
    hard: Mapping[Symptom, tuple[int, int]]
    """For each symptom, the number of its elements and the flat index of the first."""
    worst: int
    used: float
    max_error: float
    max_ulps: float

    @classmethod
    def of_parts(cls, parts: Sequence[Tally]) -> Tally:
        symptoms = (*HARD, Symptom.VALUE)  # a wrong integer is a hard VALUE
        found = {symptom: [part.hard[symptom] for part in parts if symptom in part.hard] for symptom in symptoms}
        hard = {symptom: (sum(count for count, _ in each), each[0][1]) for symptom, each in found.items() if each}
        worst = max(parts, key=lambda part: part.used)
        return cls(
            wrong=sum(part.wrong for part in parts),
            hard=hard,
            worst=worst.worst if worst.used else 0,
            used=worst.used,
            max_error=max(part.max_error for part in parts),
            max_ulps=max(part.max_ulps for part in parts),
        )


@dataclass(frozen=True)
class Errors:
    """How far each element is from its nearest right answer; no tolerance has been applied yet.

    `error` is infinite where no tolerance can help: a NaN or an infinity that is not met, or another integer.
    """

    dtype: str
    got: Array
    exact: Array
    error: Array
    scale: Array
    stored: Array
    is_open: Array | None = None
    """The elements at which the format allows any value."""
    slack: Array | float = 0.0
    is_whole: bool = False
    lean: Array | float = 0.0
    scatter: Array | float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.got.shape

    def at(self, flat: int) -> Errors:
        """One element."""
        parts = (self.got, self.exact, self.error, self.scale, self.stored, self.slack)
        got, exact, error, scale, stored, slack = (np.asarray(np.broadcast_to(x, self.shape).flat[flat]) for x in parts)
        return Errors(self.dtype, got, exact, error, scale, stored, slack=slack, is_whole=self.is_whole)

    @property
    def magnitude(self) -> Array:
        """What rtol multiplies."""
        with np.errstate(over="ignore"):
            return np.asarray(np.minimum(magnitudes(self.exact) + self.stored, sys.float_info.max))

    def allowance(self, tolerance: Tolerance) -> Array:
        with np.errstate(over="ignore"):
            allowed = tolerance.atol + tolerance.rtol * self.magnitude + tolerance.stol * self.scale
            if self.is_whole and dtypes.is_float(self.dtype) and not tolerance.loosened:
                allowed = np.where(dtypes.ulp(self.exact, self.dtype) <= 1, np.minimum(allowed, 0.5), allowed)
            allowed = allowed + self.slack
        return np.asarray(np.minimum(allowed, sys.float_info.max))

    def used(self, tolerance: Tolerance) -> Array:
        """Each error as a share of its allowance: above 1 fails. It is infinite only where `error` is."""
        with np.errstate(all="ignore"):
            share = np.minimum(self.error / self.allowance(tolerance), sys.float_info.max)
        return np.where(self.error == 0, 0.0, np.where(np.isinf(self.error), np.inf, share))

    def ulps(self, error: Array) -> Array:
        if not dtypes.is_float(self.dtype):
            return error
        with np.errstate(all="ignore"):
            return np.asarray(np.minimum(error / dtypes.ulp(self.exact, self.dtype), sys.float_info.max))

    def tally(self, tolerance: Tolerance) -> Tally:
        most = float(self.error.max())
        masks = self.hard() if most == np.inf else {}
        hard = {symptom: (int(mask.sum()), int(mask.argmax())) for symptom, mask in masks.items()}
        if not most or (hard and not dtypes.is_float(self.dtype)):
            return Tally(0, hard, 0, 0.0, 0.0, 0.0)
        error = np.where(np.isinf(self.error), 0.0, self.error) if hard else self.error
        with np.errstate(all="ignore"):
            used = np.fmax(error / self.allowance(tolerance), 0.0)  # no error uses none of no allowance
        worst = int(used.argmax())
        share = min(float(used.flat[worst]), sys.float_info.max)
        wrong = int(np.count_nonzero(used > 1)) if share > 1 else 0
        return Tally(wrong, hard, worst, share, float(error.max()), float(self.ulps(error).max()))

    def common_error(self, tolerance: Tolerance) -> CommonError | None:
        """None unless there is scatter, which adds up like a walk where all else in an allowance adds up in full."""
        if not np.any(self.scatter):
            return None
        allowance = self.allowance(tolerance)
        is_telling = (
            np.isfinite(self.got) & np.isfinite(self.exact) & (self.exact != 0) & first_of_their_value(self.exact)
        )
        is_telling &= allowance > 0
        if self.is_open is not None:
            is_telling &= ~self.is_open
        parts = (self.got, self.exact, spread_over(self.scatter, self.shape))
        got, exact, scatter = (part[is_telling] / allowance[is_telling] for part in parts)
        total = float(np.square(exact).sum())
        if not total:
            return None
        allowed = (np.abs(exact) * (1 - scatter)).sum() + np.sqrt(np.square(exact * scatter).sum())
        return CommonError(float((exact * (got - exact)).sum()) / total, float(allowed) / total)

    @property
    def is_too_near_zero(self) -> bool:
        """Whether most errors point toward zero, as those of a cut do."""
        with np.errstate(invalid="ignore"):
            return bool(np.nansum(np.sign(self.got - self.exact) * np.sign(self.exact)) < 0)

    def _lacks_digits(self, tolerance: Tolerance) -> bool:
        """Whether the device's slack, and only that, would let an output pass that is a tenth too large."""
        if tolerance.loosened or not (np.any(self.lean) or np.any(self.scatter)):
            return False
        digit, allowance = _ONE_DIGIT * magnitudes(self.exact), self.allowance(tolerance)
        if (digit > allowance).any() or not (digit > allowance - self.lean - self.scatter).any():
            return False
        common = self.common_error(tolerance)
        return common is None or common.allowed >= _ONE_DIGIT

    def coverage(self, tolerance: Tolerance, counts_nan: bool) -> Coverage:
        """Without `counts_nan`, a NaN that is met shows nothing."""
        size = np.abs(self.exact, dtype=np.float64)
        # A user who widened the tolerance has accepted that zeros may pass.
        limit = 0.0 if tolerance.loosened else self.allowance(tolerance)
        rejects_zero = size > limit
        if counts_nan:
            rejects_zero |= np.isnan(size)
        is_judged = rejects_zero | (size <= tolerance.atol)
        if self.is_open is not None:
            rejects_zero, is_judged = rejects_zero & ~self.is_open, is_judged & ~self.is_open
        judged = int(np.count_nonzero(is_judged))
        is_undefined = self.is_open is not None and bool(self.is_open.all())
        shows_nothing = not judged and not is_undefined and bool((size > FLOAT64_NOISE * limit).any())
        return Coverage(
            outputs=1,
            elements_judged=judged,
            elements_open=self.got.size - judged,
            rejects_zeros=bool(rejects_zero.any()),
            is_undefined=is_undefined,
            outputs_open=int(shows_nothing),
            lacks_digits=not is_undefined and self._lacks_digits(tolerance),
        )

    def hard(self) -> dict[Symptom, Array]:
        """The elements that no tolerance can excuse, by symptom."""
        wrong = np.isinf(self.error)
        if not wrong.any():
            return {}
        if not dtypes.is_float(self.dtype):
            return {Symptom.VALUE: wrong}
        lost_nan = np.isnan(self.exact)
        nan = np.isnan(self.got)
        lost_inf = np.isinf(dtypes.cast(self.exact, self.dtype)) & ~nan
        inf = np.isinf(self.got) & ~lost_nan & ~lost_inf
        masks = {Symptom.NAN: nan, Symptom.INF: inf, Symptom.LOST_NAN: lost_nan, Symptom.LOST_INF: lost_inf}
        return {symptom: mask & wrong for symptom, mask in masks.items() if (mask & wrong).any()}


def first_of_their_value(values: Array) -> Array:
    is_first = np.zeros(values.shape, bool)
    is_first.flat[np.unique(values, return_index=True)[1]] = True
    return is_first


def integer_distance(got: Array, exact: Array) -> Array:
    """The difference between integers, taken in Python's own, which neither overflow nor round."""
    return np.asarray(np.abs(got.astype(object) - exact.astype(object)), np.float64)


def distance(got: Array, exact: Array, dtype: str) -> Array:
    if not dtypes.is_float(dtype):
        return np.where(got == exact, 0.0, np.inf)
    with np.errstate(all="ignore"):
        error = np.asarray(np.abs(got - exact))
    if error.max(initial=0) < np.inf and np.abs(exact).max(initial=0) < dtypes.overflow(dtype):
        return error
    rounded, error = dtypes.cast(exact, dtype), np.asarray(np.minimum(error, sys.float_info.max))
    special = ~(np.isfinite(got) & np.isfinite(rounded))
    if special.any():
        met = (got == dtypes.widen(rounded)) | (np.isnan(got) & np.isnan(exact))
        error = np.where(special, np.where(met, 0.0, np.inf), error)
    return error


def measure(got: Array, exact: Exact, formats: Collection[str] = ()) -> Errors:
    if exact.narrowed_to and dtypes.is_float(dtypes.name_of(got.dtype)):
        got = dtypes.cast(got, exact.narrowed_to)
    dtype = dtypes.name_of(got.dtype)
    got = dtypes.widen(got)
    value, scale = exact.value, spread_over(exact.scale, got.shape)
    error = distance(got, value, dtype)
    is_open = None
    for leeway in exact.leeway:
        if leeway.holds_under(*formats):
            if leeway.value is None:
                is_open = np.asarray(leeway.where) if is_open is None else is_open | leeway.where
            other = got if leeway.value is None else leeway.value
            other_error = distance(got, other, dtype)
            nearer = leeway.where & ((other_error < error) | (other == value))
            value, error = np.where(nearer, other, value), np.where(nearer, other_error, error)
            scale = np.where(nearer, np.maximum(scale, leeway.scale), scale)
    stored = spread_over(exact.stored, got.shape)
    return Errors(
        dtype, got, value, error, scale, stored, is_open, exact.slack, exact.is_whole, exact.lean, exact.scatter
    )


def allowance_of(exact: Exact, dtype: str, tolerance: Tolerance) -> Array:
    """What each element of an output of this dtype may be off by."""
    value = np.asarray(exact.value)
    scale, stored = (spread_over(part, value.shape) for part in (exact.scale, exact.stored))
    errors = Errors(dtype, value, value, np.zeros(()), scale, stored, slack=exact.slack, is_whole=exact.is_whole)
    return errors.allowance(tolerance)
