"""The whole examination of one model on one set of inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from ..config.tolerances import Tolerances
from ..core import dtypes
from ..core.errors import UsageError
from ..core.model_details import Damage, NodeError
from ..core.outcome import Outcome
from ..core.result import Result
from ..core.verdicts import Verdict
from ..judging.fallbacks import fallback_lines
from . import editing, half, noise, outputs, quantization
from .changes import Changes, GraphComparison
from .execution import Executor, working_dtype
from .feeding import Feed
from .findings import NodeFinding
from .graph import Graph, label
from .interpreter import Interpreter, first_without_reference
from .kernels import Replay, Replayer
from .operators import is_array, wide
from .reduction import Reducer, judged

_FIRST = ("graph", "kernel", "fusion", "overflow")


@dataclass
class Examination:
    outputs: list[Result] = field(default_factory=list)
    findings: list[NodeFinding] = field(default_factory=list)
    unjudged: dict[str, str] = field(default_factory=dict)
    nodes: list[NodeError] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)
    saturation: dict[str, float] = field(default_factory=dict)
    keep_float32: list[str] = field(default_factory=list)
    mixed: onnx.ModelProto | None = None
    complete: bool = True
    """Whether everything was judged."""


def _trace(graph: Graph, inputs: Mapping[str, Any], given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    return {**inputs, **Interpreter(graph, given=given).run(inputs, keep=[*graph.producers, *graph.outputs])}


class Examiner:
    def __init__(
        self, graph: Graph, reference: Graph | None, executor: Executor, tolerances: Tolerances, feed: Feed
    ) -> None:
        self.graph = graph
        self.reference = reference
        self.executor = executor
        self.tolerances = tolerances
        self.feed = feed
        self.inputs = feed.inputs
        self.found = Examination()
        self.blank = Result(graph.name, graph.name, executor.target.label, working_dtype(graph), Verdict.PASS)

    def examine(self) -> Examination:
        graph, found = self.graph, self.found
        with ThreadPoolExecutor(1) as thread:  # the backend works while the reference does
            running = thread.submit(self._run_closed_and_open)
            try:
                trace = _trace(graph, self.inputs)
                outcome, shown = running.result()
            except BaseException:
                self.executor.session.cancel()
                raise
        self.blank = replace(self.blank, versions=outcome.versions)
        if outcome.failure:
            self._failed(outcome, trace)
            return found
        replay = Replay()
        if shown is not None:
            replay = Replayer(graph, shown, self.tolerances, self.executor.target, self.blank).run(trace)
        del running, shown
        if replay.choices or any(not np.array_equal(value, trace[name]) for name, value in replay.decisions.items()):
            trace = _trace(graph, self.inputs, {**replay.choices, **replay.decisions})
        known = {name: wide(trace[name]) for name in graph.outputs if is_array(trace[name])}
        standards = noise.budgets(graph, self.inputs, known, replay.choices)
        judgement = outputs.judge(graph, outcome, standards, self.feed.expected, replay, self.blank)
        found.outputs, found.unjudged = judgement.results, replay.unjudged
        found.complete &= judgement.complete
        found.facts[:0] = judgement.facts
        self._tell_fusions_from_kernels(trace, replay)
        if self.blank.dtype in dtypes.HALVES:
            report = half.examine(graph, self.executor, self.inputs, trace, replay.choices, standards, self.blank)
            found.findings += report.findings
            found.facts += report.lines
            found.keep_float32, found.mixed = report.keep, report.mixed
        if judgement.over_budget and not found.findings:
            self._reduce(Verdict.MISMATCH, "", trace, replay.choices)
        changes = self._against_the_original(outcome, trace) if self.reference else Changes()
        if quantization.is_quantized(graph):
            self._quantization(trace, changes)
        self._placement(outcome)
        found.findings.sort(key=lambda one: (_FIRST.index(one.culprit.kind), -one.culprit.used))
        for node in graph.nodes:
            name = label(node)
            error, used = replay.errors.get(name, (0.0, 0.0))
            inherited, changed = replay.inherited.get(name, 0.0), changes.errors.get(name, 0.0)
            found.nodes.append(NodeError(name, node.op_type, inherited, error, changed, used, name in replay.errors))
        return found

    def _run_closed_and_open(self) -> tuple[Outcome, dict[str, Any] | None]:
        """The untouched model's outcome, and every tensor of a run in which all are outputs."""
        outcome, shown = self.executor.run(self.graph.untouched, self.inputs), editing.exposed(self.graph)
        names = [value.name for value in shown.graph.output]
        if outcome.failure:
            return outcome, None
        opened = outcome if names == self.graph.outputs else self.executor.run(shown, self.inputs)
        if opened.failure:
            why = "with its intermediates exposed the model does not run, so only its outputs are judged"
            self.found.facts.append(("note", f"{why}: {opened.failure.message[:150]}"))
            return outcome, None
        return outcome, {**dict(zip(names, opened.outputs)), **self.inputs}

    def _tell_fusions_from_kernels(self, trace: Mapping[str, Any], replay: Replay) -> None:
        """Some runtimes fuse nodes whose outputs are exposed, so that a node never read the inputs that were shown.

        Such a node is right as a model of its own. It is a finding only if it fails together with those before it.
        """
        reducer = Reducer(self.graph, self.executor, trace, replay.choices, self.blank)
        suspects = replay.findings
        confirmed = {suspect.culprit.op for suspect in suspects if len(self.graph.nodes) == 1}
        for suspect in suspects:
            if suspect.culprit.op in confirmed or not reducer.is_right_alone(suspect):
                confirmed.add(suspect.culprit.op)
                self.found.findings.append(suspect)
                continue
            near = editing.leading_up_to(self.graph, suspect.nodes[0])
            together = reducer.attempt(near, only_runs=False)
            if together is not None and together.result.verdict is Verdict.PASS:
                replay.errors[suspect.culprit.node] = replay.errors[suspect.culprit.node][0], together.result.used
            elif not self._reduce(Verdict.MISMATCH, "", trace, replay.choices, near):
                self.found.findings.append(suspect)

    def _failed(self, outcome: Outcome, trace: Mapping[str, Any]) -> None:
        assert outcome.failure
        result = judged(outcome, [], self.blank)
        reason = first_without_reference(self.graph, self.inputs) if result.verdict is Verdict.ERROR else ""
        if "does not take its inputs" in reason:  # neither side can run it, so the inputs are what is wrong
            raise UsageError(f"the inputs ({self.feed.origin}) do not suit the model: {reason}")
        self.found.outputs.append(result)
        if result.verdict in (Verdict.ERROR, Verdict.CRASH):
            self._reduce(result.verdict, result.message, trace, {})

    def _reduce(
        self,
        verdict: Verdict,
        message: str,
        trace: Mapping[str, Any],
        choices: Mapping[str, Any],
        among: Sequence[onnx.NodeProto] = (),
    ) -> bool:
        reducer = Reducer(self.graph, self.executor, trace, choices, self.blank)
        finding = reducer.reduce(among or self.graph.nodes, verdict, message)
        if finding is None:
            self.found.facts.append(("note", "no part of the graph fails as a model of its own"))
            return False
        hidden = verdict is Verdict.MISMATCH and len(finding.nodes) > 1 and not among
        causes = ["each node is right when its output is exposed, which turns fusions off"] if hidden else []
        causes += reducer.causes(finding)
        self.found.findings.append(replace(finding, result=replace(finding.result, causes=tuple(causes))))
        return True

    @cached_property
    def _original(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The reference's inputs, and its trace."""
        assert self.reference
        names = [value.name for value in self.reference.inputs]
        inputs = dict(self.inputs) if set(names) == set(self.inputs) else dict(zip(names, self.inputs.values()))
        return inputs, _trace(self.reference, inputs)

    def _against_the_original(self, outcome: Outcome, trace: Mapping[str, Any]) -> Changes:
        graph, reference, found, (inputs, theirs) = self.graph, self.reference, self.found, self._original
        assert reference
        if not all(map(is_array, [*map(theirs.get, reference.outputs), *map(trace.get, graph.outputs)])):
            reason = first_without_reference(reference, inputs) or first_without_reference(graph, self.inputs)
            found.complete = False
            found.facts.append(("note", f"the graphs are compared only up to {reason}"))
        comparison = GraphComparison(graph, reference, theirs, trace, self.blank)
        changes = comparison.changes()
        found.findings += changes.findings
        originals = {name: comparison.original(name) for name in graph.outputs}
        error = noise.largest_relative(dict(zip(graph.outputs, outcome.outputs)), originals)
        if found.unjudged and all(map(is_array, originals.values())):
            self._outputs_by_the_original(outcome, [comparison.pairs[name] for name in graph.outputs])
        line = f"the outputs differ from those of {reference.name} in float64 by {error:.2g}, relative"
        found.facts.insert(0, ("original", line))
        return changes

    def _outputs_by_the_original(self, outcome: Outcome, names: Sequence[str]) -> None:
        """Where the graph itself has no reference, the original's budget serves if both round alike."""
        reference, (inputs, theirs) = self.reference, self._original
        assert reference
        if working_dtype(reference) == self.blank.dtype and not quantization.is_quantized(self.graph):
            standards = noise.budgets(reference, inputs, {name: wide(theirs[name]) for name in names}, {})
            result = judged(outcome, [standards[name] for name in names], replace(self.blank, id="the outputs"))
            if result.verdict.wrong:
                self.found.outputs.append(replace(result, message=f"against {reference.name}: {result.message}"))

    def _quantization(self, trace: Mapping[str, Any], changes: Changes) -> None:
        found = self.found
        if self.reference:
            found.damage = quantization.damage(self.reference, self._original[1], changes.local)
        else:
            found.damage = quantization.damage(self.graph, trace, quantization.without_each_pair(self.graph, trace))
        found.saturation = quantization.saturation(self.graph, trace)
        worst = sorted(found.saturation.items(), key=lambda item: -item[1])[:3]
        found.facts += [
            ("damage", ", ".join(f"{one.node} ({one.output_error:.2g})" for one in found.damage[:3])),
            ("saturates", ", ".join(f"{name} ({share:.2%})" for name, share in worst) or "no QuantizeLinear"),
        ]

    def _placement(self, outcome: Outcome) -> None:
        found, by_name = self.found, {node.name: node for node in outcome.nodes}

        def where(nodes: Any) -> str:
            devices, precisions = (
                "+".join(sorted({getattr(n, key) for n in nodes} - {""})) for key in ("device", "precision")
            )
            return " in ".join(filter(None, (devices, precisions)))

        overall = where(outcome.nodes)
        found.facts.append(
            ("ran on", overall and f"{overall}, as {len(outcome.nodes)} nodes for the graph's {len(self.graph.nodes)}")
        )
        for index, finding in enumerate(found.findings):
            own = finding.result.nodes or [by_name[name] for name in [finding.culprit.node] if name in by_name]
            found.findings[index] = replace(finding, culprit=replace(finding.culprit, placement=where(own) or overall))
        for line in fallback_lines(outcome.nodes):
            found.outputs.append(replace(self.blank, verdict=Verdict.FALLBACK, message=line))
