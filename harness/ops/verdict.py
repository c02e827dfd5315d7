"""From a trial to its result: the comparison, the verdict, and the known issue that explains it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from .. import inputs
from ..config.known_issues import KnownIssue
from ..config.tolerances import Labels, Tolerances
from ..core import dtypes
from ..core.arithmetic import Arithmetic
from ..core.errors import ANY_ERROR
from ..core.evidence import Evidence
from ..core.exact import INDEX, Effort, Exact, Leeway
from ..core.hardware import cpu_features, features_of_worker
from ..core.numerics import magnitudes
from ..core.outcome import Failure
from ..core.placement import PlacedNode
from ..core.result import Result, Sides
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from ..core.verdicts import Pattern, Verdict
from ..judge import against
from ..judge.assessment import assess
from ..judge.evidence import witnesses_in
from ..judge.fallbacks import computed_elsewhere, fallback_lines
from ..judge.known import KnownIssues
from ..judge.outputs import Comparison, Context, ToleranceFor, compare, compare_bits, compare_one
from ..worker.backend import storage_dtype
from .borrowed import BorrowedCase
from .runner import SharedInputs, Trial, case_failure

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

    def tolerance_for(
        self, op: str, under_test: str, backend: Labels, *others: Labels, narrowed_to: str | None = None
    ) -> ToleranceFor:
        """The tolerance of each output dtype on a backend. Those of the `others` that it is compared with are added."""
        find = self.tolerances.find

        def tolerance(output_dtype: str) -> Tolerance:
            dtype = under_test if under_test in dtypes.QUANTIZED else output_dtype
            narrowed_from = under_test if dtype == narrowed_to else None
            own = find(op, backend, dtype, narrowed_from)
            return sum((find(op, other, dtype, narrowed_from) for other in others), own)

        return tolerance

    def _arithmetic_names(self, trial: Trial) -> tuple[str, ...]:
        return trial.check.target.arithmetic_names(features_of_worker(trial.outcome.versions, self.known_issues.cpu))

    def arithmetic(self, trial: Trial) -> Arithmetic:
        return self.tolerances.arithmetics.find(self._arithmetic_names(trial), trial.check.dtype)

    def sample(self, trial: Trial) -> SharedInputs:
        """The trial's inputs, with what its own device may give for them."""
        return trial.sample.deriving(self.tolerances.limits, trial.effort).under(self.arithmetic(trial))

    def _narrowed_to(self, trial: Trial) -> str | None:
        return next(filter(None, (self.arithmetic(side).narrows_to for side in _each_side(trial))), None)

    def context(self, trial: Trial) -> Context:
        """The context in which the check's own backend is compared with the reference."""
        return self._context(replace(trial, baseline=None) if trial.baseline else trial)

    def _context(self, trial: Trial) -> Context:
        """With a baseline, the two backends' tolerances add up."""
        check, targets = trial.check, [side.check.target for side in _each_side(trial)]
        narrowed_to, labels = self._narrowed_to(trial), [target.labels for target in targets]
        tolerance_for = self.tolerance_for(check.case.name, check.dtype, *labels, narrowed_to=narrowed_to)
        formats = [target.format for target in targets]
        is_ordinary = check.input_class.name == inputs.normal.name and trial.baseline is None
        unbiased = self.tolerances.bias_limits(self.arithmetic(trial)) if is_ordinary else None
        dtype = narrowed_to or storage_dtype(check.dtype)
        return Context(dtype, tolerance_for, formats, check.variant.attributes, unbiased=unbiased)

    def __call__(self, trial: Trial, diagnose: Diagnose | None = None) -> Result:
        """The diagnosis comes before the known issues, since one of those may ask for a pattern."""
        result = self.verdict(trial)
        if result.symptoms and isinstance(trial.check.case, BorrowedCase) and trial.effort is Effort.USUAL:
            return self(replace(trial, effort=Effort.THOROUGH), diagnose)  # rough allowances can only show a pass
        if trial.baseline is None:
            if diagnose and result.symptoms:
                result = diagnose(replace(trial, sample=self.sample(trial)), self, result)
            if result.verdict is Verdict.PASS:
                result = self._wrong_in_another_layout(trial) or result
            return self.known_issues.applied_to(result)
        own, other = _each_side(trial)
        sides = Sides(self.known_issues.applied_to(result), self(own, diagnose), self(other, diagnose))
        return against.combined(sides)

    def _wrong_in_another_layout(self, trial: Trial) -> Result | None:
        """The result of a layout in which the outputs are wrong, preferring one that no known issue explains."""
        wrong = []
        for layout, outputs in trial.outcome.in_other_layouts.items():
            result = self(replace(trial, outcome=replace(trial.outcome, outputs=outputs, in_other_layouts={})))
            if result.verdict.wrong:
                cause = f"it is right when its inputs are contiguous, and not when they are {layout}"
                wrong.append(self.known_issues.applied_to(replace(result, causes=(cause,), patterns=(Pattern.LAYOUT,))))
        return max(wrong, key=lambda result: result.fails, default=None)

    def _failure(self, trial: Trial) -> Failure | None:
        """Why there is nothing to compare. An error on inputs that a borrowed reference refuses too is not blamed."""
        failure = trial.outcome.failure or _baseline_failure(trial)
        if failure is None:
            return self.sample(trial).reference_failure
        if failure.verdict is Verdict.ERROR and isinstance(trial.check.case, BorrowedCase):
            return self.sample(trial).reference_failure or failure
        return failure

    def _unjudged(self, trial: Trial) -> Result:
        """The result that says what ran and where, and has no verdict yet."""
        check, outcome = trial.check, trial.outcome
        baseline = trial.baseline[0] if trial.baseline else None
        return Result(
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
            against_runs_as=baseline.runs_as if baseline else None,
            bit_exact=self.bit_exact and baseline is not None,
            against=baseline.label if baseline else None,
            required=check.target.name in self.required,
            seconds=round(outcome.seconds, 5),
            arithmetic=self._arithmetic_names(trial),
            narrowed_to=self._narrowed_to(trial),
            used_by=check.case.used_by if isinstance(check.case, BorrowedCase) else (),
        )

    def verdict(self, trial: Trial) -> Result:
        check, outcome = trial.check, trial.outcome
        result = self._unjudged(trial)
        failure = self._failure(trial)
        if failure:
            if trial.baseline and not outcome.failure:
                result = replace(result, required=trial.baseline[0].name in self.required)
            return _failed(result, failure)
        expected, context = self.sample(trial).expected, self._context(trial)
        if result.bit_exact:
            context = replace(context, tolerance_for=lambda _: BIT_EXACT)
        try:
            comparisons = self.comparisons(trial, context)
        except ANY_ERROR as error:  # a case's `review` can raise anything
            if not any(exact.review for exact in expected):
                raise
            return _failed(result, case_failure(check.case, "reference failed", error))
        found = assess(comparisons, context.tolerance_for, result.against or "exact")
        fallbacks = fallback_lines(outcome.nodes)
        if trial.baseline:
            fallbacks += fallback_lines(trial.baseline[1].nodes, f"{result.against}: ")
        result = found.applied_to(result)
        remarks: list[str] = []
        if found.symptoms:
            caveats = dict.fromkeys(exact.caveat for exact in expected if exact.caveat)
            remarks = [*_broken_invariants(trial), *caveats]
        keeps_evidence = self.keep_evidence or bool(found.symptoms)  # findings are ranked by it
        if computed_elsewhere(outcome.nodes):  # then its values say nothing of the device
            result, keeps_evidence = replace(result, symptoms=(), extent=None, used=0.0, mismatched=0), False
        evidence = None
        if keeps_evidence:
            evidence = Evidence(tuple(found.firm), witnesses_in(comparisons, context.tolerance_for))
        return replace(
            result,
            verdict=Verdict.FALLBACK if fallbacks else result.verdict,
            message="\n".join([*fallbacks, *found.lines, *remarks]) or result.message,
            saturated=sum(exact.saturated for exact in expected),
            tolerance=found.tolerance or context.tolerance_for(check.dtype),
            evidence=evidence,
        )

    def comparisons(self, trial: Trial, context: Context) -> list[Comparison]:
        outputs, expected = trial.outcome.outputs, self.sample(trial).expected
        if trial.baseline is None:
            return compare(outputs, expected, context)
        own, other = _each_side(trial)
        baseline_outputs, baseline_expected = other.outcome.outputs, self.sample(other).expected
        if self.bit_exact:
            return compare_bits(outputs, baseline_outputs, context)
        if len(baseline_outputs) != len(expected):
            expected = baseline_expected = [Exact(np.zeros(()))] * len(baseline_outputs)
        own_context, baseline_context = self.context(own), self.context(other)

        def both_select_rightly(index: int, exact: Exact) -> bool:
            sides = ((outputs, exact, own_context), (baseline_outputs, baseline_expected[index], baseline_context))
            return exact.review is not None and all(
                index < len(side) and compare_one(side[index], its_exact, its).passes(its.tolerance_for)
                for side, its_exact, its in sides
            )

        standards = []
        for index, (exact, baseline_exact) in enumerate(zip(expected, baseline_expected)):
            standard = outputs[index] if both_select_rightly(index, exact) else baseline_outputs[index]
            standards.append(_as_standard(standard, exact, baseline_exact))
        return compare(outputs, standards, context)


