"""Judges the untouched model's outputs against their noise budgets, and against any that are stored with its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...core import dtypes
from ...core.coverage import Coverage
from ...core.exact import Exact, Leeway
from ...core.numerics import magnitudes, relative_error, rms
from ...core.outcome import Outcome
from ...core.result import Result
from ...core.tensor import Array
from ...core.tolerance import Tolerance
from ...core.verdicts import Symptom, Verdict
from ...graphs.graph import Value
from ...graphs.values import is_array, is_float, widened_array
from ...judge.elements import FLOAT64_NOISE
from ...judge.judgement import Exacts, outputs_of
from ...oracle.choices import left_to_a_choice, where_they_differ
from ...oracle.interpreter import Hooks, Interpreter
from ...oracle.trace import Trace
from ..subject import Subject
from .replay import Replay

_SOURCE = "the stored outputs' own tolerance, and the noise budget"
_AGREES = "the backend agrees with the float64 run of this graph, so the graph or the stored output is wrong"
RANDOM = "its result is random"
_MANY_ELEMENTS = 256
_FEW_OPEN = 0.01


def _moved_by_a_choice(trace: Trace, name: str, after_the_backends_choices: Array) -> Array:
    by_the_backend = where_they_differ(trace.outputs.get(name), after_the_backends_choices)
    return np.asarray(by_the_backend | left_to_a_choice(trace)[name])


def _against_the_stored(
    subject: Subject, trace: Trace, name: str, got: Array, stored: Array, by_oracle: Result, oracle: Exact | None
) -> Result:
    """`by_oracle` is the output's result against `oracle`, its exact value and budget, which found nothing wrong."""
    limits, value = subject.limits, widened_array(stored)
    comparable = oracle if oracle and oracle.value.shape == value.shape else None
    expected = Exact(value, dtype=stored.dtype.name)
    if is_float(value):
        budget = comparable.scale if comparable else 0.0
        expected = replace(expected, scale=limits.stored_atol + limits.stored_rtol * magnitudes(value) + budget)
    by_stored = subject.judged(by_oracle, {name: got}, {name: expected})

    if by_stored.verdict.wrong and oracle:  # the stored answer may be only one of several
        has_other_answers = _moved_by_a_choice(trace, name, oracle.value)
        if comparable is None and has_other_answers.any():
            return by_oracle
        if comparable and has_other_answers.shape in ((), value.shape):
            leeway = (Leeway(has_other_answers, comparable.value), *comparable.leeway)
            by_stored = subject.judged(by_oracle, {name: got}, {name: replace(expected, leeway=leeway)})

    if not by_stored.verdict.wrong:
        return by_oracle if oracle else by_stored
    return replace(
        by_stored,
        symptoms=(*by_stored.symptoms, Symptom.STORED),
        tolerance=Tolerance(limits.stored_atol, limits.stored_rtol, 1.0, _SOURCE),
        message=f"against the stored output: {by_stored.message}",
        causes=(_AGREES,) if by_oracle.verdict is Verdict.PASS else (),
    )


class _Redrawn(Hooks):
    """Every random node gives one number, far from its usual stand-in."""

    def __init__(self, number: int) -> None:
        self.number = number

    def drawn(self, like: Array, number: int) -> Array:
        return np.full(like.shape, self.number if is_float(like) else self.number > 0, like.dtype)


def _are_equal(first: Value, second: Value) -> bool:
    return is_array(first) and is_array(second) and np.array_equal(first, second, equal_nan=is_float(first))


def _left_to_chance(trace: Trace) -> set[str]:
    """The outputs that a random node moves. One whose noise is multiplied by zero moves none."""
    graph, exact = trace.graph, trace.outputs
    moved: set[str] = set()
    for number in (1, -1):
        if trace.random_nodes and not moved.issuperset(graph.outputs):
            redrawn = Interpreter(graph, _Redrawn(number)).run(trace.inputs)
            moved |= {name for name in graph.outputs if not _are_equal(redrawn.get(name), exact.get(name))}
    return moved


