"""Finds the smallest run of nodes that still fails as a model of its own, with the optimizer left on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from ...core.exact import Exact
from ...core.model_details import Culprit, CulpritKind
from ...core.outcome import Outcome
from ...core.result import Result
from ...core.verdicts import Verdict
from ...diagnosis.shrinking import fewest
from ...graphs import cutting
from ...graphs.graph import Node, Trait
from ...graphs.model_file import Part
from ...judge.judgement import numbered, outputs_of
from ...oracle.interpreter import Interpreter, Values
from ...oracle.trace import Trace
from ...worker.backend import ATEN
from ..runner import VARIES, Repeats
from ..subject import Demonstration, NodeFinding, Subject

_KIND_OF_ERROR = 40
"""So many characters at the start of an error's message tell its kind."""


def _has_the_same_verdict(first: Result, second: Result) -> bool:
    """A runtime's error has no code, but starts with its kind. The rest names nodes and shapes, which differ."""
    if first.verdict is not second.verdict:
        return False
    return first.verdict is not Verdict.ERROR or first.message[:_KIND_OF_ERROR] == second.message[:_KIND_OF_ERROR]


class Reducer:
    def __init__(self, subject: Subject, trace: Trace, given: Values, repeats: bool = False) -> None:
        """With `repeats`, a part fails if it does so in any of many runs."""
        self.subject = subject
        self.graph = subject.graph
        self.trace = trace
        self.given = given
        self.repeats = repeats

    def _by_its_values(self, part: Part, first: Outcome, later: Iterable[Outcome]) -> tuple[Result, list[Exact]]:
        subject, last = self.subject, part.nodes[-1]
        result = subject.unjudged(last.name, last.op)
        values = {**part.inputs, **part.as_constants}
        exact = Interpreter(self.graph, given=self.given).run(values, part.nodes, part.outputs)
        budget = subject.budget(values, part.nodes, exact, self.given)
        if not all(map(budget.covers, part.outputs)):
            return result, []
        for outcome in chain([first], later):
            result = subject.judged(result, outputs_of(outcome, part.outputs), budget.expected, budget)
            if result.verdict.wrong:
                break
        return result, [budget.expected[name] for name in part.outputs]

    def _named_among(self, nodes: Sequence[Node]) -> Node:
        """The node to name, which is the last. torch's own reshapes follow most of its ops, and are passed over."""
        computing = [node for node in nodes if not node.has(Trait.MOVES)]
        return computing[-1] if computing and self.graph.semantics.format == ATEN else nodes[-1]

    def attempt(self, nodes: Sequence[Node], judges_values: bool = True) -> NodeFinding | None:
        """What comes of the nodes as a model of their own, right or wrong. Returns None if they cannot be cut out."""
        subject, last = self.subject, self._named_among(nodes)
        outputs = cutting.outputs_of(self.graph, nodes)
        part = subject.part(nodes, self.trace.values(cutting.inputs_of(self.graph, nodes)), outputs)
        if part is None or not all(map(subject.can_send, outputs)):
            return None
        runs = subject.runner.runs(subject.file.executable(part), part.inputs)
        outcome = next(runs)
        result = subject.unjudged(last.name, last.op)
        expected: list[Exact] = []
        if outcome.failure:
            result = result.failed(outcome.failure)
        elif judges_values:
            later = Repeats(runs, outcome, nodes, subject.limits) if self.repeats else ()
            result, expected = self._by_its_values(part, outcome, later)
        if self.repeats:
            kind = CulpritKind.RACE
        elif len(nodes) > 1:
            kind = CulpritKind.FUSION
        else:
            kind = CulpritKind.KERNEL
        names, ops = tuple(node.name for node in nodes), tuple(node.op for node in nodes)
        culprit = Culprit(last.name, last.op, kind, result.used, result.message, names, ops)
        return NodeFinding(culprit, replace(result, nodes=tuple(outcome.nodes)), Demonstration(part, expected))

    def reduce(self, among: Sequence[Node], failure: Result) -> NodeFinding | None:
        """The fewest of these nodes that fail as `failure` does."""
        last_failing: NodeFinding | None = None

        def fails(nodes: Sequence[Node]) -> bool:
            nonlocal last_failing
            finding = self.attempt(nodes, judges_values=failure.verdict is Verdict.MISMATCH or self.repeats)
            if finding is None or not _has_the_same_verdict(finding.result, failure):
                return False
            last_failing = finding
            return True

        if not among:
            return None
        nodes = fewest(among, fails)
        if last_failing is None:  # no smaller part fails, and the whole has not been tried
            fails(nodes)
        if last_failing is None:
            return None
        return replace(last_failing, result=replace(last_failing.result, causes=tuple(self._causes(last_failing))))

    def _causes(self, finding: NodeFinding) -> list[str]:
        if self.repeats:
            return [VARIES]
        causes = []
        if self._vanishes_without_the_optimizer(finding):
            causes.append("the fault vanishes with the optimizer off")
        ran = [node.name if self.graph.semantics.format == ATEN else node.op for node in finding.result.nodes]
        if fused := [op for op in ran if op not in finding.culprit.ops]:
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
        return subject.judged(finding.result, outputs_of(plain), numbered(expected)).verdict.agrees
