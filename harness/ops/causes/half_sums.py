"""Tests whether an output is what a kernel gives that keeps its sums in a half type.

The reference runs again with every sum rounded at each step, in each order that kernels commonly use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ...core import dtypes
from ...core.numerics import magnitudes
from ...core.tensor import Array
from ...core.verdicts import Pattern
from ...diagnosis.patterns import Clue, Mismatch
from ...judge.elements import Errors, distance
from ..runner import SharedInputs
from .experiments import exact_output
from .summation import HalfSums, Order, Rounding, other_orders

_MOST_EXCESS = {Rounding.NEAREST: 4, Rounding.TOWARD_ZERO: 512, Rounding.DOWN_TO_EVEN: 512}
"""How many times more an order may err than adding one term after the other does. Biased rounding errs the most."""
_ENOUGH_ELEMENTS = 4
_CLEARLY_WRONG = 8
"""An error of so many allowances tells the order of a sum even in a few elements."""
_MATCHING_SHARE = 0.9
"""A kernel's other roundings tip a few of its sums the other way."""


def _reproduces(mismatch: Mismatch, imitated: Array | None) -> bool:
    errors = mismatch.errors
    if imitated is None or imitated.shape != errors.shape:
        return False
    rounded = dtypes.rounded(imitated, errors.dtype)
    residual = distance(errors.got, rounded, errors.dtype)
    own_rounding = mismatch.tolerance.rtol * magnitudes(rounded)
    matches = residual <= mismatch.allowed + own_rounding
    # Few elements, or errors that are barely outside the tolerance, would match one of so many orders by chance.
    explained = matches & (residual <= errors.error / 4)
    same_misses = (residual == 0) & (errors.got != dtypes.rounded(errors.exact, errors.dtype))
    has_enough_misses = (same_misses | mismatch.bad).sum() >= _ENOUGH_ELEMENTS
    telling = has_enough_misses or errors.used(mismatch.tolerance).max() >= _CLEARLY_WRONG
    return bool(telling and matches.mean() >= _MATCHING_SHARE and explained[mismatch.bad].mean() >= _MATCHING_SHARE)


def clues(sample: SharedInputs, output: int, mismatch: Mismatch) -> Iterator[Clue]:
    def imitate(mode: HalfSums) -> Array | None:
        with mode:
            return exact_output(sample, sample.inputs, output)

    own_dtype = mismatch.errors.dtype
    for dtype in (own_dtype,) if own_dtype in dtypes.HALVES else dtypes.HALVES:
        if not _some_order_reproduces(imitate, mismatch, dtype):
            continue
        rounded_once = imitate(HalfSums(dtype, Order(only_the_total=True)))
        if _reproduces(mismatch, rounded_once):
            yield Clue(f"a sum is stored in {dtype}: rounding it once gives these values", Pattern.NARROWED)
        else:
            text = f"it adds up in {dtype}: rounding each partial sum to {dtype} gives these values"
            yield Clue(text, Pattern.HALF_SUMS)
        return


def _excess(errors: Errors, imitated: Array) -> float:
    """The output's mean error over the imitation's, or 0 if there are too few finite elements to tell."""
    imitations_error = distance(imitated, errors.exact, errors.dtype)
    finite = np.isfinite(errors.error) & np.isfinite(imitations_error)
    if finite.sum() < _ENOUGH_ELEMENTS:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(errors.error[finite].mean() / imitations_error[finite].mean()))


def _some_order_reproduces(imitate: Callable[[HalfSums], Array | None], mismatch: Mismatch, dtype: str) -> bool:
    one_by_one = HalfSums(dtype, Order())
    imitated = imitate(one_by_one)
    if imitated is None or imitated.shape != mismatch.errors.shape or not one_by_one.longest_sum:
        return False
    if _reproduces(mismatch, imitated):
        return True
    excess = _excess(mismatch.errors, imitated)
    orders = [one for one in other_orders(one_by_one.longest_sum, dtype) if excess <= _MOST_EXCESS[one.rounding]]
    return any(_reproduces(mismatch, imitate(HalfSums(dtype, order))) for order in orders)
