"""The whole examination of one model on one set of inputs."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from .. import dtypes
from ..catalog.exact import Exact, Leeway, sizes
from ..config.tolerances import Tolerance, Tolerances
from ..errors import UsageError
from ..judging.judge import fallback_lines
from ..judging.result import Damage, NodeError, Result
from ..running.outcome import Outcome
from ..verdicts import Verdict
from . import editing, half, noise, quantization
from .changes import Changes, GraphComparison
from .execution import Executor, working_dtype
from .feeding import Feed
from .findings import Finding
from .graph import Graph, label
from .interpreter import Interpreter, first_without_reference
from .kernels import Replay, Replayer
from .operators import is_array, is_float, wide
from .reduction import Reducer, judged

# What ONNX's own test runner allows for the outputs that are stored with a model.
_STORED_RTOL, _STORED_ATOL = 1e-3, 1e-7
_STORED = Tolerance(_STORED_ATOL, _STORED_RTOL, 1.0, "the stored outputs' own tolerance, and the noise budget")
_FIRST = ("graph", "kernel", "fusion", "overflow")


@dataclass
class Examination:
    outputs: list[Result] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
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
        self.graph, self.reference, self.executor, self.tolerances, self.feed = (
            graph,
            reference,
            executor,
            tolerances,
            feed,
        )
        self.inputs = feed.inputs
        self.found = Examination()
        self.blank = Result(graph.name, graph.name, executor.target.label, working_dtype(graph), Verdict.PASS)

    def examine(self) -> Examination:
        graph, found = self.graph, self.found
        shown = editing.exposed(graph)
        with ThreadPoolExecutor(1) as thread:  # the backend works while the reference does
            untouched = thread.submit(self.executor.run, graph.untouched, self.inputs)
            exposed = thread.submit(
                lambda: (
                    untouched.result()
                    if untouched.result().failure or len(shown.graph.output) == len(graph.outputs)
                    else self.executor.run(shown, self.inputs)
                )
            )
            try:
                trace = _trace(graph, self.inputs)
                outcome, opened = untouched.result(), exposed.result()
            except BaseException:
                self.executor.session.cancel()
                raise
        self.blank = replace(self.blank, versions=outcome.versions)
        if outcome.failure:
            self._failed(outcome, trace)
            return found
        replay = self._replayed(dict(zip((value.name for value in shown.graph.output), opened.outputs)), opened, trace)
        del opened, exposed
        if replay.choices or any(not np.array_equal(value, trace[name]) for name, value in replay.decisions.items()):
            trace = _trace(graph, self.inputs, {**replay.choices, **replay.decisions})
        known = {name: wide(trace[name]) for name in graph.outputs if is_array(trace[name])}
        standards = noise.budgets(graph, self.inputs, known, replay.choices)
        self._outputs(outcome, standards, replay)
        found.findings += replay.findings
        if working_dtype(graph) in dtypes.HALVES:
            report = half.examine(graph, self.executor, self.inputs, trace, replay.choices, standards, self.blank)
            found.findings += report.findings
            found.facts += report.lines
            found.keep_float32, found.mixed = report.keep, report.mixed
        if not found.findings and any(
            result.verdict is Verdict.MISMATCH and result.tolerance != _STORED for result in found.outputs
        ):
            self._reduce(Verdict.MISMATCH, "", trace, replay.choices)
        changes = self._against_the_original(outcome, trace)
        self._placement(outcome)
        found.findings.sort(key=lambda one: (_FIRST.index(one.culprit.kind), -one.culprit.used))
        found.nodes = [
            NodeError(
                name,
                node.op_type,
                replay.inherited.get(name, 0.0),
                error,
                changes.errors.get(name, 0.0),
                used,
                name in replay.errors,
            )
            for node in graph.nodes
            for name in [label(node)]
            for error, used in [replay.errors.get(name, (0.0, 0.0))]
        ]
        return found

    def _failed(self, outcome: Outcome, trace: Mapping[str, Any]) -> None:
        assert outcome.failure
        result = judged(outcome, [], self.blank)
        reason = first_without_reference(self.graph, self.inputs) if result.verdict is Verdict.ERROR else ""
        if "does not take its inputs" in reason:  # neither side can run it, so the inputs are what is wrong
            raise UsageError(f"the inputs ({self.feed.origin}) do not suit the model: {reason}")
        self.found.outputs.append(result)
        if result.verdict in (Verdict.ERROR, Verdict.CRASH):
            self._reduce(result.verdict, result.message, trace, {})

    def _replayed(self, traced: Mapping[str, Any], opened: Outcome, trace: Mapping[str, Any]) -> Replay:
        if opened.failure:
            self.found.facts.append(
                (
                    "note",
                    "with its intermediates exposed the model does not run, so only its outputs are judged: "
                    f"{opened.failure.message[:150]}",
                )
            )
            return Replay()
        replay = Replayer(self.graph, {**traced, **self.inputs}, self.tolerances, self.executor.target, self.blank).run(
            trace
        )
        self.found.unjudged = replay.unjudged
        return replay

    def _outputs(self, outcome: Outcome, standards: Mapping[str, Exact], replay: Replay) -> None:
        graph, found = self.graph, self.found
        if len(outcome.outputs) != len(graph.outputs):
            found.outputs.append(judged(outcome, [Exact(np.zeros(()))] * len(graph.outputs), self.blank))
            return
        vouched = True
        for name, got in zip(graph.outputs, outcome.outputs):
            blank, alone = replace(self.blank, id=name, op=f"output {name}", dtype=got.dtype.name), Outcome([got])
            standard, stored = standards.get(name), self.feed.expected.get(name)
            unknown = standard is None or (name in graph.producers and label(graph.producers[name]) in replay.unjudged)
            result = (
                replace(blank, verdict=Verdict.UNSUPPORTED, message="no reference")
                if unknown or standard is None
                else judged(alone, [replace(standard, dtype=standard.dtype or got.dtype.name)], blank)
            )
            if stored is not None and not result.verdict.wrong:
                against = judged(alone, [self._stored(stored, standard, replay)], blank)
                result = (
                    replace(against, tolerance=_STORED, message=f"against the stored output: {against.message}")
                    if against.verdict.wrong
                    else against
                    if unknown
                    else result
                )
            vouched = vouched and stored is not None
            found.outputs.append(result)
        found.complete = vouched or not (replay.unjudged or any(result.verdict.skipped for result in found.outputs))
        floats = [
            (got, standards[name])
            for name, got in zip(graph.outputs, outcome.outputs)
            if name in standards and is_float(got)
        ]
        if floats:
            error = max(noise.relative(got, one.value) for got, one in floats)
            expected = max(noise.rms(one.scale) / noise.SPREADS / (noise.rms(one.value) or 1.0) for _, one in floats)
            if expected * noise.SPREADS >= 1:
                found.complete = False
                found.facts.append(("note", "rounding can explain any output on these inputs, even zeros"))
            used = max(result.used for result in found.outputs)
            within = not any(result.verdict.wrong for result in found.outputs)
            found.facts.insert(
                0,
                (
                    "outputs",
                    f"relative error {error:.2g}, where rounding in {self.blank.dtype} gives about {expected:.2g}"
                    + (f"; the worst element uses {used:.0%} of its budget" if within else ""),
                ),
            )

    def _stored(self, stored: Any, standard: Exact | None, replay: Replay) -> Exact:
        """Where the backend took another of several right answers, the stored one is only one of them."""
        value = wide(stored)
        allowed = _STORED_ATOL + _STORED_RTOL * sizes(value) if is_float(value) else 0.0
        if standard is None or standard.value.shape != value.shape:
            return (
                standard
                if standard and replay.choices and not replay.unjudged
                else Exact(value, allowed, dtype=stored.dtype.name)
            )
        chose = bool(replay.choices) and not replay.unjudged
        return Exact(
            value,
            allowed + standard.scale,
            dtype=stored.dtype.name,
            leeway=(Leeway(np.bool_(chose), standard.value), *standard.leeway),
        )

    def _reduce(self, verdict: Verdict, message: str, trace: Mapping[str, Any], choices: Mapping[str, Any]) -> None:
        finding = Reducer(self.graph, self.executor, trace, choices, self.blank).reduce(verdict, message)
        if finding is None:
            self.found.facts.append(("note", "no part of the graph fails as a model of its own"))
            return
        causes = (
            ["each node is right when its output is exposed, which turns fusions off"]
            if verdict is Verdict.MISMATCH and len(finding.nodes) > 1
            else []
        )
        target = self.executor.target
        if target.options.get("optimizer") == "on":
            model = editing.excerpt(
                self.graph, finding.nodes, finding.inputs, editing.ends(self.graph, finding.nodes)[1]
            )
            plain = self.executor.run(model, finding.inputs, target.with_options(optimizer="off"))
            if not plain.failure and (
                verdict is not Verdict.MISMATCH
                or judged(plain, list(finding.expected.values()), self.blank).verdict is Verdict.PASS
            ):
                causes.append("the fault vanishes with the optimizer off")
        if fused := [node.op for node in finding.result.nodes if node.op not in finding.culprit.ops]:
            causes.append(f"the backend runs these nodes as {', '.join(dict.fromkeys(fused))}")
        self.found.findings.append(replace(finding, result=replace(finding.result, causes=tuple(causes))))

    def _against_the_original(self, outcome: Outcome, trace: Mapping[str, Any]) -> Changes:
        graph, reference, found = self.graph, self.reference, self.found
        quantized = any(node.op_type in (*noise.QUANTIZERS, "DequantizeLinear") for node in graph.nodes)
        changes, ranked_in, ranked_trace = Changes(local=quantization.without_each_pair(graph, trace)), graph, trace
        found.saturation = quantization.saturation(graph, trace)
        if reference is not None:
            names = [value.name for value in reference.inputs]
            inputs = dict(self.inputs) if set(names) == set(self.inputs) else dict(zip(names, self.inputs.values()))
            ranked_in, ranked_trace = reference, _trace(reference, inputs)
            if not all(
                is_array(ranked_trace[name]) and is_array(trace[own])
                for name, own in zip(reference.outputs, graph.outputs)
            ):
                found.complete = False
                found.facts.append(
                    (
                        "note",
                        "the graphs are compared only up to "
                        + (first_without_reference(reference, inputs) or first_without_reference(graph, self.inputs)),
                    )
                )
            comparison = GraphComparison(graph, reference, ranked_trace, self.inputs, self.blank)
            changes = comparison.changes()
            found.findings += changes.findings
            error = max(
                noise.relative(got, comparison.original(name)) for name, got in zip(graph.outputs, outcome.outputs)
            )
            found.facts.insert(
                0,
                ("original", f"the outputs differ from those of {reference.name} in float64 by {error:.2g}, relative"),
            )
        if quantized:
            found.damage = quantization.damage(ranked_in, ranked_trace, changes.local)
            if found.damage:
                found.facts.append(
                    ("damage", ", ".join(f"{one.node} ({one.output_error:.2g})" for one in found.damage[:3]))
                )
            worst = sorted(found.saturation.items(), key=lambda item: -item[1])[:3]
            found.facts.append(
                ("saturates", ", ".join(f"{name} ({share:.2%})" for name, share in worst) or "no QuantizeLinear")
            )
        return changes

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
        for line in fallback_lines(outcome, ""):
            found.outputs.append(replace(self.blank, verdict=Verdict.FALLBACK, message=line))
