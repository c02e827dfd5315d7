"""Applies a tolerance to compared outputs: the symptoms, the figures, and a sentence that says what is wrong."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..core import dtypes
from ..core.coverage import Coverage
from ..core.result import Extent, Result
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from ..core.verdicts import Symptom
from .elements import Errors, integer_distance
from .outputs import Comparison, Measured, ToleranceFor

_HARD_PHRASES = {
    Symptom.NAN: "are NaN and should not be",
    Symptom.INF: "are infinite and should be finite",
    Symptom.LOST_NAN: "should be NaN and are not",
    Symptom.LOST_INF: "miss the infinity that they should be",
    Symptom.VALUE: "differ",
}


@dataclass
class Assessment:
    """The figures leave out the elements that no tolerance can excuse."""

    symptoms: list[Symptom] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    tolerance: Tolerance | None = None
    used: float = 0.0
    max_error: float = 0.0
    max_ulps: float = 0.0
    mismatched: int = 0
    elements: int = 0
    extent: Extent | None = None
    coverage: Coverage = field(default_factory=Coverage)
    firm: list[tuple[Symptom, str]] = field(default_factory=list)

    def note(self, symptom: Symptom, line: str, firm: bool = True) -> None:
        if firm:
            self.firm.append((symptom, line))
        if symptom not in self.symptoms:
            self.symptoms.append(symptom)
        self.lines.append(line)

    def applied_to(self, result: Result) -> Result:
        return replace(
            result.concluded(self.coverage, bool(self.symptoms), "\n".join(self.lines)),
            symptoms=tuple(self.symptoms),
            tolerance=self.tolerance,
            used=self.used,
            max_error=self.max_error,
            max_ulps=self.max_ulps,
            mismatched=self.mismatched,
            elements=self.elements,
            extent=self.extent,
        )


def assess(
    comparisons: Sequence[Comparison], tolerance_for: ToleranceFor, exact_word: str = "exact", counts_nan: bool = True
) -> Assessment:
    assessment = Assessment()
    for comparison in comparisons:
        if comparison.defect:
            assessment.note(comparison.defect.symptom, comparison.label + comparison.defect.message)
        errors = comparison.errors or comparison.large
        if errors is None:  # its shape or its selection was judged as a whole
            assessment.coverage += Coverage(outputs=1, rejects_zeros=True)
        elif 0 in errors.shape:
            assessment.coverage += Coverage(outputs=1)
        else:
            tolerance = tolerance_for(errors.dtype)
            assessment.coverage += errors.coverage(tolerance, counts_nan)
            _add(assessment, comparison, errors, tolerance, exact_word)
    if any(comparison.is_outside_domain for comparison in comparisons):
        assessment.coverage = replace(assessment.coverage, is_outside_domain=True)
    return assessment


def _add(assessment: Assessment, comparison: Comparison, errors: Measured, tolerance: Tolerance, word: str) -> None:
    tally, total, noun = errors.tally(tolerance), math.prod(errors.shape), comparison.what or "values"
    assessment.elements += total
    assessment.mismatched += tally.wrong + sum(count for count, _ in tally.hard.values())
    if comparison.errors is not None and (tally.wrong or tally.hard):
        assessment.extent = _extent_of(comparison.errors, tolerance).worst_of(assessment.extent)

    def element(flat: int, one: Errors) -> str:
        place = ", ".join(str(int(index)) for index in np.unravel_index(flat, errors.shape))
        got, exact = (number(values.flat[0], errors.dtype) for values in (one.got, one.exact))
        prefix = f"at [{place}] " if place and not comparison.what else ""
        return f"{prefix}got {got}, {word} {exact}"

    for symptom, (count, first) in tally.hard.items():
        line = (
            f"{comparison.label}{count} of {total} {noun} {_HARD_PHRASES[symptom]}: {element(first, errors.at(first))}"
        )
        assessment.note(Symptom.SELECTION if comparison.what else symptom, line)
    if not dtypes.is_float(errors.dtype) and not tally.max_error:
        return
    if assessment.tolerance is None or tally.used > assessment.used:
        assessment.tolerance, assessment.used = tolerance, tally.used
    assessment.max_error = max(assessment.max_error, tally.max_error)
    assessment.max_ulps = max(assessment.max_ulps, tally.max_ulps)
    if tally.wrong:
        one = errors.at(tally.worst)
        line = (
            f"{comparison.label}{tally.wrong} of {total} {noun} are outside the tolerance; the worst "
            f"{element(tally.worst, one)}: off by {one.error.item():.3g}, allowed {one.allowance(tolerance).item():.3g}"
        )
        assessment.note(Symptom.SELECTION if comparison.what else Symptom.VALUE, line, firm=False)


def _extent_of(errors: Errors, tolerance: Tolerance) -> Extent:
    """How much of an output is wrong, and how badly."""
    wrong = errors.used(tolerance) > 1
    got, exact = errors.got.astype("float64"), errors.exact.astype("float64")
    is_float = dtypes.is_float(errors.dtype)
    integer_errors = np.zeros(0) if is_float else integer_distance(errors.got[wrong], errors.exact[wrong])
    with np.errstate(all="ignore"):
        distance = np.abs(got - exact)
        largest_error = distance[wrong & np.isfinite(distance)].max(initial=0.0)
        largest_value = np.abs(exact[np.isfinite(exact)]).max(initial=0.0)
        return Extent(
            share=float(wrong.mean()),
            gross_share=_gross_share(got, exact, wrong, errors.allowance(tolerance), errors.dtype),
            integer_error=float(integer_errors.max(initial=0.0)),
            out_of_range=bool(largest_error > 2 * largest_value),
        )


def _gross_share(got: Array, exact: Array, wrong: Array, allowance: Array, dtype: str) -> float:
    """Among the elements that are large enough to tell, the share that is off by half its value or more."""
    is_telling = (np.abs(exact) > allowance) | (wrong & ~np.isfinite(got) & np.isfinite(exact))
    if dtypes.is_float(dtype):  # the largest finite number is close to an infinity
        top = dtypes.limits(dtype).max
        got, exact = np.clip(got, -top, top), np.clip(exact, -top, top)
    close = np.abs(got - exact) < np.abs(exact) / 2
    gross = wrong & is_telling & ~close
    return float(gross.sum() / max(is_telling.sum(), 1))


def number(value: float, dtype: str) -> str:
    """The value as text, with enough digits to tell neighbours of the dtype apart."""
    if not dtypes.is_float(dtype):
        return str(value)
    digits = {"float64": 17, "float32": 9}.get(dtype, 6)
    return f"{value:.{digits}g}"
