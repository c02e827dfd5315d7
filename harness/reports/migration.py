"""Brings a result that another release saved into today's form. Nothing past this door knows of older files."""

from __future__ import annotations

import re
from dataclasses import replace

from ..core.result import Result, Sides
from ..core.verdicts import Pattern, Symptom, Verdict

_SENTENCES = {
    Pattern.ZEROS: r"every value of the output is (-?0|False)$",
    Pattern.CONSTANT: r"every value of the output is (?!-?0$)-?\d",
    Pattern.INPUT_UNCHANGED: "the output is the input, unchanged",
    Pattern.LOST_NAN: "NaN is lost",
    Pattern.SPECIAL_INPUTS: "it is wrong only where the input is NaN or infinite",
    Pattern.SUBNORMALS: "subnormal results are flushed",
    Pattern.TIE: "a tie is broken differently",
    Pattern.TAIL: "only the tail is wrong",
    Pattern.FACTOR: "the output is the exact value times",
    Pattern.OFFSET: "the output is off by a constant",
}
_KNOWN = {pattern.value for pattern in Pattern}
"""A later opdiff may save patterns that this one lacks."""
_UNSOUND = re.compile("it was computed in|is narrowed to float16|saturates at|right, but permuted")
"""opdiff 0.1 also said these of outputs that fit them by chance."""
_UNTESTED = " (a guess)"


def _with_patterns(result: Result) -> Result:
    """opdiff 0.1 saved only sentences, and looked for fewer patterns."""
    if result.patterns is not None:
        known = tuple(pattern for pattern in result.patterns if pattern.partition(":")[0] in _KNOWN)
        return result if known == result.patterns else replace(result, patterns=known)
    if not result.causes:
        return result
    patterns = tuple(
        str(pattern)
        for pattern, sentence in _SENTENCES.items()
        if any(re.search(sentence, cause) for cause in result.causes)
    )
    causes = tuple(
        cause.removesuffix(_UNTESTED) + _UNTESTED if _UNSOUND.search(cause) else cause for cause in result.causes
    )
    return replace(result, causes=causes, patterns=patterns or None, partly_diagnosed=bool(patterns))


def _with_arithmetic(result: Result) -> Result:
    """opdiff 0.1 allowed for TF32 and reduced sums in its tolerances, so there the arithmetic stays unknown."""
    if result.arithmetic is not None or result.evidence is None:
        return result
    labels = filter(None, (*result.labels, result.against, result.against_runs_as))
    is_unknown = any("tf32=on" in label or "reduced=on" in label for label in labels)
    return result if is_unknown else replace(result, arithmetic=())


def _side(result: Result, backend: str, runs_as: str | None, is_wrong: bool) -> Result:
    side = Result(result.id.removesuffix(result.backend) + backend, result.op, backend, result.dtype, Verdict.PASS)
    side = replace(side, seed=result.seed, versions=result.versions, runs_as=runs_as)
    if not is_wrong:
        return side
    if result.verdict.wrong:
        return replace(side, verdict=result.verdict, symptoms=result.symptoms, message=result.message)
    message = f"{backend} is wrong; run the check again to see how"
    return replace(side, verdict=Verdict.MISMATCH, symptoms=(Symptom.VALUE,), message=message)


def _with_sides(result: Result) -> Result:
    """opdiff 0.1 saved which side the reference found wrong, but not how wrong."""
    if result.against is None or result.sides:
        return result
    pair = replace(result, message=result.message.partition("by the float64 reference")[0].rstrip())
    is_wrong = result.blame in ("backend", "both") if result.blame else result.verdict.wrong
    backend = _side(pair, result.backend, result.runs_as, is_wrong)
    other = _side(pair, result.against, result.against_runs_as, result.blame in ("against", "both"))
    return replace(result, sides=Sides(pair, backend, other))


def upgraded(result: Result) -> Result:
    return _with_sides(_with_arithmetic(_with_patterns(result)))
