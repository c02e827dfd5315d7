"""Tests whether a norm takes its variance in one pass, as E[x^2] - E[x]^2.

That difference cancels when the mean is large, so each row is divided by a deviation that is wrong by the rounding of
E[x^2]. The test reads from the output which variance each row was given. It needs no order of summation.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .. import dtypes
from ..running.runner import Sample
from ..verdicts import Pattern
from ..worker.wire import Array
from .clue import Clue
from .experiments import exact_output
from .patterns import Mismatch

_ULPS = (1 / 16, 32)
"""The least and the most by which E[x^2] - E[x]^2 is taken to be off, in ulps of E[x^2]."""


@dataclass(frozen=True)
class _Norm:
    """A reference that standardizes runs of its first input. Each array has one row for each run."""

    x: Array
    bias: Array
    scaled: Array
    """The exact output without the bias."""


def _as_norm(sample: Sample) -> _Norm | None:
    """Finds the runs and the bias by giving the reference other inputs, so that it works for anybody's case."""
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


def _variance_errors(norm: _Norm, mismatch: Mismatch) -> Array | None:
    """For each finite row, the variance that it was given minus the right one. None if no variance gives some row."""
    got = mismatch.errors.got.reshape(norm.x.shape) - norm.bias
    allowed = mismatch.allowed.reshape(norm.x.shape)
    errors = []
    for x, scaled, row, allowance in zip(norm.x, norm.scaled, got, allowed):
        if not np.isfinite(row).any():  # the root of a variance that came out negative
            errors.append(-x.var())
            continue
        centred = x - x.mean()
        usable = centred != 0
        if not np.isfinite(row).all() or usable.sum() < 4:
            return None
        factor = _factor(scaled[usable], centred[usable], row[usable], allowance[usable])
        if factor is None:
            return None
        errors.append(x.var() / factor**2 - x.var())
    return np.array(errors)


def clues(sample: Sample, mismatch: Mismatch) -> Iterator[Clue]:
    with np.errstate(all="ignore"):
        norm = _as_norm(sample)
        errors = _variance_errors(norm, mismatch) if norm else None
    if norm is None or errors is None or len(errors) < 2:
        return
    mean_squares, variances = np.square(norm.x).mean(1), norm.x.var(1)
    cancels = (mean_squares > 16 * variances).all()
    # A wrong epsilon is the same error in every row, and a wrong divisor the same share. Rounding is neither.
    is_irregular = all(np.std(each) > np.abs(each).mean() / 8 for each in (errors, errors / variances))
    for dtype in dict.fromkeys((mismatch.errors.dtype, "float32")):
        ulps = np.abs(errors / dtypes.ulp(mean_squares, dtype)).max()
        if cancels and is_irregular and _ULPS[0] <= ulps <= _ULPS[1]:
            text = (
                f"it takes the variance in one pass, as E[x^2] - E[x]^2: each row is right for a variance that is off "
                f"by the rounding of E[x^2] in {dtype}"
            )
            yield Clue(text, Pattern.ONE_PASS_VARIANCE)
            return
