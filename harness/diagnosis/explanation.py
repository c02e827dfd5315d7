"""Everything that `opdiff explain` finds out about one check."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ..judging.judge import Judge
from ..judging.result import Result
from ..planning.plan import Check
from ..planning.targets import Target
from ..running.runner import Runner, Trial
from ..verdicts import Symptom, Verdict
from . import experiments, shrinking
from .reading import Reading, annotated, read_trial


@dataclass
class Explanation:
    trial: Trial
    result: Result
    reading: Reading
    others: list[Result] = field(default_factory=list)
    """The same inputs on other backends and options."""
    shrunk: tuple[Trial, Result] | None = None


def _kind(result: Result) -> tuple[object, ...]:
    words = re.sub(r"\d+", "", result.message)[:160] if result.verdict is not Verdict.MISMATCH else ""
    return result.verdict, words


class Explainer:
    def __init__(self, runner: Runner, judge: Judge, fault_hint: bool = True) -> None:
        self.runner = runner
        self.judge = judge
        self.fault_hint = fault_hint

    def _result(self, check: Check) -> Result:
        return self.judge(self.runner.trial(check))

    def explain(self, check: Check, others: Sequence[Target], shrink_seconds: float) -> Explanation:
        trial, *other_trials = self.runner.trials([check, *(replace(check, target=target) for target in others)])
        found = Explanation(trial, self.judge(trial), Reading(), [self.judge(other) for other in other_trials])
        if found.result.verdict in (Verdict.MISMATCH, Verdict.FALLBACK):
            found.reading = read_trial(trial, self.judge)
        if not found.result.verdict.wrong:
            return found
        causes = [*self._optimizer(found, others), *self.causes(trial, found.reading)]
        found.result = replace(annotated(found.result, found.reading), causes=tuple(causes))
        if shrink_seconds and found.result.verdict not in (Verdict.FALLBACK, Verdict.TIMEOUT):
            passing = [target for target, result in zip(others, found.others) if result.verdict is Verdict.PASS]
            found.shrunk = self._shrunk(found, passing[:1], shrink_seconds)
        return found

    def causes(self, trial: Trial, reading: Reading) -> list[str]:
        own = self.judge.verdict(replace(trial, baseline=None))
        if own.verdict is not Verdict.MISMATCH or Symptom.PADDED in own.symptoms:  # that message is the cause
            return []
        causes = [*reading.causes, *experiments.other_attributes(trial, self.judge)]
        causes += experiments.flushed_inputs(trial, self.judge)
        causes += experiments.seeded_faults(trial, self.judge) if self.fault_hint else ()
        if not any("NaN" in cause for cause in causes):
            causes += experiments.special_inputs(trial, lambda check: self._result(check).verdict)
        return causes

    def _optimizer(self, found: Explanation, others: Sequence[Target]) -> list[str]:
        own = found.trial.check.target
        for target, result in zip(others, found.others):
            if target.name == own.name and target.options.get("optimizer") == "off" and result.verdict is Verdict.PASS:
                made = sorted({node.op for node in found.result.nodes} - {node.op for node in result.nodes})
                return [
                    "the fault vanishes with the optimizer off"
                    + (f", which makes {', '.join(made)} of this graph" if made else "")
                ]
        return []

    def _shrunk(self, found: Explanation, witnesses: Sequence[Target], seconds: float) -> tuple[Trial, Result] | None:
        check, original = found.trial.check, found.result
        last: list[tuple[Trial, Result]] = []

        def is_valid(tensors: shrinking.Tensors) -> bool:
            return experiments.reference_of(experiments.with_tensors(check, tensors)) is not None

        def fails(tensors: shrinking.Tensors) -> bool:
            smaller = experiments.with_tensors(check, tensors)
            trial = self.runner.trial(smaller)
            result = self.judge(trial)
            same = _kind(result) == _kind(original) and set(result.symptoms) <= set(original.symptoms)
            # A backend that was right must still be, or the smaller shapes are what is wrong.
            if same and all(self._result(replace(smaller, target=one)).verdict is Verdict.PASS for one in witnesses):
                last[:] = [(trial, result)]
                return True
            return False

        shrinking.shrink(experiments.tensors_of(found.trial), is_valid, fails, seconds)
        return last[0] if last else None
