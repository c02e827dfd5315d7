"""How much a failed check matters to somebody who runs a model."""

from __future__ import annotations

from enum import StrEnum

from ..core import dtypes
from ..core.result import Result
from ..core.tolerance import Tolerance
from ..core.verdicts import Pattern, Symptom, Verdict


class Harm(StrEnum):
    """The kinds of failure, worst first. A wrong value is silent, so it outranks an error."""

    OWN_FAULT = "a fault of opdiff's own"
    ORDINARY = "wrong on ordinary inputs"
    LARGE = "wrong on large or offset inputs"
    PRECISION = "lost precision"
    SPECIAL = "wrong at NaN, infinity or subnormals"
    NO_RESULT = "no result"
    FALLBACK = "ran on another device"

    @property
    def rank(self) -> int:
        return list(Harm).index(self)

    @property
    def is_wrong_output(self) -> bool:
        return self in (Harm.ORDINARY, Harm.LARGE, Harm.PRECISION, Harm.SPECIAL)


# Any other input class counts as ordinary, a user's own too.
_LARGE_CLASSES = {
    "offset",
    "wide",
    "large",
    "huge",
    "negative",
    "loud",
    "late-peak",
    "masked-negative",
    "every-value",
    "saturating",
    "extremes",
    "large-scores",
    "large-values",
    "offset-values",
    "past-2e24",
    "past-2e31",
    "past-2e53",
}
_SPECIAL_CLASSES = {"nan", "inf", "minus-inf", "all-inf", "all-minus-inf", "only-minus-inf", "landmarks", "subnormal"}
_SPECIAL_PATTERNS = {Pattern.SPECIAL_INPUTS, Pattern.SUBNORMALS}

_ROUNDINGS = 16
_THREE_DIGITS = 1e-3
_QUANTIZED_ALLOWANCES = 8
_FEW_GROSS_ERRORS = 0.25


def input_class(result: Result) -> str:
    """The input class in a check's id, or "" for a result that is no check of an op."""
    check = result.check_id
    return check.input_class if check and check.is_of_an_op else ""


def harm_of_inputs(result: Result) -> Harm:
    if input_class(result) in _SPECIAL_CLASSES:
        return Harm.SPECIAL
    is_large = input_class(result) in _LARGE_CLASSES or input_class(result).endswith(("-offset", "-large"))
    return Harm.LARGE if is_large else Harm.ORDINARY


def is_imprecise(result: Result) -> bool:
    """Whether every error is of the size that a few more roundings would give, or leaves three digits right."""
    if result.symptoms != (Symptom.VALUE,) or result.evidence is None or result.evidence.firm:
        return False
    has_few_gross_errors = result.extent is None or result.extent.gross_share <= _FEW_GROSS_ERRORS
    if result.dtype in dtypes.QUANTIZED:
        return has_few_gross_errors and result.used <= _QUANTIZED_ALLOWANCES
    for witnesses in result.evidence.witnesses:
        roundings = _ROUNDINGS * dtypes.limits(witnesses.dtype).eps
        # Small values that have lost every digit are imprecise only if the op's own terms are that much larger.
        absolute = roundings if has_few_gross_errors else 0.0
        if witnesses.used(Tolerance(absolute, roundings + _THREE_DIGITS, roundings, "")) > 1:
            return False
    return True


def harm_of(result: Result) -> Harm:
    if result.own_fault:
        return Harm.OWN_FAULT
    if result.verdict is Verdict.FALLBACK and not result.symptoms:
        return Harm.FALLBACK
    if result.verdict not in (Verdict.MISMATCH, Verdict.FALLBACK):
        return Harm.NO_RESULT
    only_lost_specials = bool(result.symptoms) and set(result.symptoms) <= {Symptom.LOST_NAN, Symptom.LOST_INF}
    only_at_specials = not _SPECIAL_PATTERNS.isdisjoint(result.patterns or ())
    if only_lost_specials or only_at_specials or harm_of_inputs(result) is Harm.SPECIAL:
        return Harm.SPECIAL
    return Harm.PRECISION if is_imprecise(result) else harm_of_inputs(result)
