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
from ..core.exact import INDEX, Effort, Exact, Leeway
from ..core.hardware import cpu_features
from ..core.numerics import magnitudes
from ..core.outcome import Failure
from ..core.placement import PlacedNode
from ..core.result import Result, Sides
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from ..core.verdicts import Pattern, Symptom, Verdict
from ..judge import against
from ..judge.assessment import Assessment
from ..judge.judgement import Exacts, Judgement, fallback_lines, judged, numbered, outputs_of
from ..judge.known import KnownIssues
from ..judge.outputs import Context, Defect, ToleranceFor, compare_one
from ..worker.backend import storage_dtype
from .borrowed import BorrowedCase, Derivable
from .runner import SharedInputs, Trial, case_failure

BIT_EXACT = Tolerance(0.0, 0.0, 0.0, "--bit-exact")
_OTHER_BITS = "the values are equal, but a zero's sign or a NaN's bits differ"

Diagnose = Callable[[Trial, Judgement], Result]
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
        return trial.check.target.arithmetic_names(trial.outcome.versions, self.known_issues.cpu)

    def arithmetic(self, trial: Trial) -> Arithmetic:
        return self.tolerances.arithmetics.find(self._arithmetic_names(trial), trial.check.dtype)

    def sample(self, trial: Trial, effort: Effort = Effort.USUAL) -> SharedInputs:
        """The trial's inputs, with what its own device may give for them."""
        arithmetic = self.arithmetic(trial)
        return trial.sample.under(None if arithmetic.is_ieee else arithmetic, Derivable(self.tolerances.limits, effort))

    def _narrowed_to(self, trial: Trial) -> str | None:
        return next(filter(None, (self.arithmetic(side).narrows_to for side in _each_side(trial))), None)

    def _context(self, trial: Trial) -> Context:
        """With a baseline, the two backends' tolerances add up."""
        check, targets = trial.check, [side.check.target for side in _each_side(trial)]
        narrowed_to, labels = self._narrowed_to(trial), [target.labels for target in targets]
        tolerance_for = self.tolerance_for(check.case.name, check.dtype, *labels, narrowed_to=narrowed_to)
        formats = [target.format for target in targets]
        is_ordinary = check.input_class.name == inputs.normal.name and trial.baseline is None
        unbiased = self.tolerances.bias_limits(self.arithmetic(trial)) if is_ordinary else None
        dtype = narrowed_to or storage_dtype(check.dtype)
        context = Context(dtype, tolerance_for, formats, check.variant.attributes, unbiased=unbiased, counts_nan=True)
        if trial.baseline and self.bit_exact:
            context = replace(context, tolerance_for=lambda _: BIT_EXACT)
        return replace(context, exact_word=trial.baseline[0].label) if trial.baseline else context

    def __call__(self, trial: Trial, diagnose: Diagnose | None = None) -> Result:
        """The diagnosis comes before the known issues, since one of those may ask for a pattern."""
        judgement = self.judgement(trial)
        result = judgement.result
        if trial.baseline:
            own, other = (self(side, diagnose) for side in _each_side(trial))
            return against.combined(Sides(self.known_issues.applied_to(result), own, other))
        if diagnose and result.symptoms:
            result = diagnose(replace(trial, sample=self.sample(trial)), judgement)
        if result.verdict is Verdict.PASS:
            result = self._wrong_in_another_layout(trial) or result
        return self.known_issues.applied_to(result)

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
        failure = trial.outcome.failure
        if failure is None and trial.baseline and (its := trial.baseline[1].failure):
            message = f"{trial.baseline[0].label}, the backend to compare with: {its.message}"
            failure = Failure(its.verdict, message, its.own_fault)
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

    def _expected(self, trial: Trial, effort: Effort) -> Exacts:
        """With a baseline, its outputs take the place of the exact values. Raises `Failure`."""
        samples = [self.sample(side, effort) for side in _each_side(trial)]
        if failure := samples[0].reference_failure:
            raise failure
        if trial.baseline is None:
            return numbered(samples[0].expected)
        sides = _each_side(trial)
        outputs, others = (side.outcome.outputs for side in sides)
        if self.bit_exact or len(others) != len(samples[0].expected):
            return numbered([Exact(dtypes.widen(other), dtype=other.dtype.name) for other in others])

        def selects_rightly(side: Trial, exact: Exact, index: int) -> bool:
            got, context = side.outcome.outputs, self._context(side)
            return index < len(got) and compare_one(got[index], exact, context).passes(context.tolerance_for)

        standards = []
        for index, exacts in enumerate(zip(*(sample.expected for sample in samples))):
            are_both_right = exacts[0].review and all(map(selects_rightly, sides, exacts, (index, index)))
            standards.append(_as_standard(outputs[index] if are_both_right else others[index], *exacts))
        return numbered(standards)

    def judgement(self, trial: Trial) -> Judgement:
        """The trial's result before any diagnosis or known issue."""
        unjudged, context, outcome = self._unjudged(trial), self._context(trial), trial.outcome
        if failure := self._failure(trial):
            if trial.baseline and not outcome.failure:
                unjudged = replace(unjudged, required=trial.baseline[0].name in self.required)
            return Judgement(unjudged.failed(failure), context)
        expected = self._expected(trial, Effort.USUAL)
        efforts = [Effort.THOROUGH] if isinstance(trial.check.case, BorrowedCase) else []

        def closer(found: Assessment) -> Exacts | None:
            return self._expected(trial, efforts.pop()) if efforts else None

        try:
            judgement = judged(unjudged, outputs_of(outcome), expected, context, closer)
        except ANY_ERROR as error:  # a case's `review` can raise anything
            if not any(exact.review for exact in expected.values()):
                raise
            return Judgement(unjudged.failed(case_failure(trial.check.case, "reference failed", error)), context)
        return self._completed(judgement, trial) if judgement.comparisons else judgement

    def _completed(self, judgement: Judgement, trial: Trial) -> Judgement:
        """Adds what only a trial knows: where its nodes ran, its op's invariants, and the other backend's bits."""
        result, nodes, exacts = judgement.result, trial.outcome.nodes, judgement.expected.values()
        lines = [result.message]
        if result.symptoms:
            lines += [*_broken_invariants(trial), *dict.fromkeys(exact.caveat for exact in exacts if exact.caveat)]
        result = replace(
            result,
            message="\n".join(lines),
            saturated=sum(exact.saturated for exact in exacts),
            tolerance=result.tolerance or judgement.context.tolerance_for(trial.check.dtype),
        )
        judgement, fallbacks = replace(judgement, result=result), fallback_lines(nodes)
        if fallbacks and all(
            node.fallback or node.only_moves for node in nodes
        ):  # its values say nothing of the device
            judgement = replace(judgement, result=replace(result, symptoms=(), extent=None, used=0.0, mismatched=0))
        elif self.keep_evidence or result.symptoms:  # findings are ranked by it
            judgement = judgement.with_evidence()
        if trial.baseline:
            target, baseline = trial.baseline
            fallbacks += fallback_lines(baseline.nodes, f"{target.label}: ")
            pairs = zip(trial.outcome.outputs, baseline.outputs)
            if self.bit_exact and not judgement.found.symptoms and any(a.tobytes() != b.tobytes() for a, b in pairs):
                judgement = judgement.with_defect(Defect(Symptom.VALUE, _OTHER_BITS))
        return judgement.with_fallbacks(fallbacks)


def _each_side(trial: Trial) -> list[Trial]:
    """The trial as one for each backend that took part, its own first."""
    if trial.baseline is None:
        return [trial]
    other, outcome = trial.baseline
    return [replace(trial, baseline=None), Trial(replace(trial.check, target=other), trial.sample, outcome)]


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
        lean=exact.lean + baseline_exact.lean,
        scatter=exact.scatter + baseline_exact.scatter,
        narrowed_to=exact.narrowed_to or baseline_exact.narrowed_to,
        is_outside_domain=is_outside_domain,
    )
