"""Everything that `opdiff explain` finds out about one check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...core.result import Result
from ...core.verdicts import Pattern, Symptom, Verdict
from ...diagnosis import shrinking
from ...diagnosis.reading import Reading
from ...worker.target import Target
from ..plan import Check, classes_of
from ..runner import Runner, Trial
from ..verdict import Judge
from . import checks, experiments


@dataclass
class Explanation:
    trial: Trial
    result: Result
    reading: Reading
    others: list[Result] = field(default_factory=list)
    """The same inputs on other backends and options."""
    shrunk: tuple[Trial, Result] | None = None


_SIZE_FACTOR = 10.0
_NEED_MANY_ELEMENTS = {Pattern.CONSTANT, Pattern.INPUT_UNCHANGED, Pattern.FACTOR, Pattern.OFFSET, Pattern.SATURATED}
_NEED_MANY_ELEMENTS |= {Pattern.NARROWED, Pattern.ZEROS, Pattern.MISPLACED, Pattern.TAIL}
"""A few elements neither show these patterns nor rule them out."""


def _is_the_same_failure(smaller: Result, original: Result) -> bool:
    if not shrinking.fails_alike(smaller, original) or not set(original.symptoms[:1]) <= set(smaller.symptoms):
        return False
    lasting = {pattern for pattern in original.patterns or () if Pattern.of(pattern) not in _NEED_MANY_ELEMENTS}
    if lasting:
        return not lasting.isdisjoint(smaller.patterns or ())
    if Symptom.VALUE in smaller.symptoms:
        return original.used / _SIZE_FACTOR <= smaller.used <= original.used * _SIZE_FACTOR
    return True


class Explainer:
    def __init__(self, runner: Runner, judge: Judge, fault_hint: bool = True) -> None:
        self.runner = runner
        self.judge = judge
        self.fault_hint = fault_hint

    def _result(self, check: Check) -> Result:
        return self.judge(self.runner.trial(check))

    def explain(self, check: Check, others: Sequence[Target], shrink_seconds: float) -> Explanation:
        trial, *other_trials = self.runner.trials([check, *(replace(check, target=target) for target in others)])
        result = checks.diagnosed(trial, self.judge, self.fault_hint)
        found = Explanation(trial, result, Reading(), [self.judge(other) for other in other_trials])
        if result.verdict in (Verdict.MISMATCH, Verdict.FALLBACK):
            found.reading = checks.read(trial, self.judge.judgement(replace(trial, baseline=None)))
        if not result.verdict.wrong:
            return found
        found.result = replace(result, causes=(*self._optimizer(found, others), *self.causes(trial, result)))
        if shrink_seconds and found.result.verdict not in (Verdict.FALLBACK, Verdict.TIMEOUT):
            passing = [target for target, other in zip(others, found.others) if other.verdict.agrees]
            found.shrunk = self._shrunk(found, passing[:1], shrink_seconds)
        return found

    def causes(self, trial: Trial, result: Result) -> list[str]:
        """The result's own causes, and those that show only when the backend runs again."""
        own = result.by_backend[0]
        if own.verdict is not Verdict.MISMATCH or Symptom.PADDED in own.symptoms:  # that message is the cause
            return []
        causes = list(own.causes)
        if {Pattern.LOST_NAN, Pattern.SPECIAL_INPUTS}.isdisjoint(own.patterns or ()):
            causes += experiments.special_inputs(trial, lambda check: self._result(check).verdict)
        return causes

    def _optimizer(self, found: Explanation, others: Sequence[Target]) -> list[str]:
        own = found.trial.check.target
        for target, result in zip(others, found.others):
            if target.name == own.name and target.options.get("optimizer") == "off" and result.verdict.agrees:
                made = sorted({node.op for node in found.result.nodes} - {node.op for node in result.nodes})
                detail = f", which makes {', '.join(made)} of this graph" if made else ""
                return [f"the fault vanishes with the optimizer off{detail}"]
        return []

    def _passing_inputs(self, check: Check) -> shrinking.Tensors | None:
        """The tensors of an input class on which the same graph is right, if there is one."""
        others = [replace(check, input_class=one) for one in classes_of(check.variant, check.dtype)]
        trials = map(self.runner.trial, others)
        passing = next((trial for trial in trials if self.judge(trial).verdict is Verdict.PASS), None)
        return experiments.tensors_of(passing) if passing else None

    def _shrunk(self, found: Explanation, witnesses: Sequence[Target], seconds: float) -> tuple[Trial, Result] | None:
        check, original = found.trial.check, found.result
        control = self._passing_inputs(check)
        smallest: tuple[Trial, Result] | None = None

        def is_valid(tensors: shrinking.Tensors) -> bool:
            return experiments.reference_of(experiments.with_tensors(check, tensors)) is not None

        def shapes_are_to_blame(smaller: Check, tensors: shrinking.Tensors) -> bool:
            """Whether what passed at the full size fails at this one, so that shrinking has met another bug."""
            controls = [replace(smaller, target=target) for target in witnesses]
            if control is not None:
                cut = {name: array[tuple(map(slice, tensors[name].shape))] for name, array in control.items()}
                if is_valid(cut):
                    controls.append(experiments.with_tensors(check, cut))
            return not all(self._result(one).verdict.agrees for one in controls)

        def fails(tensors: shrinking.Tensors) -> bool:
            nonlocal smallest
            if not is_valid(tensors):
                return False
            smaller = experiments.with_tensors(check, tensors)
            trial = self.runner.trial(smaller)
            result = checks.diagnosed(trial, self.judge, self.fault_hint)
            if not _is_the_same_failure(result, original) or shapes_are_to_blame(smaller, tensors):
                return False
            smallest = trial, result
            return True

        shrinking.shrink(experiments.tensors_of(found.trial), fails, seconds)
        return smallest