def _failed(result: Result, failure: Failure) -> Result:
    return replace(result, verdict=failure.verdict, message=failure.message, own_fault=failure.own_fault)


def _each_side(trial: Trial) -> list[Trial]:
    """The trial as one for each backend that took part, its own first."""
    if trial.baseline is None:
        return [trial]
    other, outcome = trial.baseline
    return [
        replace(trial, baseline=None),
        Trial(replace(trial.check, target=other), trial.sample, outcome, effort=trial.effort),
    ]


@lru_cache(maxsize=256)
def _kinds_of(nodes: tuple[PlacedNode, ...]) -> tuple[PlacedNode, ...]:
    """The nodes, without those that differ from an earlier one only by name. It is cached so that results share it."""
    return tuple({replace(node, name=""): node for node in reversed(nodes)}.values())[::-1]


def _broken_invariants(trial: Trial) -> list[str]:
    lines = []
    for invariant in trial.check.case.invariants:
        if invariant.output < len(trial.outcome.outputs):
            output = dtypes.widen(trial.outcome.outputs[invariant.output])
            holds = np.asarray(invariant.holds(output, trial.check.variant))
            is_not_nan = output == output
            broken = output[~holds & is_not_nan]
            if broken.size:
                lines.append(
                    f"{broken.size} values, such as {broken[0]:g}, break what must always hold: {invariant.text}"
                )
    return lines


