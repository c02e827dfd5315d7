"""A converted model against its original."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..core import dtypes
from ..core.model_details import Culprit, Fault
from ..core.outcome import Outcome
from ..core.result import Result
from ..core.tensor import Array
from ..core.verdicts import Symptom
from ..diagnosis.model.changes import OWN_VALUES, GraphComparison, Located
from ..diagnosis.model.differences import HUGE
from ..diagnosis.model.half_precision import largest_relative_error
from ..diagnosis.model.regions import WithoutCasts
from ..diagnosis.model.subject import Demonstration, NodeFinding, Subject, is_near_miss, mismatch
from ..graphs import cutting
from ..graphs.graph import Graph, Node
from ..graphs.pairing import ports_in_order
from ..graphs.values import is_array
from ..oracle.allowances import Budget
from ..oracle.interpreter import Interpreter, Values
from ..oracle.noise import Noise
from ..oracle.trace import Trace
from .generated_inputs import Purpose, purposes
from .outputs import OutputJudge


class Original:
    def __init__(self, subject: Subject, graph: Graph) -> None:
        self.subject = subject
        self.graph = graph
        converted = subject.graph
        self.input_names = ports_in_order(*([port.name for port in one.inputs] for one in (converted, graph)))
        self.output_names = ports_in_order(converted.outputs, graph.outputs)

    def trace(self, inputs: Mapping[str, Array]) -> Trace:
        renamed = {self.input_names[name]: array for name, array in inputs.items()}
        return Trace(self.graph, renamed, WithoutCasts(), self.subject.progress)

    def comparison(self, converted: Trace, original: Trace, probes: bool) -> GraphComparison:
        fixed = [name for name, purpose in purposes(self.graph).items() if purpose is not Purpose.VALUES]
        comparison = GraphComparison(converted, original, self.subject.limits, self.subject.tolerance_of, fixed, probes)
        comparison.run()
        return comparison

    def _finding(self, node: Node | None, name: str, message: str, used: float, inside: str = "") -> NodeFinding:
        name, op = (node.name, node.op) if node else (name, "output")
        result = mismatch(self.subject.unjudged(name, op), Symptom.GRAPH, message, used)
        return NodeFinding(Culprit(name, op, Fault.GRAPH, used, message, inside=inside), result)

    def _demonstration(self, located: Located) -> Demonstration | None:
        region, difference = located.region, located.difference
        if located.inside or difference is None or difference.expected is None or not region.converted.nodes:
            return None
        graph, target = self.subject.graph, region.converted.target
        values = {name: difference.probe.values.get(original) for name, original in region.pairs.items()}
        part = self.subject.part(cutting.ancestors(graph, [target], values.__contains__), values, [target])
        expected = replace(difference.expected, dtype=graph.dtypes.get(target))
        return Demonstration(part, [expected]) if part else None

    def findings(self, comparison: GraphComparison) -> list[NodeFinding]:
        """One for each change, those that the model's own values show first."""

        def shows_on_own_values(located: Located) -> bool:
            return located.difference is not None and located.difference.probe.name == OWN_VALUES

        findings: dict[object, NodeFinding] = {}
        for located in sorted(comparison.found, key=lambda one: not shows_on_own_values(one)):
            change, difference = located.change, located.difference
            lines = [change.message, difference.message if difference else ""]
            if difference is None:
                lines.append("nothing that was run has reached it, but other inputs can")
            elif not shows_on_own_values(located):
                lines.append(f"the model's inputs do not show it; values of the class {difference.probe.name} do")
            message = "\n".join(filter(None, lines))
            used = difference.used if difference else 1.0
            finding = self._finding(change.node, located.region.converted.target, message, used, located.inside)
            # A node that is missing shows at each node that read from it.
            key = change.missing or finding.culprit.node
            findings.setdefault(key, replace(finding, demonstration=self._demonstration(located)))
        return list(findings.values())

    def rejection(self, converted: Trace) -> NodeFinding:
        """The finding for a converted graph that fails on inputs that the original takes."""
        node = converted.rejecting_nodes[0]
        return self._finding(node, "", f"it fails on inputs that the reference takes: {converted.failures[node]}", HUGE)

    def harmful_clamps(self, comparison: GraphComparison, trace: Trace, judge: OutputJudge) -> list[NodeFinding]:
        """A finding for each constant whose clamping to float16 moves an output beyond its budget."""
        graph = self.subject.graph

        def is_harmful(restored: Values) -> bool:
            outputs = Interpreter(graph, given=restored).run({**trace.inputs, **restored})
            for name, exact in judge.expected.items():
                unclamped, clamped = outputs.get(name), trace.outputs.get(name)
                if is_array(unclamped) and is_array(clamped) and unclamped.shape == exact.value.shape:
                    got = Outcome([dtypes.cast(clamped, str(exact.dtype))])
                    unjudged = self.subject.unjudged(name, "")
                    if self.subject.under_budget(unjudged, got, [replace(exact, value=unclamped)]).verdict.wrong:
                        return True
            return False

        clamped = {name: pair for name, pair in comparison.clamped.items() if name in graph.consumers}
        if not clamped or not is_harmful({name: pair.original for name, pair in clamped.items()}):
            return []
        harmful = [name for name, pair in clamped.items() if is_harmful({name: pair.original})] or list(clamped)
        why = "float16 cannot hold it, and what stands in for it moves the outputs"
        return [
            self._finding(graph.consumers[name][0], "", f"{clamped[name].describe()}\n{why}", HUGE) for name in harmful
        ]

    def distance(self, outcome: Outcome, original: Trace) -> float:
        """How far the backend's outputs are from the original's, relative to their size."""
        outputs = {self.output_names[name]: got for name, got in zip(self.subject.graph.outputs, outcome.outputs)}
        return largest_relative_error(outputs, original.outputs)

    def wrong_outputs(self, outcome: Outcome, original: Trace) -> list[Result]:
        """Judges the outputs by the original's budget, for a graph that has no reference itself and rounds alike."""
        noise = Noise(self.subject.limits, self.subject.tolerance_of)
        budget = Budget(original.outputs, noise, lambda: Interpreter(self.graph, noise).run(original.inputs))
        names = [self.output_names[name] for name in self.subject.graph.outputs]
        if original.random_nodes or not all(map(budget.covers, names)):
            return []

        def judged() -> Result:
            expected = [budget.standard(self.graph, name) for name in names]
            expected = [replace(exact, dtype=got.dtype.name) for exact, got in zip(expected, outcome.outputs)]
            return self.subject.under_budget(self.subject.unjudged("the outputs", "outputs"), outcome, expected)

        result = judged()
        if is_near_miss(result) and budget.look_closer():
            result = judged()
        message = f"against {self.graph.name}: {result.message}"
        return [replace(result, symptoms=(Symptom.GRAPH,), message=message)] if result.verdict.wrong else []
