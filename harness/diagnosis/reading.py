"""Diagnoses outputs that have been compared, without running anything again."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ..core import dtypes
from ..core.exact import Exact
from ..core.result import Result
from ..core.tensor import Array
from ..core.verdicts import Pattern, Symptom
from ..judge.elements import allowance_of, distance
from ..judge.judgement import Judgement
from ..judge.outputs import Comparison, Context, ToleranceFor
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


def of_an_output(got: Array, exact: Exact, comparison: Comparison, context: Context, x: Array | None = None) -> Reading:
    """`x` is the op's first input."""
    tolerance_for, errors = context.tolerance_for, comparison.errors
    symptom = comparison.defect.symptom if comparison.defect else None
    values_are_right = symptom in (Symptom.DTYPE, Symptom.PADDED) and errors is None
    if comparison.passes(tolerance_for) or values_are_right or not got.size:
        return Reading()
    if errors is not None and replace(comparison, defect=None).passes(tolerance_for):
        return Reading()  # only its errors together are wrong, so every pattern would fit
    x = None if x is None else dtypes.widen(x)
    found = _other_tie(dtypes.widen(got), exact.value, x, context.attributes.get("axis"))
    found = found or (_misplaced(got, exact, tolerance_for) if exact.review is None else None)
    clues, mismatch = [found] if found else [], None
    if errors is not None and not comparison.what:
        mismatch = Mismatch(errors, tolerance_for(errors.dtype), x if x is not None and x.shape == got.shape else None)
        clues = clues or list(patterns.clues(mismatch))
    elif constant := patterns.constant_output(dtypes.widen(got), exact.value, got.dtype.name):
        clues = [constant]
    return Reading([replace(clue, text=comparison.label + clue.text) for clue in clues], mismatch)


def read(judgement: Judgement, first_input: Array | None = None) -> Reading:
    reading, outputs, expected = Reading(), judgement.outputs, judgement.expected
    for index, name in enumerate(expected if outputs.keys() == expected.keys() else ()):
        own = of_an_output(outputs[name], expected[name], judgement.comparisons[name], judgement.context, first_input)
        reading.clues += own.clues
        if reading.mismatch is None and own.mismatch:
            reading.mismatch, reading.output = own.mismatch, index
    return reading


def annotated(result: Result, reading: Reading) -> Result:
    return replace(
        result,
        causes=tuple(reading.causes),
        patterns=tuple(dict.fromkeys(str(clue.pattern) for clue in reading.clues if clue.pattern)),
        picture=picture_of(reading.mismatch) if reading.mismatch else None,
    )


def diagnosed(judgement: Judgement, first_input: Array | None = None) -> Judgement:
    """The judgement with the causes that its outputs alone show."""
    if not judgement.result.symptoms:
        return judgement
    return replace(judgement, result=annotated(judgement.result, read(judgement, first_input)))
