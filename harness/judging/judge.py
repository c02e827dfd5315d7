"""From a trial to its result: the comparison, the verdict, and the known issue that explains it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from .. import dtypes
from ..catalog.exact import INDEX, Exact, Leeway
from ..config.known_issues import KnownIssue
from ..config.tolerances import Labels, Tolerance, Tolerances
from ..hardware import cpu_features
from ..planning.targets import Target
from ..running.outcome import Failure, Outcome
from ..running.runner import Trial
from ..verdicts import Symptom, Verdict
from ..worker import modules
from ..worker.backend import Node, storage_dtype
from ..worker.wire import Array
from .assessment import assess
from .evidence import Evidence, Witnesses, worst_points
from .outputs import Comparison, Context, ToleranceFor, compare, compare_bits, compare_one
from .result import Result

BIT_EXACT = Tolerance(0.0, 0.0, 0.0, "--bit-exact")


class Judge:
    def __init__(
        self,
        tolerances: Tolerances,
        known_issues: Sequence[KnownIssue] = (),
        required: Collection[str] = (),
        keep_evidence: bool = False,
        bit_exact: bool = False,
    ) -> None:
        self.tolerances = tolerances
        self.known_issues = known_issues
        self.required = required
        self.keep_evidence = keep_evidence
        self.bit_exact = bit_exact
        self.cpu: Collection[str] = cpu_features()
        self._issues_by_op: dict[str, list[KnownIssue]] = {}

    def tolerance_for(self, op: str, under_test: str, backend: Labels, *others: Labels) -> ToleranceFor:
        """For one backend, or for a comparison between several."""
        find = self.tolerances.find

        def tolerance(output_dtype: str) -> Tolerance:
            dtype = under_test if under_test in dtypes.QUANTIZED else output_dtype
            return sum((find(op, other, dtype) for other in others), find(op, backend, dtype))

        return tolerance

    def context(self, trial: Trial, *targets: Target) -> Context:
        """For the check's own backend, or for a comparison between the given ones."""
        check = trial.check
        targets = targets or (check.target,)
        tolerance_for = self.tolerance_for(check.case.name, check.dtype, *(target.labels for target in targets))
        conventions = [name for target in targets for name in target.conventions]
        return Context(storage_dtype(check.dtype), tolerance_for, conventions, check.variant.attributes)

    def issues_covering(self, check_id: str, labels: Sequence[str], versions: Mapping[str, str]) -> list[KnownIssue]:
        op = check_id.partition("/")[0]
        if op not in self._issues_by_op:
            self._issues_by_op[op] = [issue for issue in self.known_issues if issue.names_op(op)]
        ids = [check_id.removesuffix(labels[0]) + label for label in labels]
        return [issue for issue in self._issues_by_op[op] if any(issue.covers(one, versions, self.cpu) for one in ids)]

    def __call__(self, trial: Trial) -> Result:
        result = self.verdict(trial)
        if trial.baseline is None or result.verdict.skipped:
            return self.with_known_issue(result)
        # The reference tells which of the two is off, and so whose known issue this may be.
        other, outcome = trial.baseline
        own = self(replace(trial, baseline=None))
        theirs = self(Trial(replace(trial.check, target=other), trial.sample, outcome))
        wrong = [side for side in (own, theirs) if side.verdict.wrong]
        known = wrong[0].known_issue if wrong and all(side.known_issue for side in wrong) else None
        blame = ("neither", "backend", "against", "both")[own.verdict.wrong + 2 * theirs.verdict.wrong]
        result = replace(result, known_issue=known if result.verdict.wrong else None, blame=blame)
        if result.verdict is Verdict.MISMATCH or (result.verdict is Verdict.PASS and blame == "both"):
            same_runtime = other.backend is trial.check.target.backend and other.options == trial.check.target.options
            return replace(result, message="\n".join([*result.message.splitlines(), _blame(own, theirs, same_runtime)]))
        return result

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
            nodes=_kinds_of(tuple(outcome.nodes)),
            versions=outcome.versions,
            runs_as=check.target.runs_as,
            against_runs_as=trial.baseline[0].runs_as if trial.baseline else None,
            bit_exact=self.bit_exact and trial.baseline is not None,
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
        if result.bit_exact:
            context = replace(context, tolerance_for=lambda _: BIT_EXACT)
        try:
            comparisons = self.comparisons(trial, context)
            saturated = sum(exact.saturated for exact in trial.sample.expected)
        except Exception as error:  # a case's reference can raise anything
            message = f"the case's reference failed: {modules.describe(error)}"
            return replace(result, verdict=Verdict.ERROR, message=message)
        found = assess(comparisons, context.tolerance_for, result.against or "exact")
        fallbacks = fallback_lines(outcome, "") + (
            fallback_lines(trial.baseline[1], f"{result.against}: ") if trial.baseline else []
        )
        result = found.applied_to(result)
        return replace(
            result,
            verdict=Verdict.FALLBACK if fallbacks else result.verdict,
            message="\n".join([*fallbacks, *found.lines, *(_broken_invariants(trial) if found.symptoms else [])]),
            saturated=saturated,
            tolerance=found.tolerance or context.tolerance_for(check.dtype),
            evidence=Evidence(tuple(found.firm), _witnesses(comparisons)) if self.keep_evidence else None,
        )

    def comparisons(self, trial: Trial, context: Context) -> list[Comparison]:
        outputs, expected = trial.outcome.outputs, trial.sample.expected
        if trial.baseline is None:
            return compare(outputs, expected, context)
        other, theirs = trial.baseline[0], trial.baseline[1].outputs
        if self.bit_exact:
            return compare_bits(outputs, theirs, context)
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

    def with_known_issue(self, result: Result) -> Result:
        for issue in self.issues_covering(result.id, result.labels, result.versions) if result.verdict.wrong else ():
            if issue.explains(result.verdict, result.symptoms, result.message, result.used):
                return replace(result, known_issue=issue.name)
        return result

    def covering(self, result: Result) -> dict[str, bool]:
        """For each known issue that covers the check: the note that calls it stale, and whether the check fails."""
        if result.verdict.skipped or result.against:
            return {}
        return {
            f"{issue.where}: the known issue {issue.name} is stale: its checks in this run pass": result.verdict.wrong
            for issue in self.issues_covering(result.id, result.labels, result.versions)
        }

    def stale(self, results: Iterable[Result]) -> list[str]:
        still_fails: dict[str, bool] = {}
        for result in results:
            for note, fails in self.covering(result).items():
                still_fails[note] = still_fails.get(note, False) or fails
        return [note for note, fails in still_fails.items() if not fails]


