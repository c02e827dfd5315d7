"""Puts a model through one set of inputs after another, until something is wrong."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..core import dtypes
from ..core.errors import UsageError
from ..core.exact import relative_error
from ..core.model_details import Fault
from ..core.outcome import Outcome
from ..core.result import Result
from ..core.tensor import Array
from ..core.verdicts import Verdict
from ..diagnosis.model import quantization
from ..diagnosis.model.half_precision import HalfPrecision
from ..diagnosis.model.reduction import Reducer
from ..diagnosis.model.repeating import VARIES, Repeats
from ..diagnosis.model.replay import RANDOM, Replay
from ..diagnosis.model.subject import NodeFinding, Subject
from ..graphs import cutting
from ..graphs.graph import Graph, Node, Trait
from ..graphs.values import is_float
from ..judging.fallbacks import fallback_lines
from ..judging.known import KnownIssues
from ..oracle.trace import Trace
from . import input_shapes
from .examination import Accuracy, Examination
from .generated_inputs import Generator
from .given_inputs import InputSet
from .original import Original
from .outputs import OutputJudge, is_against_stored

_LONGEST_FUSION = 16
_MOST_FUSIONS_TRIED = 8


class Examiner:
    def __init__(self, subject: Subject, reference: Graph | None, known_issues: KnownIssues) -> None:
        self.subject = subject
        self.graph = subject.graph
        self.original = Original(subject, reference) if reference else None
        self.known_issues = known_issues
        self.found = Examination(
            self.graph, subject.runner.target.label, original=reference.name if reference else None
        )
        self._has_met_an_accepted_issue = False
        self._last_trace: tuple[Mapping[str, Array], Trace] | None = None

    def generated_sets(self, lengths: Mapping[str, int], seed: int) -> Iterator[InputSet]:
        original = self.original.graph if self.original else self.graph
        return Generator(self.graph, original, self._defining_trace, lengths, seed).sets()

    def _defining_trace(self, inputs: Mapping[str, Array]) -> Trace:
        """The exact run of the original, or of the model itself if it has none. The last one is kept."""
        if self._last_trace is None or self._last_trace[0] is not inputs:
            self._last_trace = None
            trace = (
                self.original.trace(inputs) if self.original else Trace(self.graph, inputs, None, self.subject.progress)
            )
            self._last_trace = inputs, trace
        return self._last_trace[1]

    def examine(self, input_sets: Iterable[InputSet]) -> Examination:
        found = self.found
        for input_set in input_sets:
            shapes = {name: array.shape for name, array in input_set.inputs.items()}
            if not input_set.is_generated:
                input_shapes.refuse_if_too_large(self.graph, shapes)
            elif not found.input_sets:
                found.generated_shapes = shapes
            goes_on = self._examine(input_set)
            # Further generated sets would show a known issue's fault again, in sizes that it does not cover.
            is_accepted = input_set.is_generated and self._has_met_an_accepted_issue
            if not goes_on or is_accepted or any(result.fails for result in found.results):
                break
        return found

    def _add(self, findings: Iterable[NodeFinding] = (), outputs: Iterable[Result] = ()) -> None:
        def with_known_issue(result: Result) -> Result:
            if result.known_issue:
                return result
            result = self.known_issues.applied_to(result)
            self._has_met_an_accepted_issue |= result.known_issue is not None
            return result

        self.found.add_findings([replace(one, result=with_known_issue(one.result)) for one in findings])
        self.found.add_outputs(map(with_known_issue, outputs))

    def _examine(self, input_set: InputSet) -> bool:
        """Returns False if the model does not run, so that further sets are of no use."""
        subject, found, inputs = self.subject, self.found, input_set.inputs
        defining = self._defining_trace(inputs)
        trace = Trace(self.graph, inputs, None, subject.progress) if self.original else defining
        runs = subject.runner.runs(subject.file.original(), inputs)
        outcome = next(runs)
        if outcome.failure and input_set.is_stress and defining.failures:
            return True  # nothing says that these inputs are valid
        is_first = not found.input_sets
        found.input_sets.append(input_set.name)
        found.runs += 1
        if outcome.failure:
            self._does_not_run(input_set, outcome, trace, defining)
            return False

        replay = Replay(subject, trace, self.known_issues, input_set.is_stress)
        replay.run(inputs, dict(zip(self.graph.outputs, outcome.outputs)))
        judge = OutputJudge(subject, trace, replay, input_set.expected)
        # A random node that moves no output, as when its noise is multiplied by zero, leaves nothing unjudged.
        skipped = {node: why for node, why in replay.skipped.items() if why is not RANDOM or judge.by_chance}
        found.add_nodes(replay.results, replay.errors, skipped)
        faults = [*map(self._as_a_race, replay.findings), *self._wrong_fusions(trace, replay)]
        outputs = judge.results(outcome, looks_closer=not any(one.result.fails for one in faults))
        if not input_set.is_stress and any(result.verdict.wrong for result in outputs):  # so no error was slight
            faults = [replace(one, result=replace(one.result, known_issue=None)) for one in faults]
        if self.graph.working_dtype in dtypes.HALVES:
            half = HalfPrecision(subject, trace, replay.choices, judge.expected)
            if input_set.is_stress and half.is_spoilt:
                outputs = []  # the model need not hold such values in a half type
            elif not input_set.is_stress:
                faults += self._half_precision(half, inputs, is_first)
        self._add(faults)
        if is_first:
            self._describe(outcome, judge)
        if self.original:
            self._against(self.original, input_set, outcome, trace, defining, judge, is_first)
        elif is_first and quantization.is_quantized(self.graph):
            found.damage = quantization.damage(trace, quantization.without_each_pair(trace))
        if not any(one.result.fails for one in faults):
            outputs = self._beyond_the_nodes(input_set, trace, replay, judge, outcome, outputs)
        self._add(outputs=outputs)
        if is_first and quantization.is_quantized(self.graph):
            found.saturation = quantization.saturation(trace)
        return True

    def _does_not_run(self, input_set: InputSet, outcome: Outcome, trace: Trace, defining: Trace) -> None:
        result = self.subject.under_budget(self.subject.unjudged("the model", "model"), outcome, [])
        if result.verdict is Verdict.ERROR and defining.rejection:  # neither side can run it, so the inputs are wrong
            origin = "generated" if input_set.is_generated else f"from {input_set.name}"
            raise UsageError(f"the inputs ({origin}) do not suit the model: {defining.rejection}")
        findings = []
        if result.verdict is Verdict.ERROR and self.original and trace.rejecting_nodes:
            findings = [self.original.rejection(trace)]
        elif result.verdict in (Verdict.ERROR, Verdict.CRASH):
            findings = self._reduced(Reducer(self.subject, trace, {}), self.graph.nodes, result)
        self._add(findings, [result])

    def _reduced(self, reducer: Reducer, among: Sequence[Node], failure: Result) -> list[NodeFinding]:
        finding = reducer.reduce(among, failure)
        if finding is None:
            self.found.notes.append("no part of the graph fails as a model of its own")
        return [finding] if finding else []

    def _as_a_race(self, finding: NodeFinding) -> NodeFinding:
        """A race can happen to show in the first run, and then it looks like any wrong kernel."""
        part = finding.demonstration.part if finding.demonstration else None
        if part is None or not any(node.has(Trait.ACCUMULATES) for node in part.nodes):
            return finding
        runs = self.subject.runner.runs(self.subject.file.executable(part), part.inputs)
        if not any(Repeats(runs, next(runs), part.nodes)):
            return finding
        result = replace(finding.result, causes=(VARIES,))
        return replace(finding, culprit=replace(finding.culprit, kind=Fault.RACE), result=result)

    def _wrong_fusions(self, trace: Trace, replay: Replay) -> list[NodeFinding]:
        """Runs each node that is right alone, and far off in the graph, together with the nodes before it."""
        reducer = Reducer(self.subject, trace, replay.choices)
        wrong = {node for node, result in replay.results.items() if result.verdict.wrong}
        findings = []
        for node in sorted(replay.wrong_in_company, key=lambda node: -replay.errors[node].kernel)[:_MOST_FUSIONS_TRIED]:
            near = [one for one in cutting.nearest_ancestors(self.graph, node, _LONGEST_FUSION) if one not in wrong]
            # What a fusion makes of an undefined value is undefined too.
            together = reducer.attempt(near) if replay.undefined.isdisjoint(near) else None
            if together and together.result.verdict is Verdict.MISMATCH:
                findings.append(reducer.reduce(near, together.result) or together)
        return findings

    def _half_precision(self, half: HalfPrecision, inputs: Mapping[str, Array], is_first: bool) -> list[NodeFinding]:
        overflows = half.overflows()
        if is_first or overflows:
            self.found.largest_losses = half.largest_losses
            self.found.proposal = half.proposal(inputs)
        return overflows

    def _beyond_the_nodes(
        self,
        input_set: InputSet,
        trace: Trace,
        replay: Replay,
        judge: OutputJudge,
        first: Outcome,
        outputs: list[Result],
    ) -> list[Result]:
        """Where every node is right: repeats the run, and finds the smallest part that gives a wrong output."""
        subject = self.subject

        def first_wrong(results: list[Result]) -> Result | None:
            return next((result for result in results if result.verdict.wrong and not is_against_stored(result)), None)

        varies = False
        is_worth_repeating = first_wrong(outputs) or not (input_set.is_stress or self.found.findings)
        if is_worth_repeating and not trace.random_nodes:
            repeats = Repeats(subject.runner.runs(subject.file.original(), input_set.inputs), first, self.graph.nodes)
            for outcome in repeats:
                varies = True
                if not first_wrong(outputs) and first_wrong(again := judge.results(outcome, looks_closer=True)):
                    outputs = again
                if first_wrong(outputs):
                    break
            self.found.runs += repeats.count - 1
        if failure := first_wrong(outputs):
            self._add(self._reduced(Reducer(subject, trace, replay.choices, repeats=varies), self.graph.nodes, failure))
        return outputs

    def _describe(self, outcome: Outcome, judge: OutputJudge) -> None:
        found = self.found
        found.placement = outcome.nodes
        found.has_stored_outputs = judge.stored.keys() >= set(self.graph.outputs)
        floats = {
            name: got
            for name, got in zip(self.graph.outputs, outcome.outputs)
            if name in judge.expected and is_float(got)
        }
        if floats:
            measured = max(relative_error(got, judge.expected[name].value) for name, got in floats.items())
            found.accuracy = Accuracy(measured, max(map(judge.expected_error, floats)))
        unjudged = self.subject.unjudged("placement", "placement")
        self._add(
            outputs=[
                replace(unjudged, verdict=Verdict.FALLBACK, message=line) for line in fallback_lines(outcome.nodes)
            ]
        )

    def _against(
        self,
        original: Original,
        input_set: InputSet,
        outcome: Outcome,
        trace: Trace,
        original_trace: Trace,
        judge: OutputJudge,
        is_first: bool,
    ) -> None:
        found = self.found
        has_a_fixed_grid = any(
            node.has(Trait.QUANTIZES) and not node.has(Trait.CALIBRATES) for node in self.graph.nodes
        )
        is_settled = found.comparison and not (
            found.comparison.probed or found.comparison.on_inputs or found.comparison.skipped
        )
        if input_set.is_stress and (has_a_fixed_grid or is_settled):
            return
        comparison = original.comparison(trace, original_trace, probes=is_first)
        changes = original.findings(comparison)
        if not input_set.is_stress:
            changes += original.harmful_clamps(comparison, trace, judge)
        self._add(changes)
        for node, error in comparison.errors.items():
            if node in found.errors:
                found.errors[node] = replace(found.errors[node], graph=error)
        rounds_alike = original.graph.working_dtype == self.graph.working_dtype and not quantization.is_quantized(
            self.graph
        )
        if comparison.skipped and rounds_alike and not changes:
            self._add(outputs=original.wrong_outputs(outcome, original_trace))
        if is_first:
            found.comparison, found.not_compared = comparison.coverage, comparison.skipped
            found.distance_from_the_original = original.distance(outcome, original_trace)
            if quantization.is_quantized(self.graph):
                found.damage = quantization.damage(original_trace, comparison.local_values())