def _baseline_failure(trial: Trial) -> Failure | None:
    if trial.baseline is None:
        return None
    target, outcome = trial.baseline
    failure = outcome.failure
    if failure is None:
        return None
    message = f"{target.label}, the backend to compare with: {failure.message}"
    return Failure(failure.verdict, message, failure.own_fault)


def _as_standard(output: Array, exact: Exact, baseline_exact: Exact) -> Exact:
    """Another backend's output in the place of the exact value, with the reference's scale and open results.

    `baseline_exact` differs from `exact` where the two devices have different arithmetic.
    """
    value = dtypes.widen(output)
    dtype = INDEX if exact.dtype == INDEX else output.dtype.name
    is_outside_domain = exact.is_outside_domain or baseline_exact.is_outside_domain
    if is_outside_domain and exact.review:
        return exact if exact.is_outside_domain else baseline_exact
    if not value.shape == exact.value.shape == baseline_exact.value.shape:
        return Exact(value, dtype=dtype)
    leeway, slack = list(exact.leeway), exact.slack + baseline_exact.slack
    if baseline_exact is not exact:
        leeway += baseline_exact.leeway
        if value.dtype.kind == "f":  # one device may round the inputs where the other does not
            with np.errstate(all="ignore"):
                slack = slack + magnitudes(exact.value - baseline_exact.value)
    plain = [Leeway(one.where, exact.value, one.under) for one in leeway]
    return replace(
        exact,
        value=value,
        dtype=dtype,
        leeway=(*leeway, *plain),
        review=None,
        slack=slack,
        narrowed_to=exact.narrowed_to or baseline_exact.narrowed_to,
        is_outside_domain=is_outside_domain,
    )
