"""From a trial to its result: the comparison, the verdict, and the known issue that explains it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from .. import dtypes
from ..catalog.exact import INDEX, Exact, Leeway
from ..config.known_issues import KnownIssue
from ..config.tolerances import Tolerance, Tolerances
from ..hardware import cpu_features
from ..planning.targets import Target
from ..running.outcome import Failure, Outcome
from ..running.runner import Trial
from ..verdicts import Verdict
from ..worker import modules
from ..worker.wire import Array
from .assessment import assess
from .outputs import Comparison, Context, compare, compare_one
from .result import Result


class Judge:
    def __init__(
        self, tolerances: Tolerances, known_issues: Sequence[KnownIssue] = (), required: Collection[str] = ()
    ) -> None:
        self.tolerances = tolerances
        self.known_issues = known_issues
        self.required = required
        self.cpu: Collection[str] = cpu_features()

    def context(self, trial: Trial, *targets: Target) -> Context:
        """For the check's own backend, or for a comparison between the given ones."""
        check = trial.check
        first, *others = targets or (check.target,)

        def tolerance_for(dtype: str) -> Tolerance:
            tolerance = self.tolerances.find(check.case.name, first.label, dtype)
            return sum((self.tolerances.find(check.case.name, other.label, dtype) for other in others), tolerance)

        conventions = [name for target in (first, *others) for name in target.conventions]
        return Context(check.dtype, tolerance_for, conventions, check.variant.attributes)

    def __call__(self, trial: Trial) -> Result:
        return self.with_known_issue(self.verdict(trial), trial.baseline[1] if trial.baseline else None)

    def verdict(self, trial: Trial) -> Result:
        check, outcome = trial.check, trial.outcome
        result = Result(
            check.id,
            check.case.name,
            check.target.label,
            check.dtype,
            Verdict.PASS,
            check.seed,
            precision="+".join(sorted({node.precision for node in outcome.nodes if node.precision})),
            device="+".join(sorted({node.device for node in outcome.nodes})),
            versions=outcome.versions,
            against=trial.baseline[0].label if trial.baseline else None,
            required=check.target.name in self.required,
            seconds=round(outcome.seconds, 5),
        )
        failure = outcome.failure or _baseline_failure(trial)
        if failure:
            if trial.baseline and not outcome.failure:
                result = replace(result, required=trial.baseline[0].name in self.required)
            return replace(result, verdict=failure.verdict, message=failure.message)
        context = self.context(trial, check.target, *trial.baseline[:1]) if trial.baseline else self.context(trial)
        try:
            comparisons = self.comparisons(trial, context)
        except Exception as error:  # a case's reference can raise anything
            message = f"the case's reference failed: {modules.describe(error)}"
            return replace(result, verdict=Verdict.ERROR, message=message)
        found = assess(comparisons, context.tolerance_for, result.against or "exact")
        return replace(
            result,
            verdict=Verdict.MISMATCH if found.symptoms else Verdict.PASS,
            message="\n".join(found.lines),
            symptoms=tuple(found.symptoms),
            tolerance=found.tolerance or context.tolerance_for(check.dtype),
            used=found.used,
            max_error=found.max_error,
            max_ulps=found.max_ulps,
            mismatched=found.mismatched,
            elements=found.elements,
        )

    def comparisons(self, trial: Trial, context: Context) -> list[Comparison]:
        outputs, expected = trial.outcome.outputs, trial.sample.expected
        if trial.baseline is None:
            return compare(outputs, expected, context)
        other, theirs = trial.baseline[0], trial.baseline[1].outputs
        if len(theirs) != len(expected):
            expected = [Exact(np.zeros(()))] * len(theirs)
        own_context, their_context = self.context(trial), self.context(trial, other)

        def both_select_rightly(index: int, exact: Exact) -> bool:
            sides = ((outputs, own_context), (theirs, their_context))
            return exact.review is not None and all(
                index < len(side) and compare_one(side[index], exact, its).passes(its.tolerance_for)
                for side, its in sides
            )

        standards = [
            _as_standard(outputs[index] if both_select_rightly(index, exact) else theirs[index], exact)
            for index, exact in enumerate(expected)
        ]
        return compare(outputs, standards, context)

    def with_known_issue(self, result: Result, baseline: Outcome | None = None) -> Result:
        if not result.verdict.wrong:
            return result
        sides = [(result.id, result.versions)]
        if baseline and result.against:
            sides.append((result.id.removesuffix(result.backend) + result.against, baseline.versions))
        for issue in self.known_issues:
            covered = any(issue.covers(check_id, versions, self.cpu) for check_id, versions in sides)
            if covered and issue.explains(result.verdict, result.symptoms, result.message, result.used):
                return replace(result, known_issue=issue.name)
        return result

    def covering(self, result: Result) -> dict[str, bool]:
        """For each known issue that covers the check: the note that calls it stale, and whether the check fails."""
        if result.verdict.skipped or result.against:
            return {}
        return {
            f"{issue.where}: the known issue {issue.name} is stale: its checks in this run pass": result.verdict.wrong
            for issue in self.known_issues
            if issue.covers(result.id, result.versions, self.cpu)
        }

    def stale(self, results: Iterable[Result]) -> list[str]:
        still_fails: dict[str, bool] = {}
        for result in results:
            for note, fails in self.covering(result).items():
                still_fails[note] = still_fails.get(note, False) or fails
        return [note for note, fails in still_fails.items() if not fails]


def _baseline_failure(trial: Trial) -> Failure | None:
    if trial.baseline is None or trial.baseline[1].failure is None:
        return None
    failure = trial.baseline[1].failure
    return Failure(failure.verdict, f"{trial.baseline[0].label}, the backend to compare with: {failure.message}")


def _as_standard(output: Array, exact: Exact) -> Exact:
    """Another backend's output in the place of the exact value, with the reference's scale and open results."""
    value = dtypes.widen(output)
    dtype = INDEX if exact.dtype == INDEX else output.dtype.name
    if value.shape != exact.value.shape:
        return Exact(value, dtype=dtype)
    plain = [Leeway(one.where, exact.value, one.under) for one in exact.leeway]
    return Exact(value, exact.scale, exact.stored, dtype, (*exact.leeway, *plain))
