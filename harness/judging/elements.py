"""The rule, element by element, for one output of the right shape and dtype."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from .. import dtypes
from ..catalog.exact import Exact
from ..config.tolerances import Tolerance
from ..verdicts import Symptom
from ..worker.wire import Array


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

    @property
    def magnitude(self) -> Array:
        """What rtol multiplies."""
        return np.asarray(np.where(np.isfinite(self.exact), np.abs(self.exact), 0.0) + self.stored)

    def allowance(self, tolerance: Tolerance) -> Array:
        with np.errstate(over="ignore"):
            allowed = tolerance.atol + tolerance.rtol * self.magnitude + tolerance.stol * self.scale
        return np.asarray(np.minimum(allowed, sys.float_info.max))

    def used(self, tolerance: Tolerance) -> Array:
        """Each error as a share of its allowance: above 1 fails. It is infinite only where `error` is."""
        with np.errstate(all="ignore"):
            share = np.minimum(self.error / self.allowance(tolerance), sys.float_info.max)
        return np.where(self.error == 0, 0.0, np.where(np.isinf(self.error), np.inf, share))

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


def distance(got: Array, exact: Array, dtype: str) -> Array:
    if not dtypes.is_float(dtype):
        return np.where(got == exact, 0.0, np.inf)
    rounded = dtypes.cast(exact, dtype)
    with np.errstate(all="ignore"):
        error = np.asarray(np.minimum(np.abs(got - exact), sys.float_info.max))
    special = ~(np.isfinite(got) & np.isfinite(rounded))
    if special.any():
        met = (got == dtypes.widen(rounded)) | (np.isnan(got) & np.isnan(exact))
        error = np.where(special, np.where(met, 0.0, np.inf), error)
    return error


def measure(got: Array, exact: Exact, conventions: Collection[str] = ()) -> Errors:
    dtype = got.dtype.name
    got = dtypes.widen(got)
    value, scale = exact.value, np.broadcast_to(exact.scale, got.shape)
    error = distance(got, value, dtype)
    for leeway in exact.leeway:
        if not leeway.under or any(name in conventions for name in leeway.under):
            other = got if leeway.value is None else leeway.value
            other_error = distance(got, other, dtype)
            nearer = leeway.where & (other_error < error)
            value, error = np.where(nearer, other, value), np.where(nearer, other_error, error)
            scale = np.where(nearer, np.maximum(scale, leeway.scale), scale)
    return Errors(dtype, got, value, error, scale, np.broadcast_to(exact.stored, got.shape))
