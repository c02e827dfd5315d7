"""Tests whether a norm takes its variance in one pass, as E[x^2] - E[x]^2.

That difference cancels when the mean is large, so each row is divided by a deviation that is wrong by the rounding of
E[x^2]. The test reads from the output which variance each row was given. Adding the square of the mean back must give a
number of the working type, which a variance that is wrong for another reason does not. It needs no order of summation.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...core import dtypes
from ...core.tensor import Array
from ...core.verdicts import Pattern
from ...diagnosis.patterns import Clue, Mismatch
from ..runner import SharedInputs
from .experiments import exact_output

_MOST_ULPS = 64
"""The most by which E[x^2] - E[x]^2 is taken to be off, in ulps of E[x^2]."""
_MEAN_ULPS = 8
"""The most by which the kernel's mean is taken to be off."""
_OFF_THE_GRID = 0.005
"""The share of a step by which E[x^2] may miss a number of the working type."""
_FEWEST_ROWS = 2


@dataclass(frozen=True)
class _Norm:
    """A reference that standardizes runs of its first input. Each array has one row for each run."""

    x: Array
    bias: Array
    scaled: Array
    """The exact output without the bias."""


def _as_norm(sample: SharedInputs) -> _Norm | None:
    """Finds the runs and the bias by giving the reference other inputs, so that it works for anybody's case."""
    if not sample.inputs:
        return None
    name, given = next(iter(sample.inputs.items()))
    x, exact = dtypes.widen(given), sample.expected[0].value
    if x.shape != exact.shape or x.dtype.kind != "f" or not np.isfinite(x).all():
        return None

    def output_for(values: Array) -> Array:
        output = exact_output(sample, {**sample.inputs, name: values}, 0)
        return output if output is not None and output.shape == x.shape else np.full(x.shape, np.nan)

    moved = x.copy()
    moved.flat[0] += 1 + abs(x.flat[0])
    changed = np.flatnonzero(output_for(moved) != exact)
    length = int(changed.max(initial=0)) + 1
    if length < 4 or x.size % length:
        return None
    rows = x.reshape(-1, length)
    centred = rows - rows.mean(1, keepdims=True)
    bias = output_for(np.zeros_like(x))
    ignores_the_mean = np.allclose(output_for(centred.reshape(x.shape)), exact, atol=1e-9)
    is_odd = np.allclose(output_for(-x) - bias, bias - exact, atol=1e-9)  # a softmax ignores the mean too
    if not (ignores_the_mean and is_odd):
        return None
    return _Norm(rows, bias.reshape(rows.shape), (exact - bias).reshape(rows.shape))


def _factor(scaled: Array, centred: Array, got: Array, allowed: Array) -> float | None:
    """The factor on one row's exact values that gives `got`, if there is one. The mean may be off a little too."""
    basis = np.stack([scaled, scaled / centred], axis=1)
    factor, shift = np.linalg.lstsq(basis, got, rcond=None)[0]
    fits = factor > 0 and (np.abs(got - basis @ [factor, shift]) <= allowed * max(factor, 1)).all()
    shift_matters = (np.abs(shift * basis[:, 1]) > allowed).any()
    mostly_the_mean = shift_matters and abs(shift) > abs(factor - 1) * centred.std()
    return float(factor) if fits and not mostly_the_mean else None


def _implied_variances(norm: _Norm, mismatch: Mismatch) -> Array | None:
    """The variance that each row was given. None if no variance gives some row."""
    got = mismatch.errors.got.reshape(norm.x.shape) - norm.bias
    allowed = mismatch.allowed.reshape(norm.x.shape)
    variances = []
    for x, scaled, row, allowance in zip(norm.x, norm.scaled, got, allowed):
        if not np.isfinite(row).any():  # the root of a variance that came out negative
            variances.append(np.nan)
            continue
        centred = x - x.mean()
        usable = centred != 0
        if not np.isfinite(row).all() or usable.sum() < 4:
            return None
        factor = _factor(scaled[usable], centred[usable], row[usable], allowance[usable])
        if factor is None:
            return None
        variances.append(x.var() / factor**2)
    return np.array(variances)


def _is_difference_of_squares(variances: Array, x: Array, dtype: str, precision: float) -> bool:
    """Whether each variance is a rounded E[x^2], or a rounded sum over n, minus the square of a rounded mean."""
    length = x.shape[1]
    mean = dtypes.rounded(x.mean(1, keepdims=True), dtype)
    means = mean + np.arange(-_MEAN_ULPS, _MEAN_ULPS + 1) * dtypes.ulp(mean, dtype)
    mean_square = np.square(x).mean(1, keepdims=True)
    steps = (dtypes.ulp(mean_square, dtype), dtypes.ulp(mean_square * length, dtype) / length)
    # A fused multiply-add does not round the square. With a sum in its place, n times the square is rounded.
    squares = (
        dtypes.rounded(means**2, dtype),
        means**2,
        dtypes.rounded(means**2 * length, dtype) / length,
    )
    forms = list(itertools.product(steps, squares))
    if np.isfinite(variances).sum() == _FEWEST_ROWS:  # two rows would fit one of the other forms by chance
        forms = forms[:1]
    for step, square in forms:
        in_steps = (variances[:, None] + square) / step
        doubt = _OFF_THE_GRID + precision * variances[:, None] / step
        on_the_grid = (np.abs(in_steps - np.round(in_steps)) <= doubt) & (doubt < 4 * _OFF_THE_GRID)
        if (on_the_grid.any(1) | np.isnan(variances)).all():
            return True
    return False


def _working_type(norm: _Norm, variances: Array, output_dtype: str) -> str | None:
    """The type in which a variance in one pass gives these, if there is one."""
    mean_squares, right = np.square(norm.x).mean(1), norm.x.var(1)
    if np.isfinite(variances).sum() < _FEWEST_ROWS:
        return None
    for dtype in dict.fromkeys((output_dtype, "float32")):
        ulps = dtypes.ulp(mean_squares, dtype)
        is_near = (np.abs(np.nan_to_num(variances) - right) <= _MOST_ULPS * ulps).all()
        if is_near and _is_difference_of_squares(variances, norm.x, dtype, dtypes.limits(output_dtype).eps):
            return dtype
    return None


def clues(sample: SharedInputs, mismatch: Mismatch) -> Iterator[Clue]:
    with np.errstate(all="ignore"):
        norm = _as_norm(sample)
        variances = _implied_variances(norm, mismatch) if norm else None
        if norm is None or variances is None:
            return
        dtype = _working_type(norm, variances, mismatch.errors.dtype)
    if dtype:
        text = f"it takes the variance in one pass: each row is right for E[x^2] - E[x]^2, as rounded in {dtype}"
        yield Clue(text, Pattern.ONE_PASS_VARIANCE)
