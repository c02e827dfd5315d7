"""Judges each node on the backend's own inputs to it, so that what it inherits cannot be blamed on it.

The graph runs a window of nodes at a time, with every tensor as an output. A node that looks wrong there may never have
read the inputs that were shown: runtimes fuse nodes, and pass on more digits than a half type shows. So it is run again
alone, and only a node that is wrong alone is a wrong kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...core import dtypes
from ...core.exact import Exact
from ...core.model_details import Culprit, CulpritKind, NodeError
from ...core.numerics import HUGE, relative_error
from ...core.result import Result
from ...core.tensor import Array
from ...core.text import shortened
from ...core.verdicts import Symptom
from ...graphs import cutting
from ...graphs.graph import Node, NoReference, Trait, Value
from ...graphs.model_file import Part
from ...graphs.values import is_array, is_float
from ...oracle.trace import Trace, checksum_of, sample_of
from ..subject import Demonstration, NodeFinding, Subject
from .excuses import Excuses
from .node_check import IntegerCheck, NodeCheck

_WINDOW = 1 << 24
"""The elements that one run of the backend gives back."""


class Replay:
    """One set of inputs. After `run`, each node is in `results`, `skipped` or `random_nodes`, or shows no tensor."""

    def __init__(self, subject: Subject, trace: Trace, excuses: Excuses) -> None:
        self.subject = subject
        self.graph = subject.graph
        self.trace = trace
        self.excuses = excuses
        self.results: dict[Node, Result] = {}
        self.errors: dict[Node, NodeError] = {}
        self.skipped: dict[Node, str] = {}
        """The nodes that could not be judged, with the reason."""
        self.random_nodes: list[Node] = []
        self.findings: list[NodeFinding] = []
        self.fusion_suspects: list[Node] = []
        """The nodes that are right alone, and far off in the graph."""
        self.undefined: set[Node] = set()
        """The nodes whose results the format leaves undefined somewhere."""
        self.pinned: dict[str, Array] = {}
        """The backend's answers from which every later run of the oracle goes on: where several are right, none is
        known, or a shape depends on them."""
        self.tipped: dict[str, Array] = {}
        """The backend's decisions that rounding tipped. The exact run follows them; noisy runs tip their own."""
        self._sizing = cutting.sizing_tensors(self.graph, through_floats=True)
        self._alive: dict[str, Value] = {}
        self._suspects: set[Node] = set()

    def run(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        """`outputs` are those of the untouched model."""
        graph = self.graph
        self._alive = dict(inputs)
        element_counts = {name: summary.size for name, summary in self.trace.summaries.items()}
        hidden = {name for name in graph.producers if not self.subject.can_send(name)}
        last_use = cutting.last_uses(graph.nodes)
        for window in cutting.windows(graph, element_counts, _WINDOW, hidden):
            failure = self._show(window, outputs)
            if failure:
                self.skipped |= dict.fromkeys(graph.nodes[graph.places[window[0]] :], failure)
                break
            for node in window:
                self._judge_in_the_graph(node)
            self._judge_alone([node for node in window if node in self._suspects])
            self._suspects.clear()
            done = set(window)
            self._alive = {name: value for name, value in self._alive.items() if last_use.get(name) not in done}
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

    def _spreads_a_generated_nan(self, node: Node) -> bool:
        """No format says how far a NaN reaches in such a node, so one that the user did not give can blame nobody."""
        if not (self.excuses.is_stress and node.has(Trait.MAY_SKIP_ZEROS)):
            return False
        return any(is_float(x) and np.isnan(x).any() for x in map(self._alive.get, node.reads))

    def _judge_in_the_graph(self, node: Node) -> None:
        self.subject.progress("each node")
        shown = self._shown(node)
        if shown and self._spreads_a_generated_nan(node):
            self.undefined.add(node)
            self.pinned |= shown
            return
        try:
            if shown and (kernel := self.subject.integer_kernels.get(node)):
                self._judge_as_a_whole(IntegerCheck(self.subject, kernel, self._alive), shown)
                return
            check = NodeCheck(self.subject, node, self._alive)
        except NoReference as error:
            self.skipped[node] = str(error)
            self.pinned |= shown
            return
        self._alive |= {name: exact.value for name, exact in check.exact.items() if name not in shown}
        if check.evaluation.is_random:
            self.random_nodes.append(node)
            return
        if not shown:  # the node that reads its outputs is judged with it
            return
        is_alone = len(self.graph.nodes) == 1
        is_a_written_product = node.has(Trait.MULTIPLIES) and not check.evaluation.guessed
        result = self.results[node] = check.result(shown, looks_closer=is_alone or not is_a_written_product)
        if check.is_undefined_somewhere:
            self.undefined.add(node)
        self._note_errors(check, shown, result)
        if result.verdict.wrong and not is_alone:
            self._suspects.add(node)
            return
        self._conclude(check, shown, result)
        if not result.verdict.wrong:
            self._follow_the_backend(check)

    def _judge_as_a_whole(self, check: IntegerCheck, shown: Mapping[str, Array]) -> None:
        """The result is the op's. The nodes around it that show no tensor are judged with it."""
        kernel = check.kernel
        ((name, got),) = shown.items()
        result = self.excuses.of_a_node(kernel.op, check.result(got), largest_value=0.0)
        for node in kernel.nodes:
            if node is kernel.op or node not in self.results:
                self.results[node] = result
                used = result.used if node is kernel.op else 0.0
                self.errors[node] = NodeError(node.name, node.op, 0.0, 0.0, 0.0, used, judged=True)
        if not result.verdict.wrong:
            return
        culprit = Culprit(kernel.op.name, kernel.op.op, CulpritKind.KERNEL, max(result.used, 1.0), result.message)
        part = self.subject.part(kernel.nodes, self._alive, [name])
        self._add_finding(NodeFinding(culprit, result), part, lambda: [check.right_integers()])
        if result.known_issue and self.excuses.is_stress:
            self.pinned[name] = got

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

    def _follow_the_backend(self, check: NodeCheck) -> None:
        """Notes where a node that is right in the graph did not give the oracle's own answer."""
        node = check.node
        for name, got in self._shown(node).items():
            summary = self.trace.summaries.get(name)
            decides_a_shape = self._decides(node, name) and name in self._sizing
            if decides_a_shape or (not node.has(Trait.QUANTIZES) and check.took_another_answer(name, got)):
                self.pinned[name] = got
            elif self._decides(node, name) and (summary is None or summary.checksum != checksum_of(got)):
                self.tipped[name] = got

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
        if not result.verdict.wrong:
            if self._is_far_off(check):
                self.fusion_suspects.append(node)
            elif any(self._decides(node, name) for name in alone) or check.is_undefined_somewhere:
                self._follow_the_backend(check)
        self._conclude(check, alone, result)

    def _settle_without_a_second_run(self, node: Node) -> None:
        check = NodeCheck(self.subject, node, self._alive)
        shown = self._shown(node)
        result = check.result(shown)
        if not result.verdict.wrong or self._is_far_off(check):
            self._conclude(check, shown, result)
        else:
            del self.results[node], self.errors[node]
            self.skipped[node] = "it is a little off in the graph, and does not run alone"

    def _is_far_off(self, check: NodeCheck) -> bool:
        """Whether a node's error in the graph is more than the digits that its inputs do not show can explain."""
        node, shown = check.node, self._shown(check.node)
        operands = (self._alive.get(name) for name in node.inputs)
        if any(is_float(x) and x.dtype.name in dtypes.HALVES and np.isinf(x).any() for x in operands):
            return False  # it may be finite inside
        decisions = [name for name in shown if self._decides(node, name) or node.has(Trait.QUANTIZES)]
        if decisions:
            return not all(check.rounding_can_tip(name, shown[name]) for name in decisions)
        result, first = self.results[node], next(iter(shown))
        if result.symptoms != (Symptom.VALUE,) or not self.graph.is_float(first):
            return True
        limit = self.subject.limits.fusion_ulps * self.subject.eps_of(self.graph.dtypes[first])
        summary = self.trace.summaries.get(first)
        return self.errors[node].kernel > limit or (summary is not None and result.max_error > limit * summary.largest)

    def _conclude(self, check: NodeCheck, outputs: Mapping[str, Array], result: Result) -> None:
        node = check.node
        if result.verdict.wrong:
            summary = self.trace.summaries.get(node.writes[0])
            result = self.excuses.of_a_node(node, check.diagnosed(result, outputs), summary.largest if summary else 0.0)
            self._blame(check, outputs, result)
            if result.known_issue and self.excuses.is_stress:
                self.pinned |= self._shown(node)
        self.results[node] = result
        self.errors[node] = replace(self.errors[node], used=result.used)

    def _blame(self, check: NodeCheck, outputs: Mapping[str, Array], result: Result) -> None:
        node = check.node
        is_measured = result.symptoms == (Symptom.VALUE,) and result.used > 1
        culprit = Culprit(node.name, node.op, CulpritKind.KERNEL, result.used if is_measured else HUGE, result.message)

        def expected() -> list[Exact]:
            return [check.with_allowance_as_scale(name, got) for name, got in outputs.items()]

        self._add_finding(NodeFinding(culprit, result), self.subject.part([node], self._alive, list(outputs)), expected)

    def _add_finding(self, finding: NodeFinding, part: Part | None, expected: Callable[[], list[Exact]]) -> None:
        """Only the worst finding keeps its tensors."""
        is_worst = all(finding.culprit.used > other.culprit.used for other in self.findings if other.result.fails)
        if finding.result.fails and is_worst and part:
            self.findings = [replace(other, demonstration=None) for other in self.findings]
            finding = replace(finding, demonstration=Demonstration(part, expected()))
        self.findings.append(finding)
