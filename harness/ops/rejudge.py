"""Judges a saved result again, from its evidence."""

from __future__ import annotations

import math
from dataclasses import replace

from ..core.coverage import Coverage, verdict_of
from ..core.result import Extent, Result, Sides
from ..core.tolerance import TERMS
from ..core.verdicts import Verdict
from ..judge import against
from .verdict import Judge


def rejudge(result: Result, judge: Judge) -> Result:
    if result.sides:
        sides = result.sides
        judged = Sides(*(_alone(side, judge) for side in (sides.pair, sides.backend, sides.other)))
        return replace(against.combined(judged), nodes=result.nodes)
    # An op's known issue excused this node because of where it stood in its model, which the result does not say.
    issues = (issue for issue in judge.known_issues.issues if issue.name == result.known_issue)
    if result.check_id and not result.check_id.is_of_an_op and any(issue.is_of_ops for issue in issues):
        return result
    return _alone(result, judge)


def _alone(result: Result, judge: Judge) -> Result:
    return judge.known_issues.applied_to(_under_new_tolerances(result, judge))


def _under_new_tolerances(result: Result, judge: Judge) -> Result:
    if result.evidence is None or not result.evidence.witnesses or result.bit_exact:
        return result
    if result.arithmetic is None:  # its slack is not known
        return result
    others = [tuple(filter(None, (result.against, result.against_runs_as)))] if result.against else []
    tolerance_for = judge.tolerance_for(result.op, result.dtype, result.labels, *others, narrowed_to=result.narrowed_to)
    shares = [(witnesses.used(tolerance_for(witnesses.dtype)), witnesses) for witnesses in result.evidence.witnesses]
    used, worst = max(shares, key=lambda share: share[0])
    tolerance = tolerance_for(worst.dtype)
    if result.tolerance and result.tolerance.same_numbers(tolerance) and math.isclose(used, result.used):
        return replace(result, tolerance=tolerance)
    found = [*result.evidence.firm]
    found += [(w.symptom, f"the worst error is {share:.3g} times its allowance") for share, w in shares if share > 1]
    lines = [line for _, line in found]
    coverage = result.coverage or Coverage(outputs=1, elements_judged=result.elements)
    verdict = verdict_of(coverage, is_wrong=bool(found))
    if verdict is Verdict.NOT_JUDGED:
        lines = [str(coverage.shortfall)]
    if result.verdict is Verdict.FALLBACK:
        verdict, lines = Verdict.FALLBACK, [result.message.partition("\n")[0], *lines]
    # Counting wrong elements needs the tensors. Under a looser tolerance the old share is the most that it can be.
    before = result.tolerance or tolerance
    is_tighter = any(getattr(tolerance, term) < getattr(before, term) for term in TERMS)
    extent = Extent.uncounted(result.extent) if used > 1 and (is_tighter or not result.symptoms) else result.extent
    return replace(
        result,
        verdict=verdict,
        symptoms=tuple(dict.fromkeys(symptom for symptom, _ in found)),
        message="\n".join(lines),
        tolerance=tolerance,
        used=used,
        causes=result.causes if found else (),
        picture=None,
        extent=extent if found else None,
        mismatched=None if found else 0,
    )
