"""A converted model against its original."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ...core import dtypes
from ...core.exact import Exact
from ...core.model_details import Culprit, CulpritKind, Stage
from ...core.numerics import HUGE
from ...core.result import Result
from ...core.tensor import Array
from ...core.verdicts import Symptom
from ...graphs import cutting, pairing
from ...graphs.graph import Graph, Node, NoReference, Trait, Value
from ...graphs.values import is_array, is_float, widened
from ...inputs.for_graphs.generated_inputs import Purpose, purposes
from ...judge.elements import distance
from ...judge.judgement import Outputs
from ...oracle.allowances import Budget
from ...oracle.choices import left_to_a_choice
from ...oracle.interpreter import Hooks, Interpreter
from ...oracle.trace import Trace
from ...worker.backend import ATEN, GRAPH_DEF
from .. import quantization
from ..runtime.half_precision import largest_relative_error
from ..runtime.outputs import OutputJudge
from ..runtime.set_run import SetRun
from ..subject import Demonstration, NodeFinding, Subject
from .changes import GraphChange, GraphComparison
from .readings import ConversionNoise, WithoutCasts
from .regions import Borders, GraphPair, Side


class _Unclamped(Hooks):
    """Gives some constants, in bodies too, the values that they had before they were clamped."""

    def __init__(self, originals: Mapping[str, Array]) -> None:
        self.originals = originals

    def constant(self, graph: Graph, name: str) -> Array:
        return self.originals[name] if name in self.originals else super().constant(graph, name)

    def output(self, graph: Graph, node: Node, name: str, exact: Exact) -> Value:
        return widened(self.originals[name]) if name in self.originals else super().output(graph, node, name, exact)


def _message_for(change: GraphChange) -> str:
    """What has changed, and on a second line how that shows."""
    lines, difference = [change.explanation.message], change.difference
    if difference is None:
        lines.append("nothing that was run has reached it, but other inputs can")
    elif difference.message:
        lines.append(difference.message)
    elif change.shows_on_a_probe_only:
        how = ": it gives NaN or infinity, and the reference a number" if difference.loses_a_number else ""
        lines.append(f"the model's inputs do not show it; values of the class {difference.probe.name} do{how}")
    return "\n".join(lines)


class Original:
    """The graph that the model was converted from."""

    def __init__(self, subject: Subject, graph: Graph) -> None:
        self.subject = subject
        self.graph = graph
        self.input_names = pairing.input_pairs(subject.graph, graph)
        self.output_names = pairing.output_pairs(subject.graph, graph)
        self.saturates = any(node.has_a_fixed_grid for node in subject.graph.every_node())
        """Whether the converted graph is meant to differ on values beyond those that it was calibrated on."""
        self.is_identical = False
        """Whether the first comparison found the same ops and weights throughout, so that no other can find more."""
        self.lengths_worth_trying: set[int] = set()
        self.misread: dict[Node, NoReference] = {}
        """The converted nodes that the oracle has failed on, with inputs that the backend takes."""

    def trace(self, inputs: Mapping[str, Array]) -> Trace:
        renamed = {self.input_names[name]: array for name, array in inputs.items()}
        return Trace(self.graph, renamed, WithoutCasts(), self.subject.progress)

    @cached_property
    def not_probed(self) -> list[str]:
        """The original's inputs that take only some values, such as masks. Nothing else is tried in them."""
        names = [name for name, purpose in purposes(self.graph).items() if purpose is not Purpose.VALUES]
        if self.graph.semantics.format == ATEN:  # a Python number is no tensor to a recording, and nothing reads it
            names += [port.name for port in self.graph.inputs if port.name not in self.graph.consumers]
        return names

    def comparison(self, converted: Trace, original: Trace, probes: bool) -> GraphComparison:
        subject = self.subject
        new_noise = partial(ConversionNoise, subject.tolerances.limits, subject.tolerance_of)
        pair = GraphPair(Side(converted), Side(original), subject.limits, new_noise)
        borders = Borders(pair, subject.graph.nodes, self.graph.nodes, self.input_names, self.output_names)
        comparison = GraphComparison(borders, self.not_probed if probes else None, self.misread)
        if probes:
            self.is_identical = comparison.is_identical
            self.lengths_worth_trying = comparison.lengths_worth_trying
        return comparison

    def finding(self, node: Node | None, output: str, message: str, used: float, inside: str = "") -> NodeFinding:
        name, op = (node.name, node.op) if node else (output, "output")
        return self.subject.finding(Culprit(name, op, CulpritKind.GRAPH, used, message, inside=inside), Symptom.GRAPH)

    def _demonstration(self, change: GraphChange) -> Demonstration | None:
        region, difference = change.region, change.difference
        if change.inside or difference is None or difference.expected is None or not region.converted.nodes:
            return None
        graph, target = self.subject.graph, region.converted.target
        values = {name: difference.probe.values.get(original) for name, original in region.pairs.items()}
        part = self.subject.part(cutting.ancestors(graph, [target], values.__contains__), values, [target])
        expected = replace(difference.expected, dtype=graph.dtypes.get(target))
        return Demonstration(part, [expected]) if part else None

    def findings(self, comparison: GraphComparison) -> list[NodeFinding]:
        """One finding for each change, those that the model's own values show first."""
        findings: dict[Node | str, NodeFinding] = {}
        for change in sorted(comparison.changes, key=lambda one: one.difference is None or one.shows_on_a_probe_only):
            explanation, target = change.explanation, change.region.converted.target
            used = change.difference.used if change.difference else 1.0
            finding = self.finding(explanation.node, target, _message_for(change), used, change.inside)
            # A node that is missing shows at each node that read from it.
            key = explanation.missing or finding.culprit.node
            is_quantized = any(node.has(Trait.QUANTIZES | Trait.DEQUANTIZES) for node in change.region.converted.nodes)
            culprit = replace(finding.culprit, origin=change.origin, stage=Stage.QUANTIZATION if is_quantized else None)
            findings.setdefault(key, NodeFinding(culprit, finding.result, self._demonstration(change)))
        return list(findings.values())

    def rejection(self, converted: Trace) -> NodeFinding:
        """The finding for a converted graph that fails on inputs that the original takes."""
        node = converted.rejecting_nodes[0]
        return self.finding(node, "", f"it fails on inputs that the reference takes: {converted.failures[node]}", HUGE)

    def _moves_an_output(self, originals: Mapping[str, Array], trace: Trace, judge: OutputJudge) -> bool:
        unclamped_outputs = Interpreter(self.subject.graph, _Unclamped(originals)).run(trace.inputs)
        clamped_outputs = trace.outputs
        for name, exact in judge.expected.items():
            unclamped, clamped = unclamped_outputs.get(name), clamped_outputs.get(name)
            is_known = is_array(unclamped) and is_array(clamped) and unclamped.shape == exact.value.shape
            if is_known and self.subject.is_beyond_the_budget(clamped, replace(exact, value=unclamped)):
                return True
        return False

    def harmful_clamps(self, comparison: GraphComparison, trace: Trace, judge: OutputJudge) -> list[NodeFinding]:
        """A finding for each constant whose clamping to float16 moves an output beyond its budget."""
        clamped = comparison.clamped
        if not clamped:
            return []
        originals = {name: pair.original for name, pair in clamped.items()}
        judge.refine()
        if not self._moves_an_output(originals, trace, judge):
            return []
        harmful = [name for name in clamped if self._moves_an_output({name: originals[name]}, trace, judge)]
        why = "float16 cannot hold it, and what stands in for it moves the outputs"
        findings = []
        for name in harmful or clamped:
            reader = next((node for node in self.subject.graph.every_node() if name in node.inputs), None)
            findings.append(self.finding(reader, name, f"{clamped[name].describe()}\n{why}", HUGE))
        return findings

    def has_other_outputs(self, run: SetRun, original: Trace) -> bool:
        """Whether the two graphs' exact outputs are anywhere further apart than the converted graph's budget."""
        if quantization.is_quantized(self.subject.graph):
            return False
        outputs, original_outputs = run.trace.outputs, self.outputs(original)
        for name, expected in run.judge.expected.items():
            got, exact = outputs.get(name), original_outputs.get(name)
            if not is_array(got) or not is_array(exact):
                continue
            if got.shape != exact.shape or got.shape != expected.value.shape:
                return True
            if not run.judge.allows(name, distance(got.astype(np.float64), exact.astype(np.float64), "float64")):
                return True
        return False

    def outputs(self, original: Trace) -> dict[str, Value]:
        """The original's exact outputs, by their names in the converted graph."""
        exact = original.outputs
        return {name: exact[other] for name, other in self.output_names.items() if other in exact}

    def distance_of_the_outputs(self, outputs: Outputs, original: Trace) -> float:
        """How far the backend's outputs are from the original's, relative to their size."""
        return largest_relative_error({self.output_names[name]: got for name, got in outputs.items()}, original.outputs)

    def nan_differences(self, outputs: Outputs, original: Trace) -> dict[str, str]:
        """Describes each output that has NaN in other places than the original's."""
        exact, found = self.outputs(original), {}
        for name, got in outputs.items():
            value = exact.get(name)
            if is_float(got) and is_float(value) and not np.array_equal(np.isnan(got), np.isnan(value)):
                count, wanted = np.isnan(got).sum(), np.isnan(value).sum()
                elsewhere = f"{name} has NaN in other places than the reference"
                found[name] = elsewhere if count == wanted else f"{name} has {count} NaN, and {wanted} in the reference"
        return found

    def _with_the_originals_choices(self, outputs: Outputs, converted: Trace, original: Trace) -> Outputs:
        """The converted graph's exact outputs, with the original's wherever its format allows several answers."""
        is_open, chosen = left_to_a_choice(converted), dict(outputs)
        for name, value in self.outputs(original).items():
            if is_array(value) and value.shape == outputs[name].shape:
                chosen[name] = np.where(is_open[name], dtypes.cast(value, outputs[name].dtype.name), outputs[name])
        return chosen

    def beyond_its_rounding(self, inputs: str, converted: Trace, original: Trace) -> list[NodeFinding]:
        """The finding if the exact outputs differ where only the converted graph's own rounding could hide that.

        A row that is hidden by adding a huge number keeps no digit, so any value is within that graph's noise.
        """
        graph, exact = self.subject.graph, converted.outputs
        outputs = {name: dtypes.cast(value, graph.dtypes[name]) for name, value in exact.items() if is_array(value)}
        if outputs.keys() != set(graph.outputs):
            return []
        is_near = self.distance_of_the_outputs(outputs, original) <= self.subject.limits.slight_error
        if is_near and not self.nan_differences(outputs, original):
            return []
        cause = f"with {inputs}, its outputs are not the reference's, in float64 too"
        wrong = self.wrong_outputs(outputs, original)
        wrong = wrong and self.wrong_outputs(self._with_the_originals_choices(outputs, converted, original), original)
        return [self.finding(None, graph.outputs[0], f"{cause}\n{result.message}", result.used) for result in wrong]

    def lost_precision(self, run: SetRun, original: Trace) -> list[NodeFinding]:
        """The finding if an export of Python code has a formula that is equal on paper, and much less precise."""
        apart = self.distance_of_the_outputs(run.got, original)
        is_from_python = self.graph.semantics.format in (ATEN, GRAPH_DEF)
        if not is_from_python or apart <= self.subject.limits.slight_error or run.has_a_wrong_output:
            return []
        if on_paper := self.beyond_its_rounding(run.input_set.name, run.trace, original):
            return on_paper
        errors = run.replay.errors
        far_off = (
            node
            for node in self.subject.graph.nodes
            if node in errors and max(errors[node].inherited, errors[node].kernel) > apart / 2
        )
        node = next(far_off, None)
        cause, output = "its formula loses precision that the reference's keeps", self.subject.graph.outputs[0]
        wrong = self.wrong_outputs(run.got, original)
        return [self.finding(node, output, f"{cause}\n{result.message}", result.used) for result in wrong]

    @property
    def _rounds_alike(self) -> bool:
        converted = self.subject.graph
        if self.graph.working_dtype != converted.working_dtype or quantization.is_quantized(converted):
            return False
        has_half_weights = any(constant.dtype in dtypes.HALVES for constant in converted.constants.values())
        return not has_half_weights or self.graph.computes_in_half

    def wrong_outputs(self, outputs: Outputs, original: Trace) -> list[Result]:
        """Judges the outputs by the original's budget, for a graph that has no reference itself and rounds alike."""
        if original.random_nodes or not self._rounds_alike:
            return []
        noise = self.subject.noise()
        budget = Budget(
            self.graph, original.outputs, noise, lambda: Interpreter(self.graph, noise).run(original.inputs)
        )
        if not all(map(budget.covers, self.output_names.values())):
            return []
        outputs = {self.output_names[name]: got for name, got in outputs.items()}
        expected = {name: replace(budget.expected[name], dtype=got.dtype.name) for name, got in outputs.items()}
        result = self.subject.judged(self.subject.unjudged("the outputs", "outputs"), outputs, expected, budget)
        message = f"against {self.graph.name}: {result.message}"
        return [replace(result, symptoms=(Symptom.GRAPH,), message=message)] if result.verdict.wrong else []
