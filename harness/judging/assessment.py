"""Applies a tolerance to compared outputs: the symptoms, the figures, and a sentence that says what is wrong."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .. import dtypes
from ..config.tolerances import Tolerance
from ..verdicts import Symptom, Verdict
from ..worker.wire import Array
from .elements import Errors
from .outputs import Comparison, ToleranceFor
from .result import Result

_HARD = {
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

    firm: list[tuple[Symptom, str]] = field(default_factory=list)

    def note(self, symptom: Symptom, line: str, firm: bool = True) -> None:
        if firm:
            self.firm.append((symptom, line))
        if symptom not in self.symptoms:
            self.symptoms.append(symptom)
        self.lines.append(line)

    def applied_to(self, result: Result) -> Result:
        return replace(
            result,
            verdict=Verdict.MISMATCH if self.symptoms else Verdict.PASS,
            message="\n".join(self.lines),
            symptoms=tuple(self.symptoms),
            tolerance=self.tolerance,
            used=self.used,
            max_error=self.max_error,
            max_ulps=self.max_ulps,
            mismatched=self.mismatched,
            elements=self.elements,
        )


def assess(comparisons: Sequence[Comparison], tolerance_for: ToleranceFor, exact_word: str = "exact") -> Assessment:
    assessment = Assessment()
    for comparison in comparisons:
        if comparison.finding:
            assessment.note(comparison.finding.symptom, comparison.label + comparison.finding.message)
        if comparison.errors is not None and comparison.errors.got.size:
            _add(assessment, comparison, comparison.errors, tolerance_for(comparison.errors.dtype), exact_word)
    return assessment


def _add(assessment: Assessment, comparison: Comparison, errors: Errors, tolerance: Tolerance, word: str) -> None:
    used = errors.used(tolerance)
    total = used.size
    assessment.elements += total
    assessment.mismatched += int((used > 1).sum())
    noun = comparison.what or "values"

    def element(flat: int) -> str:
        place = ", ".join(str(int(index)) for index in np.unravel_index(flat, used.shape))
        got, exact = (number(values.flat[flat], errors.dtype) for values in (errors.got, errors.exact))
        return f"{f'at [{place}] ' if place and not comparison.what else ''}got {got}, {word} {exact}"

    for symptom, mask in errors.hard().items():
        line = f"{comparison.label}{int(mask.sum())} of {total} {noun} {_HARD[symptom]}: {element(int(mask.argmax()))}"
        assessment.note(Symptom.SELECTION if comparison.what else symptom, line)
    if not dtypes.is_float(errors.dtype):
        return
    soft = np.isfinite(used)
    used, error = np.where(soft, used, 0.0), np.where(soft, errors.error, 0.0)
    worst = int(used.argmax())
    if assessment.tolerance is None or used.flat[worst] > assessment.used:
        assessment.tolerance, assessment.used = tolerance, float(used.flat[worst])
    assessment.max_error = max(assessment.max_error, float(error.max()))
    assessment.max_ulps = max(assessment.max_ulps, float(ulps(errors, error).max()))
    if used.flat[worst] > 1:
        allowed = errors.allowance(tolerance).flat[worst]
        line = (
            f"{comparison.label}{int((used > 1).sum())} of {total} {noun} are outside the tolerance; "
            f"the worst {element(worst)}: off by {error.flat[worst]:.3g}, allowed {allowed:.3g}"
        )
        assessment.note(Symptom.SELECTION if comparison.what else Symptom.VALUE, line, firm=False)


def ulps(errors: Errors, error: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.minimum(error / dtypes.ulp(errors.exact, errors.dtype), sys.float_info.max))


def number(value: float, dtype: str) -> str:
    """With enough digits to tell neighbours of the dtype apart."""
    if not dtypes.is_float(dtype):
        return str(value)
    return f"{value:.{ {'float64': 17, 'float32': 9}.get(dtype, 6) }g}"
