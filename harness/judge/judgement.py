"""The step that every door shares: from a candidate's outputs and the exact ones to a result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from ..core import dtypes
from ..core.exact import Exact
from ..core.outcome import Failure, Outcome
from ..core.placement import PlacedNode
from ..core.result import Evidence, Result
from ..core.tensor import Array
from ..core.verdicts import Symptom, Verdict
from .assessment import Assessment, assess
from .evidence import witnesses_in
from .outputs import Comparison, Context, Defect, compare_one

T = TypeVar("T")
Outputs = Mapping[str, Array]
Exacts = Mapping[str, Exact]
CloserLook = Callable[[Assessment], Exacts | None]
"""Gives allowances that took more work, if those might excuse what was found. It may raise `Failure`."""

_MOST_NAMED = 3


def numbered(outputs: Sequence[T]) -> dict[str, T]:
    return {f"output {index}": output for index, output in enumerate(outputs)}


def outputs_of(outcome: Outcome, names: Sequence[str] = ()) -> Outputs | Failure:
    """The outputs under these names, or numbered if there are more or fewer."""
    if outcome.failure:
        return outcome.failure
    return dict(zip(names, outcome.outputs)) if len(names) == len(outcome.outputs) else numbered(outcome.outputs)


def fallback_lines(nodes: Sequence[PlacedNode], label: str = "") -> list[str]:
    """Says which nodes did not run on the device that was asked for, if any."""
    fallen = [node for node in nodes if node.fallback]
    if not fallen:
        return []
    names = ", ".join(dict.fromkeys(f"{node.name} on the {node.device}" for node in fallen[:_MOST_NAMED]))
    if len(fallen) > _MOST_NAMED:
        names += ", ..."
    why = next((f" ({node.note})" for node in fallen if node.note), "")
    return [f"{label}{len(fallen)} of {len(nodes)} nodes did not run on the device asked for: {names}{why}"]


@dataclass(frozen=True)
class Judgement:
    """A result, with what it was made from."""

    result: Result
    context: Context
    outputs: Outputs = field(default_factory=dict)
    expected: Exacts = field(default_factory=dict)
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    found: Assessment = field(default_factory=Assessment)

    def against(self, others: Exacts) -> Result:
        """The result that the same outputs would have if these were the exact ones."""
        return judged(self.result, self.outputs, others, self.context).result

    def right_answers(self) -> dict[str, tuple[Array, Array]]:
        """For a reproduction, each output's right values and allowances. Of several right ones it gives the nearest."""
        answers = {}
        for name, comparison in self.comparisons.items():
            errors = comparison.errors
            if errors is not None and not comparison.what:
                rounded = dtypes.rounded(errors.exact, errors.dtype)
                allowed = errors.allowance(self.context.tolerance_for(errors.dtype))
                answers[name] = np.where(np.isinf(rounded), rounded, errors.exact), allowed
            elif comparison.passes(self.context.tolerance_for):
                answers[name] = dtypes.widen(self.outputs[name]), np.zeros(())
        return answers

    @property
    def is_too_near_zero(self) -> bool:
        return any(one.errors.is_too_near_zero for one in self.comparisons.values() if one.errors)

    def _with(self, result: Result) -> Judgement:
        return replace(self, result=result)

    def with_evidence(self) -> Judgement:
        witnesses = witnesses_in(list(self.comparisons.values()), self.context.tolerance_for)
        return self._with(replace(self.result, evidence=Evidence(tuple(self.found.firm), witnesses)))

    def with_fallbacks(self, lines: Sequence[str]) -> Judgement:
        if not lines:
            return self
        message = "\n".join([*lines, self.result.message] if self.found.symptoms else lines)
        return self._with(replace(self.result, verdict=Verdict.FALLBACK, message=message))

    def with_defect(self, defect: Defect) -> Judgement:
        result = self.result
        evidence = result.evidence or Evidence((), ())
        failed = replace(
            result,
            verdict=result.verdict if result.verdict.wrong else Verdict.MISMATCH,
            symptoms=tuple(dict.fromkeys((*result.symptoms, defect.symptom))),
            message=f"{result.message}\n{defect.message}" if result.verdict.wrong else defect.message,
            evidence=replace(evidence, firm=(*evidence.firm, (defect.symptom, defect.message))),
        )
        return self._with(failed)

    def with_cause(self, text: str, pattern: str, alone: bool = False) -> Judgement:
        """With `alone`, it replaces the causes that were read from the output."""
        causes, patterns = ((), ()) if alone else (self.result.causes, self.result.patterns or ())
        return self._with(replace(self.result, causes=(*causes, text), patterns=(*patterns, str(pattern))))


def _compared(outputs: Outputs, expected: Exacts, context: Context) -> dict[str, Comparison]:
    if outputs.keys() != expected.keys():
        kind, count = "missing" if len(outputs) < len(expected) else "extra", abs(len(outputs) - len(expected))
        problem = f"{count} {kind}" if count else f"it lacks {min(expected.keys() - outputs.keys())}"
        message = f"{len(outputs)} outputs, expected {len(expected)}: {problem}"
        return {"": Comparison("", Defect(Symptom.OUTPUTS, message))}
    compare_output = context.compare or compare_one
    return {
        name: compare_output(outputs[name], exact, context, f"{name}: " if len(expected) > 1 else "")
        for name, exact in expected.items()
    }


def compare(outputs: Sequence[Array], expected: Sequence[Exact], context: Context) -> list[Comparison]:
    return list(_compared(numbered(outputs), numbered(expected), context).values())


def judged(
    unjudged: Result, outputs: Outputs | Failure, expected: Exacts, context: Context, closer: CloserLook | None = None
) -> Judgement:
    """Outputs that look wrong are judged again for as long as `closer` has better allowances."""
    if isinstance(outputs, Failure):
        return Judgement(unjudged.failed(outputs), context)
    while True:
        comparisons = _compared(outputs, expected, context)
        found = assess(list(comparisons.values()), context.tolerance_for, context.exact_word, context.counts_nan)
        try:
            better = closer(found) if closer and found.symptoms else None
        except Failure as failure:
            return Judgement(unjudged.failed(failure), context)
        if better is None:
            return Judgement(found.applied_to(unjudged), context, outputs, expected, comparisons, found)
        expected = better
