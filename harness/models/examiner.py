"""Puts a model through one set of inputs after another, until something is wrong."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..core import dtypes
from ..core.errors import UsageError
from ..core.numerics import HUGE, relative_error
from ..core.outcome import Failure, Outcome
from ..core.result import Result
from ..core.tensor import Array
from ..core.text import listed
from ..core.verdicts import Verdict
from ..graphs.values import is_float
from ..inputs.for_graphs import input_shapes
from ..inputs.for_graphs.generated_inputs import InputGenerator
from ..inputs.for_graphs.given_inputs import InputSet
from ..inputs.roles import masks_beside
from ..judge.judgement import fallback_lines
from ..judge.known import KnownIssues
from ..oracle.trace import Trace
from ..worker.backend import ATEN
from .conversion import open_answers
from .conversion.original import Original
from .examination import Accuracy, Examination
from .jobs.job import Job
from .quantized_copy import QuantizedCopy
from .runtime.excuses import Excuses
from .runtime.half_precision import HalfPrecision
from .runtime.reduction import Reducer
from .runtime.set_run import SetRun
from .subject import NodeFinding, Subject


class Examiner:
    """It examines one job once, and gathers what it finds in `found`."""

    def __init__(
        self,
        subject: Subject,
        job: Job,
        known_issues: KnownIssues,
        quantized: QuantizedCopy | None,
        has_run_before: bool,
    ) -> None:
        """`has_run_before` says that the backend has run the model on another call."""
        self.job = job
        self.quantized = quantized
        self.has_run_before = has_run_before
        self.subject = subject
        self.graph = subject.graph
        self.original = Original(subject, job.reference) if job.reference else None
        self.excuses = Excuses(known_issues, subject.limits)
        self.found = Examination(self.graph, subject.runner.target.label, job.reference)
        self._last_trace: tuple[Mapping[str, Array], Trace] | None = None

    def examine_given(self, input_sets: Sequence[InputSet]) -> None:
        for input_set in input_sets:
            shapes = {name: array.shape for name, array in input_set.inputs.items()}
            input_shapes.refuse_if_too_large(self.graph, shapes)
        self._examine_each(input_sets)
        if self.original and self.original.graph.semantics.format != ATEN:  # a torch model is recorded anew for those
            self._compare_the_graphs_on(self._with_other_masks(input_sets[0]))
        self._try_nans(input_sets[0])

    def examine_generated(self, lengths: Mapping[str, int], seed: int) -> None:
        defining = self.original.graph if self.original else self.graph
        generator = InputGenerator(self.graph, defining, self._original_trace, lengths, seed)
        sets = generator.sets()
        first = next(sets)
        self._examine_each(itertools.chain([first], sets))
        self.found.generated_shapes = generator.shapes
        self.found.notes += [f"the set {name} was left out, since the graph rejects it" for name in generator.rejected]
        if self.original:
            self._compare_the_graphs_on(self._with_other_masks(first))
            self._compare_the_graphs_on(generator.sets_of_other_lengths(self.original.lengths_worth_trying))
        if self.found.has_run and not self.found.fails:
            self._examine_each(generator.sets_without_masks())
        self._try_nans(first)

    def _original_trace(self, inputs: Mapping[str, Array]) -> Trace:
        """The exact run of the original, or of the model itself if it has none. The last one is kept."""
        if self._last_trace is None or self._last_trace[0] is not inputs:
            self._last_trace = None  # so that two are never in memory at once
            trace = self.original.trace(inputs) if self.original else self._own_trace(inputs)
            self._last_trace = inputs, trace
        return self._last_trace[1]

    def _own_trace(self, inputs: Mapping[str, Array]) -> Trace:
        return Trace(self.graph, inputs, progress=self.subject.progress)

    def add(self, findings: Iterable[NodeFinding] = (), outputs: Iterable[Result] = ()) -> None:
        self.found.add_findings([self.excuses.of_a_finding(finding) for finding in findings])
        self.found.add_outputs(map(self.excuses.accepted, outputs))

    def _examine_each(self, input_sets: Iterable[InputSet]) -> None:
        for input_set in input_sets:
            self._examine(input_set)
            if self.found.fails or not self.found.has_run:
                return

    @property
    def _shows_nodes(self) -> bool:
        """A compiler takes long to build a model with every tensor as an output, and makes other kernels for it."""
        target = self.subject.runner.target
        is_compiled = self.graph.semantics.format == ATEN and (target.backend.compiles or target.converter is not None)
        return not (is_compiled or self.job.is_a_later_call)

    def _judged_run(self, input_set: InputSet, trace: Trace, outcome: Outcome) -> SetRun:
        run = SetRun(self.subject, input_set, trace, outcome, self.excuses, self._shows_nodes)
        if self._shows_nodes or not run.has_a_wrong_output:
            return run
        if self.job.whole and (finding := self.job.whole.of_earlier_calls(run)):
            run.findings.append(self.excuses.of_a_finding(finding))
            return run
        return SetRun(self.subject, input_set, trace, outcome, self.excuses, shows_nodes=True)

    def _examine(self, input_set: InputSet) -> SetRun | None:
        """Returns the run, unless the backend gave no outputs."""
        found, inputs = self.found, input_set.inputs
        self.excuses.is_stress = input_set.is_stress
        original_trace = self._original_trace(inputs)
        trace = self._own_trace(inputs) if self.original else original_trace
        outcome = self.subject.runner.run(self.subject.file.as_given(), inputs)
        if outcome.failure:
            self._does_not_run(input_set, outcome.failure, trace, original_trace)
            return None
        is_first = not found.has_run
        found.input_sets.append(input_set.name)
        run = self._judged_run(input_set, trace, outcome)
        found.add_nodes(run.replay.results, run.replay.errors, run.skipped)
        if is_first:
            self._describe(run)
        # Where the device narrows the graph itself, its own outputs show whether an overflow does harm.
        is_narrowed = self.subject.held_in(self.graph.working_dtype) != self.graph.working_dtype
        if self.graph.working_dtype in dtypes.HALVES or (is_narrowed and run.has_a_wrong_output):
            self._look_for_overflows(run, is_first)
        self.add(run.findings)
        if self.quantized and not input_set.is_stress:
            self.add(self.quantized.add(run, self.original, original_trace))
        if self.original:
            self._compare(self.original, run, original_trace, is_first)
        self._repeat_and_reduce(run)
        self.add(outputs=run.outputs.values())
        found.runs += run.runs
        return run

    def _does_not_run(self, input_set: InputSet, failure: Failure, trace: Trace, original_trace: Trace) -> None:
        found = self.found
        if (found.has_run or self.has_run_before) and not failure.verdict.ran:
            message = f"the backend refused these inputs, though it runs the model on others: {failure.message}"
            failure = Failure(Verdict.ERROR, message)
        is_an_error = failure.verdict is Verdict.ERROR and not failure.own_fault
        if is_an_error and input_set.is_stress and original_trace.failures:
            found.notes.append(
                f"the set {input_set.name} was left out, since nothing says that the model should take it"
            )
            return
        if is_an_error and original_trace.rejection:  # neither side can run it, so the inputs are wrong
            origin = "generated" if input_set.is_generated else f"from {input_set.name}"
            raise UsageError(f"the inputs ({origin}) do not suit the model: {original_trace.rejection}")
        found.input_sets.append(input_set.name)
        result = self.subject.unjudged("the model", "model").failed(failure)
        if is_an_error and self.original and trace.rejecting_nodes:
            self.add([self.original.rejection(trace)])
        elif result.verdict in (Verdict.ERROR, Verdict.CRASH):
            self._add_reduced(Reducer(self.subject, trace, {}).reduce(self.graph.nodes, result))
        self.add(outputs=[result])

    def _add_reduced(self, finding: NodeFinding | None) -> None:
        if finding:
            self.add([finding])
        else:
            self.found.notes.append("no part of the graph fails as a model of its own")

    def _describe(self, run: SetRun) -> None:
        """Notes what the first set shows of the model, whether or not anything is wrong."""
        found, judge = self.found, run.judge
        found.placement = run.outcome.nodes
        found.has_stored_outputs = judge.stored.keys() >= set(self.graph.outputs)
        if floats := [name for name in judge.expected if is_float(run.got.get(name))]:
            floats = [name for name in floats if not judge.is_zero(name)] or floats
            measured = max(relative_error(run.got[name], judge.expected[name].value) for name in floats)
            dtype = self.subject.held_in(self.graph.working_dtype)
            found.accuracy = Accuracy(measured, max(map(judge.expected_error, floats)), dtype)
        unjudged = self.subject.unjudged("placement", "placement")
        for line in fallback_lines(run.outcome.nodes):
            ops = listed((node.op for node in run.outcome.nodes if node.fallback and node.op), 6)
            causes = (f"the device did not take these ops: {ops}",) if ops else ()
            self.add(outputs=[replace(unjudged, verdict=Verdict.FALLBACK, message=line, causes=causes)])

    def conclude_the_quantized(self) -> None:
        """Judges the quantized copy. Call it after the last set of inputs, which may be another examiner's."""
        if self.quantized:
            self.excuses.is_stress = False
            self.add(*self.quantized.conclude(self.found))

    def _look_for_overflows(self, run: SetRun, is_first: bool) -> None:
        half = HalfPrecision(self.subject, run.trace, run.replay.pinned, run.judge.expected)
        if run.input_set.is_stress:  # the model need not hold such values in a half type
            run.outputs = {name: result for name, result in run.outputs.items() if name not in half.overflowed_outputs}
            return
        overflows = half.overflows()
        run.findings += overflows
        if (is_first or overflows) and self.graph.working_dtype in dtypes.HALVES:
            self.found.largest_losses = half.largest_losses
            self.found.proposal = half.proposal(run.input_set.inputs)

    def _repeat_and_reduce(self, run: SetRun) -> None:
        """Where every node is right, looks for a race, and for the smallest part that gives a wrong output."""
        if run.has_a_wrong_output and run.is_explained:
            return
        looks_for_a_race = not (run.input_set.is_stress or self.job.is_a_later_call or self.found.fails)
        is_worth_repeating = run.has_a_wrong_output or looks_for_a_race
        varies = is_worth_repeating and run.repeat()
        if run.has_a_wrong_output:
            finding = run.reduce_a_wrong_output(varies)
            if finding is None and self.job.whole:
                finding = self.job.whole.of_no_part(run)
            self._add_reduced(finding)

    def _compare(self, original: Original, run: SetRun, original_trace: Trace, is_first: bool) -> None:
        found, is_stress = self.found, run.input_set.is_stress
        original.misread |= {node: run.trace.failures[node] for node in run.trace.rejecting_nodes if not is_stress}
        if is_stress and (original.is_identical or original.saturates):
            return
        if self.job.is_a_later_call and not original.has_other_outputs(run, original_trace):
            self.add(original.beyond_its_rounding(run.input_set.name, run.trace, original_trace))
            return
        probes = is_first and not self.job.is_a_later_call
        comparison = original.comparison(run.trace, original_trace, probes=probes)
        findings = original.findings(comparison)
        if not is_stress:
            findings += original.harmful_clamps(comparison, run.trace, run.judge)
        if not findings and not comparison.skipped and original.has_other_outputs(run, original_trace):
            comparison.compare_as_a_whole(run.input_set.name, original.input_names, original.output_names)
            findings = original.findings(comparison)
        if not findings and not is_stress and not run.has_a_wrong_output and not self.quantized:
            findings = open_answers.other_answers(original, run, original_trace)
        if not findings and not is_stress and not found.fails:
            findings = original.lost_precision(run, original_trace)
        if not findings and self.job.is_a_later_call:
            findings = original.beyond_its_rounding(run.input_set.name, run.trace, original_trace)
        self.add(findings)
        if comparison.skipped and not findings and not is_stress:
            self.add(outputs=original.wrong_outputs(run.got, original_trace))
        found.add_graph_errors(comparison.changes)
        if is_first:
            found.comparison, found.not_compared = comparison.coverage, comparison.skipped
            found.distance_from_the_original = original.distance_of_the_outputs(run.got, original_trace)
            found.distances = comparison.distances
            found.origins = {node.name: origin for node, origin in comparison.origins.items()}

    def _with_other_masks(self, usual: InputSet) -> Iterator[InputSet]:
        for name, masks in masks_beside(usual.inputs):
            input_set = InputSet(name, {**usual.inputs, **masks}, is_generated=True, is_stress=True)
            if not self._original_trace(input_set.inputs).rejecting_nodes:
                yield input_set

    def _compare_the_graphs_on(self, input_sets: Iterable[InputSet]) -> None:
        """Compares the graphs alone, without the backend, on inputs at which a change may lie."""
        original = self.original
        if original is None or original.is_identical or not self.found.has_run or self.found.fails:
            return
        self.excuses.is_stress = True
        for input_set in input_sets:
            trace, original_trace = self._own_trace(input_set.inputs), self._original_trace(input_set.inputs)
            comparison = original.comparison(trace, original_trace, probes=False)
            findings = original.findings(comparison)
            self.add(findings or original.beyond_its_rounding(input_set.name, trace, original_trace))
            self.found.input_sets.append(input_set.name)
            if self.found.fails:
                return

    def _try_nans(self, usual: InputSet) -> None:
        original, found = self.original, self.found
        if original is None or original.is_identical or self.quantized or self.job.is_a_later_call:
            return
        has_nan = self.subject.arithmetic_of(self.graph.working_dtype).has_special_values
        if not (has_nan and original.graph.holds_for_any_values):
            return
        for input_set in open_answers.sets_with_a_nan(original, usual):
            if found.has_run and not found.fails:
                self._try_a_nan(original, input_set)

    def _try_a_nan(self, original: Original, input_set: InputSet) -> None:
        """If the backend's NaN are not the original's, the set is examined like any other."""
        outcome = self.subject.runner.run(self.subject.file.as_given(), input_set.inputs)
        got = dict(zip(self.graph.outputs, outcome.outputs))
        differences = original.nan_differences(got, self._original_trace(input_set.inputs))
        run = self._examine(input_set) if outcome.failure or differences else None
        if run is None or self.found.fails:
            return
        for output, difference in differences.items():
            message = f"with {input_set.name}, {difference}"
            if why := open_answers.why_it_may_differ(original, run, output):
                self.found.notes.append(f"{message}: {why}")
            else:
                self.add([original.finding(None, output, message, HUGE)])
