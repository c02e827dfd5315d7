"""Diagnoses outputs that have been compared, without running anything again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..core import dtypes
from ..core.exact import Exact
from ..core.result import Result
from ..core.tensor import Array
from ..core.verdicts import Pattern, Symptom
from ..judge.elements import allowance_of, distance
from ..judge.outputs import Comparison, ToleranceFor
from . import layout, patterns
from .patterns import Clue, Mismatch
from .picture import picture_of


@dataclass
class Reading:
    clues: list[Clue] = field(default_factory=list)
    mismatch: Mismatch | None = None
    """The first output whose values are wrong; `output` is its index."""
    output: int = 0

    @property
    def causes(self) -> list[str]:
        return [clue.text for clue in self.clues]


def _misplaced(got: Array, exact: Exact, tolerance_for: ToleranceFor) -> Clue | None:
    dtype = exact.narrowed_to or got.dtype.name
    allowed = allowance_of(exact, dtype, tolerance_for(dtype))

    def matches(values: Array, window: tuple[slice, ...]) -> bool:
        return bool((distance(values, exact.value[window], dtype) <= allowed[window]).all())

    values = dtypes.widen(got)
    if text := layout.resized(values, exact.value, matches):
        return Clue(text, Pattern.RESIZED)
    with np.errstate(all="ignore"):
        return layout.reordered(values, exact.value, matches)


def _other_tie(got: Array, exact: Array, x: Array | None, axis: object) -> Clue | None:
    """For indices along an axis of x, and for a one-hot mark on it."""
    if x is None or not isinstance(axis, int) or not -x.ndim <= axis < x.ndim or got.shape != exact.shape:
        return None
    if got.shape == x.shape and all(np.isin(y, (0, 1)).all() and (y.sum(axis) == 1).all() for y in (got, exact)):
        got, exact = got.argmax(axis), exact.argmax(axis)
    if got.dtype.kind != "i" or got.ndim not in (x.ndim, x.ndim - 1) or got.min() < 0 or got.max() >= x.shape[axis]:
        return None
    given, right = (index if index.ndim == x.ndim else np.expand_dims(index, axis) for index in (got, exact))
    if np.delete(given.shape, axis).tolist() != np.delete(x.shape, axis).tolist():
        return None
    distinct = (np.diff(np.sort(given, axis), axis=axis) != 0).all()
    if distinct and (np.take_along_axis(x, given, axis) == np.take_along_axis(x, right, axis)).all():
        chosen, due = given[given != right][0], right[given != right][0]
        text = f"a tie is broken differently: index {chosen} holds the same value as {due}, which should win"
        return Clue(text, Pattern.TIE)
    return None


def read(
    outputs: Sequence[Array],
    expected: Sequence[Exact],
    comparisons: Sequence[Comparison],
    tolerance_for: ToleranceFor,
    first_input: Array | None = None,
    axis: object = None,
) -> Reading:
    reading = Reading()
    x = None if first_input is None else dtypes.widen(first_input)
    if len(outputs) != len(expected):
        return reading
    for index, (got, exact, comparison) in enumerate(zip(outputs, expected, comparisons)):
        symptom = comparison.defect.symptom if comparison.defect else None
        values_are_right = symptom in (Symptom.DTYPE, Symptom.PADDED) and comparison.errors is None
        if comparison.passes(tolerance_for) or values_are_right or not got.size:
            continue
        if comparison.errors is not None and replace(comparison, defect=None).passes(tolerance_for):
            continue  # only its errors together are wrong, so every pattern would fit
        found = _other_tie(dtypes.widen(got), exact.value, x, axis)
        found = found or (_misplaced(got, exact, tolerance_for) if exact.review is None else None)
        clues = [found] if found else []
        if comparison.errors is not None and not comparison.what:
            aligned = x if x is not None and x.shape == got.shape else None
            mismatch = Mismatch(comparison.errors, tolerance_for(comparison.errors.dtype), aligned)
            if reading.mismatch is None:
                reading.mismatch, reading.output = mismatch, index
            clues = clues or list(patterns.clues(mismatch))
        elif constant := patterns.constant_output(dtypes.widen(got), exact.value, got.dtype.name):
            clues = [constant]
        reading.clues += [replace(clue, text=comparison.label + clue.text) for clue in clues]
    return reading


def annotated(result: Result, reading: Reading) -> Result:
    return replace(
        result,
        causes=tuple(reading.causes),
        patterns=tuple(dict.fromkeys(str(clue.pattern) for clue in reading.clues if clue.pattern)),
        picture=picture_of(reading.mismatch) if reading.mismatch else None,
    )