@lru_cache(maxsize=256)
def _kinds_of(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    """The first of each that differ in more than their names. Results share the tuple."""
    return tuple({replace(node, name=""): node for node in reversed(nodes)}.values())[::-1]


def fallback_lines(outcome: Outcome, label: str) -> list[str]:
    fallen = [node for node in outcome.nodes if node.fallback]
    if not fallen:
        return []
    names = ", ".join(dict.fromkeys(f"{node.name} on the {node.device}" for node in fallen[:3])) + (
        ", ..." if fallen[3:] else ""
    )
    why = next((f" ({node.note})" for node in fallen if node.note), "")
    return [f"{label}{len(fallen)} of {len(outcome.nodes)} nodes did not run on the device asked for: {names}{why}"]


def _broken_invariants(trial: Trial) -> list[str]:
    lines = []
    for invariant in trial.check.case.invariants:
        if invariant.output < len(trial.outcome.outputs):
            output = dtypes.widen(trial.outcome.outputs[invariant.output])
            broken = output[~np.asarray(invariant.holds(output, trial.check.variant)) & (output == output)]
            if broken.size:
                lines.append(
                    f"{broken.size} values, such as {broken[0]:g}, break what must always hold: {invariant.text}"
                )
    return lines


def _blame(own: Result, theirs: Result, same_runtime: bool) -> str:
    states = " and ".join(f"{side.backend} is {'wrong' if side.verdict.wrong else 'right'}" for side in (own, theirs))
    if own.verdict.wrong and theirs.verdict.wrong:
        kind = ", so this is a conversion fault" if same_runtime else ""
        return f"by the float64 reference, both are wrong{kind}: {theirs.message.splitlines()[0]}"
    if theirs.verdict.wrong:
        return f"by the float64 reference, {states}: {theirs.message.splitlines()[0]}"
    kind = ", so this is a device-side fault" if same_runtime and own.verdict.wrong else ""
    return f"by the float64 reference, {states}{kind}"


def _witnesses(comparisons: Sequence[Comparison]) -> tuple[Witnesses, ...]:
    return tuple(
        Witnesses(c.errors.dtype, Symptom.SELECTION if c.what else Symptom.VALUE, worst_points(c.errors))
        for c in comparisons
        if c.errors is not None and dtypes.is_float(c.errors.dtype)
    )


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
