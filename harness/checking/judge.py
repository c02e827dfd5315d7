"""From a trial to its result: the comparison, the verdict, and the known issue that explains it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ..config.known_issues import KnownIssue
from ..config.tolerances import Labels, Tolerances
from ..core import dtypes
from ..core.evidence import Evidence, Witnesses
from ..core.exact import INDEX, Exact, Leeway
from ..core.outcome import Failure
from ..core.placement import PlacedNode
from ..core.result import Result, Sides
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from ..core.verdicts import Symptom, Verdict
from ..hardware import cpu_features
from ..judging.assessment import assess
from ..judging.evidence import worst_points
from ..judging.fallbacks import fallback_lines
from ..judging.known import KnownIssues
from ..judging.outputs import Comparison, Context, ToleranceFor, compare, compare_bits, compare_one
from ..planning.targets import Target
from ..running.runner import Trial, case_failure
from ..worker.backend import storage_dtype
from . import against

BIT_EXACT = Tolerance(0.0, 0.0, 0.0, "--bit-exact")

Diagnose = Callable[[Trial, "Judge", Result], Result]
"""Adds the causes to a mismatch with the reference."""


class Judge:
    def __init__(
        self,
        tolerances: Tolerances,
        known_issues: Sequence[KnownIssue] = (),
        required: Collection[str] = (),
        keep_evidence: bool = False,
        bit_exact: bool = False,
        cpu: Collection[str] | None = None,
    ) -> None:
        """`cpu` holds the features of the CPU on which the checks ran, if that is not this one."""
        self.tolerances = tolerances
        self.known_issues = KnownIssues(known_issues, cpu_features() if cpu is None else cpu)
        self.required = required
        self.keep_evidence = keep_evidence
        self.bit_exact = bit_exact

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

    def __call__(self, trial: Trial, diagnose: Diagnose | None = None) -> Result:
        """The diagnosis comes before the known issues, since one of those may ask for a pattern."""
        if trial.baseline is None:
            result = self.verdict(trial)
            if diagnose and result.symptoms:
                result = diagnose(trial, self, result)
            return self.known_issues.applied_to(result)
        other, outcome = trial.baseline
        sides = Sides(
            pair=self.known_issues.applied_to(self.verdict(trial)),
            backend=self(replace(trial, baseline=None), diagnose),
            other=self(Trial(replace(trial.check, target=other), trial.sample, outcome), diagnose),
        )
        return against.combined(sides)

    def verdict(self, trial: Trial) -> Result:
        check, outcome = trial.check, trial.outcome
        result = Result(
            check.id,
            check.case.name,
            check.target.label,
            check.dtype,
            seed=check.seed,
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
        failure = outcome.failure or _baseline_failure(trial) or trial.sample.reference_failure
        if failure:
            if trial.baseline and not outcome.failure:
                result = replace(result, required=trial.baseline[0].name in self.required)
            return replace(result, verdict=failure.verdict, message=failure.message, own_fault=failure.own_fault)
        context = self.context(trial, check.target, *trial.baseline[:1]) if trial.baseline else self.context(trial)
        if result.bit_exact:
            context = replace(context, tolerance_for=lambda _: BIT_EXACT)
        try:
            comparisons = self.comparisons(trial, context)
        except Exception as error:  # a case's `review` can raise anything
            if not any(exact.review for exact in trial.sample.expected):
                raise
            failure = case_failure(check.case, "reference failed", error)
            return replace(result, verdict=failure.verdict, message=failure.message, own_fault=failure.own_fault)
        found = assess(comparisons, context.tolerance_for, result.against or "exact")
        fallbacks = fallback_lines(outcome.nodes)
        if trial.baseline:
            fallbacks += fallback_lines(trial.baseline[1].nodes, f"{result.against}: ")
        result = found.applied_to(result)
        broken = _broken_invariants(trial) if found.symptoms else []
        keeps_evidence = self.keep_evidence or found.symptoms  # findings are ranked by it
        return replace(
            result,
            verdict=Verdict.FALLBACK if fallbacks else result.verdict,
            message="\n".join([*fallbacks, *found.lines, *broken]) or result.message,
            saturated=sum(exact.saturated for exact in trial.sample.expected),
            tolerance=found.tolerance or context.tolerance_for(check.dtype),
            evidence=Evidence(tuple(found.firm), _witnesses(comparisons, context.tolerance_for))
            if keeps_evidence
            else None,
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


@lru_cache(maxsize=256)
def _kinds_of(nodes: tuple[PlacedNode, ...]) -> tuple[PlacedNode, ...]:
    """The first of each that differ in more than their names. Results share the tuple."""
    return tuple({replace(node, name=""): node for node in reversed(nodes)}.values())[::-1]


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


def _witnesses(comparisons: Sequence[Comparison], tolerance_for: ToleranceFor) -> tuple[Witnesses, ...]:
    witnesses = []
    for comparison in comparisons:
        errors = comparison.errors
        if errors is not None and dtypes.is_float(errors.dtype):
            symptom = Symptom.SELECTION if comparison.what else Symptom.VALUE
            witnesses.append(Witnesses(errors.dtype, symptom, worst_points(errors, tolerance_for(errors.dtype))))
    return tuple(witnesses)


def _baseline_failure(trial: Trial) -> Failure | None:
    if trial.baseline is None or trial.baseline[1].failure is None:
        return None
    failure = trial.baseline[1].failure
    message = f"{trial.baseline[0].label}, the backend to compare with: {failure.message}"
    return Failure(failure.verdict, message, failure.own_fault)


def _as_standard(output: Array, exact: Exact) -> Exact:
    """Another backend's output in the place of the exact value, with the reference's scale and open results."""
    value = dtypes.widen(output)
    dtype = INDEX if exact.dtype == INDEX else output.dtype.name
    if value.shape != exact.value.shape:
        return Exact(value, dtype=dtype)
    plain = [Leeway(one.where, exact.value, one.under) for one in exact.leeway]
    return Exact(value, exact.scale, exact.stored, dtype, (*exact.leeway, *plain))
