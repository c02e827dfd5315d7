"""What the runtime gets wrong on one set of inputs: in a node, in several together, or in some runs only."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ...core.model_details import CulpritKind
from ...core.outcome import Outcome
from ...core.result import Result
from ...core.verdicts import Symptom, Verdict
from ...graphs import cutting
from ...graphs.graph import Node, Trait
from ...inputs.for_graphs.given_inputs import InputSet
from ...oracle.trace import Trace
from ..runner import VARIES, Repeats
from ..subject import NodeFinding, Subject
from .excuses import Excuses
from .outputs import RANDOM, OutputJudge
from .reduction import Reducer
from .replay import Replay

_LONGEST_FUSION = 16
_FUSIONS_TRIED_FOR_AN_OP = 4


def _first_wrong(outputs: Mapping[str, Result]) -> Result | None:
    """The first output that is not the graph's own exact value."""
    return next((one for one in outputs.values() if one.verdict.wrong and Symptom.STORED not in one.symptoms), None)


class SetRun:
    """A model that has run on one set of inputs, with each node and each output judged."""

    def __init__(
        self, subject: Subject, input_set: InputSet, trace: Trace, outcome: Outcome, excuses: Excuses, shows_nodes: bool
    ) -> None:
        """Without `shows_nodes`, only the outputs are judged."""
        self.subject = subject
        self.input_set = input_set
        self.trace = trace
        self.outcome = outcome
        self.got = dict(zip(subject.graph.outputs, outcome.outputs))
        self.runs = 1
        self.replay = replay = Replay(subject, trace, excuses)
        if shows_nodes:
            replay.run(input_set.inputs, self.got)
        self.skipped = dict(replay.skipped)
        self.findings = [*map(self._as_a_race, replay.findings), *map(excuses.of_a_finding, self._wrong_fusions())]
        self.judge = OutputJudge(subject, trace, replay, input_set.expected)
        if self.judge.by_chance:
            self.skipped |= dict.fromkeys(replay.random_nodes, RANDOM)
        has_failed = any(finding.result.fails for finding in self.findings)
        self.outputs = self.judge.results(outcome, looks_closer=not has_failed)
        if _first_wrong(self.outputs) and not input_set.is_stress:  # then no error was slight
            unexcused = (replace(one, result=replace(one.result, known_issue=None)) for one in self.findings)
            self.findings = [excuses.of_a_finding(one) for one in unexcused]

    @property
    def is_explained(self) -> bool:
        """Whether a node is wrong in a way that a wrong output may come from."""
        if not self.input_set.is_stress:
            return bool(self.findings)
        # On a stress set the oracle follows a known wrong kernel, so that one explains nothing.
        return any(one.result.fails or one.culprit.kind is not CulpritKind.KERNEL for one in self.findings)

    @property
    def has_a_wrong_output(self) -> bool:
        return _first_wrong(self.outputs) is not None

    def _as_a_race(self, finding: NodeFinding) -> NodeFinding:
        """A race can happen to show in the first run, and then it looks like any wrong kernel."""
        part = finding.demonstration.part if finding.demonstration else None
        if part is None or not any(node.has(Trait.ACCUMULATES) for node in part.nodes):
            return finding
        runs = self.subject.runner.runs(self.subject.file.executable(part), part.inputs)
        if not any(Repeats(runs, next(runs), part.nodes, self.subject.limits)):
            return finding
        culprit = replace(finding.culprit, kind=CulpritKind.RACE)
        return replace(finding, culprit=culprit, result=replace(finding.result, causes=(VARIES,)))

    def _fusion_suspects(self) -> list[Node]:
        """The worst few of each op. A model repeats its patterns, so the others would tell the same."""
        seen = Counter[str]()
        suspects = []
        for node in sorted(self.replay.fusion_suspects, key=lambda node: -self.replay.errors[node].kernel):
            seen[node.op] += 1
            if seen[node.op] <= _FUSIONS_TRIED_FOR_AN_OP:
                suspects.append(node)
        return suspects

    def _wrong_fusions(self) -> list[NodeFinding]:
        """Runs each node that is right alone, and far off in the graph, together with the nodes before it."""
        replay = self.replay
        reducer = Reducer(self.subject, self.trace, replay.pinned)
        wrong = {node for node, result in replay.results.items() if result.verdict.wrong}
        findings = []
        for node in self._fusion_suspects():
            near = cutting.nearest_ancestors(self.subject.graph, node, _LONGEST_FUSION)
            if not replay.undefined.isdisjoint(near):
                continue  # what a fusion makes of an undefined value is undefined too
            near = [one for one in near if one not in wrong]
            together = reducer.attempt(near)
            if together and together.result.verdict is Verdict.MISMATCH:
                findings.append(reducer.reduce(near, together.result) or together)
            elif together is None or not together.result.verdict.agrees:
                self.skipped[node] = "it is far off in the graph, and does not run with the nodes before it"
        return findings

    def repeat(self) -> bool:
        """Runs the untouched model again, until an output is wrong. Returns whether the outputs vary."""
        if self.trace.random_nodes:
            return False
        subject = self.subject
        runs = subject.runner.runs(subject.file.as_given(), self.input_set.inputs)
        repeats = Repeats(runs, self.outcome, subject.graph.nodes, subject.limits)
        varies = False
        for outcome in repeats:
            varies = True
            if not self.has_a_wrong_output and _first_wrong(again := self.judge.results(outcome, looks_closer=True)):
                self.outputs = again
            if self.has_a_wrong_output:
                break
        self.runs = repeats.count
        return varies

    def reduce_a_wrong_output(self, varies: bool) -> NodeFinding | None:
        failure = _first_wrong(self.outputs)
        reducer = Reducer(self.subject, self.trace, self.replay.pinned, repeats=varies)
        return reducer.reduce(self.subject.graph.nodes, failure) if failure else None
