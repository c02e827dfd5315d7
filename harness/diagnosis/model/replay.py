"""Judges each node on the backend's own inputs to it, so that what it inherits cannot be blamed on it.

The graph runs a window of nodes at a time, with every tensor as an output. A node that looks wrong there may never have
read the inputs that were shown: runtimes fuse nodes, and pass on more digits than a half type shows. So it is run again
alone, and only a node that is wrong alone is a wrong kernel.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...core import dtypes
from ...core.exact import relative_error
from ...core.model_details import Culprit, Fault, NodeError
from ...core.result import Result
from ...core.tensor import Array
from ...core.text import shortened
from ...core.verdicts import Symptom
from ...graphs import cutting
from ...graphs.graph import Node, NoReference, Trait, Value
from ...graphs.values import is_array, is_float
from ...judging.known import KnownIssues
from ...oracle.trace import Trace, checksum_of, sample_of
from .node_check import NodeCheck
from .subject import Demonstration, NodeFinding, Subject

RANDOM = "its result is random"
_WINDOW = 1 << 24
"""The elements that one run of the backend gives back."""


class Replay:
    def __init__(self, subject: Subject, trace: Trace, known_issues: KnownIssues, is_stress: bool) -> None:
        self.subject = subject
        self.graph = subject.graph
        self.trace = trace
        self.known_issues = known_issues
        self.is_stress = is_stress
        self.results: dict[Node, Result] = {}
        """Of the nodes whose outputs were compared."""
        self.skipped: dict[Node, str] = {}
        """The nodes that could not be judged, with the reason."""
        self.errors: dict[Node, NodeError] = {}
        self.findings: list[NodeFinding] = []
        self.wrong_in_company: list[Node] = []
        """The nodes that are right alone, and far off in the graph."""
        self.undefined: set[Node] = set()
        """The nodes whose results the format leaves undefined somewhere."""
        self.choices: dict[str, Array] = {}
        """The backend's answer where several are right or none is known. What follows is judged from there."""
        self.decisions: dict[str, Array] = {}
        """Its integers, booleans and floors that come from floats, where rounding tipped them."""
        self._sizing = cutting.sizing_tensors(self.graph, through_floats=True)
        self._alive: dict[str, Value] = {}

    def run(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """`outputs` are those of the untouched model."""
        graph = self.graph
        self._alive = dict(inputs)
        sizes = {name: summary.size for name, summary in self.trace.summaries.items()}
        hidden = {name for name in graph.producers if not self.subject.can_send(name)}
        last_use = cutting.last_uses(graph.nodes)
        for window in cutting.windows(graph, sizes, _WINDOW, hidden):
            failure = self._show(window, outputs)
            if failure:
                self.skipped |= dict.fromkeys(graph.nodes[graph.places[window[0]] :], failure)
                break
            suspects = [node for node in window if not self._is_settled_in_the_graph(node)]
            self._judge_alone(suspects)
            for name in [name for name in self._alive if name in last_use and last_use[name] in set(window)]:
                del self._alive[name]
        self._alive = {}

    def _show(self, window: Sequence[Node], outputs: Mapping[str, Array]) -> str | None:
        """Gets the backend's value of each tensor of the window. Returns the reason if that fails."""
        names = [name for node in window for name in node.writes if self.subject.can_send(name)]
        if len(self.graph.nodes) == 1 and outputs.keys() >= set(names):
            self._alive |= outputs
            return None
        part = self.subject.part(window, self._alive, names)
        if part is None:
            return "the backend's inputs to it are not known"
        outcome = self.subject.run(part)
        if outcome.failure:
            return f"the model does not run with its tensors as outputs: {shortened(outcome.failure.message, 150)}"
        if len(outcome.outputs) != len(names):
            return f"with its {len(names)} tensors as outputs, the model gives {len(outcome.outputs)}"
        self._alive |= dict(zip(names, outcome.outputs))
        return None

    def _shown(self, node: Node) -> dict[str, Array]:
        return {
            name: value
            for name in node.writes
            if self.subject.can_send(name) and is_array(value := self._alive.get(name))
        }

    def _is_settled_in_the_graph(self, node: Node) -> bool:
        self.subject.progress("each node")
        shown = self._shown(node)
        try:
            check = NodeCheck(self.subject, node, self._alive)
        except NoReference as error:
            self.skipped[node] = str(error)
            self.choices |= shown
            return True
        self._alive |= {name: exact.value for name, exact in check.exact.items() if name not in shown}
        if check.evaluation.is_random:
            self.skipped[node] = RANDOM
            return True
        if not shown:  # the node that reads its outputs is judged with it
            return True
        is_alone = len(self.graph.nodes) == 1
        result = self.results[node] = check.result(shown, looks_closer=is_alone or not node.has(Trait.MULTIPLIES))
        if check.is_undefined_somewhere:
            self.undefined.add(node)
        self._note_errors(check, shown, result)
        self._note_decisions(node, shown)
        if result.verdict.wrong and not is_alone:
            return False
        self._conclude(check, shown, result)
        return True

    def _note_errors(self, check: NodeCheck, shown: Mapping[str, Array], result: Result) -> None:
        kernel = inherited = 0.0
        for name, got in shown.items():
            exact = sample_of(np.asarray(check.exact[name].value))
            kernel = max(kernel, relative_error(sample_of(got), exact))
            if summary := self.trace.summaries.get(name):
                inherited = max(inherited, relative_error(exact, summary.sample))
        node = check.node
        self.errors[node] = NodeError(node.name, node.op, inherited, kernel, 0.0, result.used, judged=True)

    def _decides(self, node: Node, name: str) -> bool:
        if node.has(Trait.READS_SHAPE | Trait.QUANTIZES) or not any(map(self.graph.is_float, node.inputs)):
            return False
        return node.has(Trait.STEPS) or not self.graph.is_float(name)

    def _note_decisions(self, node: Node, shown: Mapping[str, Array]) -> None:
        for name, got in shown.items():
            if not self._decides(node, name):
                continue
            summary = self.trace.summaries.get(name)
            if name in self._sizing:  # noise that changed a shape would leave nothing to compare
                self.choices[name] = got
            elif summary is None or summary.checksum != checksum_of(got):
                self.decisions[name] = got

    def _judge_alone(self, suspects: Sequence[Node]) -> None:
        """Runs all the suspects in one model in which none reads from another."""
        if not suspects:
            return
        copies = cutting.apart(suspects)
        names = {
            (node, name): new_name
            for node, copy in zip(suspects, copies)
            for name, new_name in zip(node.writes, copy.writes)
            if self.subject.can_send(name)
        }
        part = self.subject.part(copies, self._alive, list(names.values()))
        outcome = self.subject.run(part) if part else None
        if outcome and not outcome.failure and len(outcome.outputs) == len(names):
            alone = dict(zip(names, outcome.outputs))
            for node in suspects:
                check = NodeCheck(self.subject, node, self._alive)
                self._settle(check, {name: alone[node, name] for name in self._shown(node)})
        elif len(suspects) > 1:
            self._judge_alone(suspects[: len(suspects) // 2])
            self._judge_alone(suspects[len(suspects) // 2 :])
        else:
            self._settle_without_a_second_run(suspects[0])

    def _settle(self, check: NodeCheck, alone: Mapping[str, Array]) -> None:
        node = check.node
        result = check.result(alone)
        if not result.verdict.wrong and self._is_far_off(node):
            self.wrong_in_company.append(node)
        self._conclude(check, alone, result)

    def _settle_without_a_second_run(self, node: Node) -> None:
        if self._is_far_off(node) or not all(map(self.graph.is_float, node.writes)):
            self._conclude(NodeCheck(self.subject, node, self._alive), self._shown(node), self.results[node])
        else:
            del self.results[node], self.errors[node]
            self.skipped[node] = "it is a little off in the graph, and does not run alone"

    def _is_far_off(self, node: Node) -> bool:
        """Whether its error in the graph is more than hidden digits explain. They can tip any decision or overflow."""
        if any(self._decides(node, name) for name in node.writes) or node.has(Trait.QUANTIZES):
            return False
        operands = (self._alive.get(name) for name in node.inputs)
        if any(is_float(x) and x.dtype.name in dtypes.HALVES and np.isinf(x).any() for x in operands):
            return False
        result, first = self.results[node], next(iter(self._shown(node)))
        if result.symptoms != (Symptom.VALUE,) or not self.graph.is_float(first):
            return True
        limit = self.subject.limits.fusion_ulps * dtypes.limits(self.graph.dtypes[first]).eps
        summary = self.trace.summaries.get(first)
        return self.errors[node].kernel > limit or (summary is not None and result.max_error > limit * summary.largest)

    def _conclude(self, check: NodeCheck, outputs: Mapping[str, Array], result: Result) -> None:
        node = check.node
        if result.verdict.wrong:
            result = self._with_known_issue(node, check.diagnosed(result, outputs))
            self._blame(check, outputs, result)
        self.results[node] = result
        self.errors[node] = replace(self.errors[node], used=result.used)
        for name, got in self._shown(node).items():
            has_chosen = not node.has(Trait.QUANTIZES) and check.took_another_answer(name, outputs[name])
            if (result.known_issue and self.is_stress) or (has_chosen and not result.verdict.wrong):
                self.choices[name] = got

    def _with_known_issue(self, node: Node, result: Result) -> Result:
        """A known issue of the op excuses a slight error, and any on a stress set. Others it only explains."""
        issue = self.known_issues.for_op(node.case, result)
        if issue is None:
            return result
        explained = replace(
            result, causes=(*result.causes, f"it fails as the known issue {issue.name} does: {issue.cause}")
        )
        summary = self.trace.summaries.get(node.writes[0])
        limit = self.subject.limits.slight_error * summary.largest if summary else 0.0
        is_slight = result.symptoms == (Symptom.VALUE,) and 0 < result.max_error <= limit
        return replace(explained, known_issue=issue.name) if self.is_stress or is_slight else explained

    def _blame(self, check: NodeCheck, outputs: Mapping[str, Array], result: Result) -> None:
        node = check.node
        is_measured = result.symptoms == (Symptom.VALUE,) and result.used > 1
        culprit = Culprit(node.name, node.op, Fault.KERNEL, result.used if is_measured else 1e9, result.message)
        finding = NodeFinding(culprit, result)
        # Only the worst finding keeps its tensors.
        is_worst = all(culprit.used > other.culprit.used for other in self.findings if other.result.fails)
        if result.fails and is_worst and (part := self.subject.part([node], self._alive, list(outputs))):
            self.findings = [replace(other, demonstration=None) for other in self.findings]
            expected = [check.under_budget(name, got) for name, got in outputs.items()]
            finding = replace(finding, demonstration=Demonstration(part, expected))
        self.findings.append(finding)
