"""Judges a saved result again, from its evidence."""

from __future__ import annotations

from dataclasses import replace

from ..verdicts import Verdict
from .judge import Judge
from .result import Result


def rejudge(result: Result, judge: Judge) -> Result:
    judged = _under_new_tolerances(result, judge)
    if result.against:  # which side is wrong was settled when it ran
        return judged if judged.verdict.wrong and judge.known_issues else replace(judged, known_issue=None)
    return judge.with_known_issue(replace(judged, known_issue=None))


def _under_new_tolerances(result: Result, judge: Judge) -> Result:
    if (
        result.evidence is None
        or not result.evidence.witnesses
        or result.bit_exact
        or result.verdict is Verdict.FALLBACK
    ):
        return result
    others = [tuple(filter(None, (result.against, result.against_runs_as)))] if result.against else []
    tolerance_for = judge.tolerance_for(result.op, result.dtype, result.labels, *others)
    shares = [(witnesses.used(tolerance_for(witnesses.dtype)), witnesses) for witnesses in result.evidence.witnesses]
    used, worst = max(shares, key=lambda share: share[0])
    tolerance = tolerance_for(worst.dtype)
    if len(shares) == 1 and result.tolerance and replace(result.tolerance, source=tolerance.source) == tolerance:
        return replace(result, tolerance=tolerance)
    found = [*result.evidence.firm]
    found += [(w.symptom, f"the worst error is {share:.3g} times its allowance") for share, w in shares if share > 1]
    return replace(
        result,
        verdict=Verdict.MISMATCH if found else Verdict.PASS,
        symptoms=tuple(dict.fromkeys(symptom for symptom, _ in found)),
        message="\n".join(line for _, line in found),
        tolerance=tolerance,
        used=used,
        causes=(),
        picture=None,
        mismatched=None if found else 0,
    )
