"""Finds the smallest run of nodes that still fails as a model of its own, with the optimizer left on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from ...core.exact import Exact
from ...core.model_details import Culprit, Fault
from ...core.outcome import Outcome
from ...core.result import Result
from ...core.verdicts import Verdict
from ...graphs import cutting
from ...graphs.graph import Node
from ...graphs.model_file import Part
from ...oracle.interpreter import Interpreter, Values
from ...oracle.trace import Trace
from .repeating import VARIES, Repeats
from .subject import Demonstration, NodeFinding, Subject, is_near_miss

T = TypeVar("T")
_ONE_BY_ONE = 40


def _is_the_same_error(first: Result, second: Result) -> bool:
    """A runtime starts an error with its kind. The rest may name nodes and shapes, which differ in a part."""
    return first.message[:40] == second.message[:40]


def _least(count: int, is_enough: Callable[[int], bool]) -> int:
    """The least number from 1 to `count` that is enough, given that `count` is."""
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def smallest(items: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> list[T]:
    """The shortest start that fails, the shortest end of that, and then without each item that is not needed."""
    start = items[: _least(len(items), lambda count: fails(items[:count]))]
    kept = list(start[-_least(len(start), lambda count: fails(start[-count:])) :])
    step = max(len(kept) // _ONE_BY_ONE, 1)
    while step:
        for first in reversed(range(0, len(kept), step)):
            rest = kept[:first] + kept[first + step :]
            if rest and fails(rest):
                kept = rest
        step = step // 2 if len(kept) <= _ONE_BY_ONE * step else 0
    return kept


class Reducer:
    def __init__(self, subject: Subject, trace: Trace, given: Values, repeats: bool = False) -> None:
        """With `repeats`, a part fails if it does so in any of many runs."""
        self.subject = subject
        self.graph = subject.graph
        self.trace = trace
        self.given = given
        self.repeats = repeats

    def _judged(self, part: Part, first: Outcome, later: Repeats | None) -> tuple[Result, list[Exact]] | None:
        subject, last = self.subject, part.nodes[-1]
        values = {**part.inputs, **part.fixed}
        exact = Interpreter(self.graph, given=self.given).run(values, part.nodes, part.outputs)
        budget = subject.budget(values, part.nodes, exact, self.given)
        if not all(map(budget.covers, part.outputs)):
            return None
        unjudged = subject.unjudged(last.name, last.op)
        expected = [budget.standard(self.graph, name) for name in part.outputs]
        for outcome in chain([first], later or ()):
            result = subject.under_budget(unjudged, outcome, expected)
            if is_near_miss(result) and budget.look_closer():
                expected = [budget.standard(self.graph, name) for name in part.outputs]
                result = subject.under_budget(unjudged, outcome, expected)
            if result.verdict.wrong:
                break
        return result, expected

    def attempt(self, nodes: Sequence[Node], judges_values: bool = True) -> NodeFinding | None:
        """The nodes as a model of their own. Returns None if they cannot be cut out, or if nothing is wrong."""
        subject, last = self.subject, nodes[-1]
        outputs = cutting.outputs_of(self.graph, nodes)
        part = subject.part(nodes, self.trace.values(cutting.inputs_of(self.graph, nodes)), outputs)
        if part is None or not all(map(subject.can_send, outputs)):
            return None
        runs = subject.runner.runs(subject.file.executable(part), part.inputs)
        outcome = next(runs)
        judged: tuple[Result, list[Exact]] | None = None
        if outcome.failure:
            judged = subject.under_budget(subject.unjudged(last.name, last.op), outcome, []), []
        elif judges_values:
            judged = self._judged(part, outcome, Repeats(runs, outcome, nodes) if self.repeats else None)
        if judged is None or not judged[0].verdict.wrong:
            return None
        result, expected = judged
        fault = Fault.RACE if self.repeats else Fault.FUSION if len(nodes) > 1 else Fault.KERNEL
        names, ops = tuple(node.name for node in nodes), tuple(node.op for node in nodes)
        culprit = Culprit(last.name, last.op, fault, result.used, result.message, names, ops)
        return NodeFinding(culprit, replace(result, nodes=tuple(outcome.nodes)), Demonstration(part, expected))

    def reduce(self, among: Sequence[Node], failure: Result) -> NodeFinding | None:
        """The fewest of these nodes that fail as `failure` does."""
        findings: dict[tuple[Node, ...], NodeFinding] = {}

        def fails(nodes: Sequence[Node]) -> bool:
            finding = self.attempt(nodes, judges_values=failure.verdict is Verdict.MISMATCH or self.repeats)
            if finding is None or finding.result.verdict is not failure.verdict:
                return False
            if failure.verdict is Verdict.ERROR and not _is_the_same_error(finding.result, failure):
                return False
            findings.clear()
            findings[tuple(nodes)] = finding
            return True

        nodes = smallest(among, fails) if among else []
        if not nodes or not (tuple(nodes) in findings or fails(nodes)):
            return None
        finding = findings[tuple(nodes)]
        return replace(finding, result=replace(finding.result, causes=tuple(self._causes(finding))))

    def _causes(self, finding: NodeFinding) -> list[str]:
        if self.repeats:
            return [VARIES]
        causes = []
        if self._vanishes_without_the_optimizer(finding):
            causes.append("the fault vanishes with the optimizer off")
        if fused := [node.op for node in finding.result.nodes if node.op not in finding.culprit.ops]:
            causes.append(f"the backend runs these nodes as {', '.join(dict.fromkeys(fused))}")
        return causes

    def _vanishes_without_the_optimizer(self, finding: NodeFinding) -> bool:
        subject, target = self.subject, self.subject.runner.target
        if target.options.get("optimizer") != "on" or finding.demonstration is None:
            return False
        part, expected = finding.demonstration.part, finding.demonstration.expected
        plain = subject.runner.run(subject.file.executable(part), part.inputs, target.with_options(optimizer="off"))
        if plain.failure or finding.result.verdict is not Verdict.MISMATCH:
            return plain.failure is None
        return subject.under_budget(finding.result, plain, expected).verdict.agrees