class OutputJudge:
    """The outputs' exact values and budgets on one set of inputs, by which any run on those inputs is judged."""

    def __init__(self, subject: Subject, trace: Trace, replay: Replay, stored: Mapping[str, Array]) -> None:
        self.subject = subject
        self.graph = graph = subject.graph
        self.trace = trace
        self.by_chance = _left_to_chance(trace)
        self.stored = {name: value for name, value in stored.items() if name not in self.by_chance}
        given = {**replay.pinned, **replay.tipped}
        exact = Interpreter(graph, given=given).run(trace.inputs) if given else trace.outputs
        # An output that is simply the backend's own answer would only be compared with itself.
        copied = {name for node in replay.skipped for name in node.writes if name in replay.pinned}
        open_nodes = [node for node, result in replay.results.items() if result.verdict.is_inconclusive]
        self._undefined = {name for node in open_nodes for name in node.writes if name in replay.pinned}
        unknown = self.by_chance | copied
        known = {name: value for name, value in exact.items() if name not in unknown}
        # One noisy run says enough about a large float32 output. Other judgments read the budgets of the half types.
        is_large = any(is_array(value) and value.size >= _MANY_ELEMENTS for value in known.values())
        is_rough = is_large and not self.stored and subject.held_in(graph.working_dtype) not in dtypes.HALVES
        self._budget = subject.budget(trace.inputs, graph.nodes, known, replay.pinned, is_rough)

    @property
    def expected(self) -> Exacts:
        return self._budget.expected

    def refine(self) -> None:
        """Gives the budgets all their noisy runs."""
        self._budget.refine()

    def allows(self, name: str, distances: Array) -> bool:
        """Whether an output may be this far from its exact value."""
        if self._budget.is_rough and (distances > self._budget.safe_share * self.expected[name].scale).any():
            self.refine()
        return not (distances > self.expected[name].scale).any()

    def _is_settled(self, result: Result) -> bool:
        """Whether a result by the rough budget is sure to stand."""
        coverage = result.coverage
        is_judged = coverage is not None and coverage.elements_open <= _FEW_OPEN * coverage.elements_judged
        return result.verdict.agrees and is_judged and result.used <= self._budget.safe_share

    def results(self, outcome: Outcome, looks_closer: bool) -> dict[str, Result]:
        """The result of each output. With `looks_closer`, a near miss gets more noisy runs before it counts."""
        if outcome.failure or len(outcome.outputs) != len(self.graph.outputs):
            placeholders = dict.fromkeys(self.graph.outputs, Exact(np.zeros(())))
            unjudged = self.subject.unjudged("the outputs", "outputs")
            return {"": self.subject.judged(unjudged, outputs_of(outcome), placeholders)}
        outputs = list(zip(self.graph.outputs, outcome.outputs))
        if self._budget.is_rough:
            rough = {name: self._by_budget(name, got, looks_closer=False) for name, got in outputs}
            if all(map(self._is_settled, rough.values())):
                return rough
            self.refine()
        results = {}
        for name, got in outputs:
            result = self._by_budget(name, got, looks_closer)
            if name in self.stored and not result.verdict.wrong:
                result = _against_the_stored(
                    self.subject, self.trace, name, got, self.stored[name], result, self.expected.get(name)
                )
            results[name] = result
        return results

    def _by_budget(self, name: str, got: Array, looks_closer: bool) -> Result:
        unjudged = self.subject.unjudged(f"output {name}", f"output {name}", got.dtype.name)
        if name not in self.expected:
            why = RANDOM if name in self.by_chance else "it has no reference"
            return unjudged.concluded(Coverage(outputs=1, elements_skipped=max(got.size, 1)), False, why)
        if name in self._undefined and got.size:
            return unjudged.concluded(Coverage(outputs=1, elements_open=got.size), False)
        expected = {name: replace(self.expected[name], dtype=self.expected[name].dtype or got.dtype.name)}
        result = self.subject.judged(unjudged, {name: got}, expected, self._budget if looks_closer else None)
        coverage = result.coverage
        is_mostly_open = coverage is not None and coverage.elements_open > coverage.elements_judged
        if result.verdict.agrees and is_mostly_open and is_float(got):
            return self._as_a_whole(name, got, result)
        return result

    def _as_a_whole(self, name: str, got: Array, result: Result) -> Result:
        """Where rounding can move any one element far, as in a deep quantized model, it still bounds the mean error."""
        exact = self.expected[name].value
        all_open = Coverage(outputs=1, elements_open=got.size)
        if not np.isfinite(exact).any():
            return result.concluded(all_open, False, "every value is NaN or infinite, on both sides")
        if not np.isfinite(exact).all():
            return result
        if self.is_zero(name):
            return result.concluded(Coverage(outputs=1, elements_judged=got.size), False)
        allowed, error = self.subject.limits.rms_spreads * self.expected_error(name), relative_error(got, exact)
        if allowed >= 1:
            return result.concluded(all_open, False, "rounding can explain any output on these inputs, even zeros")
        if error > allowed:
            message = f"its root mean square error is {error:.2g} of its size, and rounding explains {allowed:.2g}"
            return result.refuted(Symptom.VALUE, message, error / allowed)
        return result.concluded(Coverage(outputs=1, elements_judged=got.size, rejects_zeros=True), False)

    def is_zero(self, name: str) -> bool:
        """Whether its terms cancel, as in the gradient of a bias before a norm, and it has a small allowance."""
        exact = self.expected[name]
        allowance = rms(np.asarray(exact.scale))
        others = (rms(one.value) for one in self.expected.values() if is_float(one.value))
        return rms(exact.value) <= FLOAT64_NOISE * allowance and any(allowance < size for size in others)

    def expected_error(self, name: str) -> float:
        """The root mean square error that rounding gives an output, relative to its size."""
        exact = self.expected[name]
        return rms(exact.scale) / self.subject.limits.spreads / (rms(exact.value) or 1.0)
