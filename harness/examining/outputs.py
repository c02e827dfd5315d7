"""Judges the untouched model's outputs: against their noise budgets, and against stored outputs if there are any."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..core.coverage import Coverage
from ..core.exact import Exact, Leeway, relative_error, rms, sizes
from ..core.outcome import Outcome
from ..core.result import Result
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from ..core.verdicts import Verdict
from ..diagnosis.model.replay import RANDOM, Replay
from ..diagnosis.model.subject import Subject, is_near_miss
from ..graphs.graph import Graph, Node, Value
from ..graphs.values import is_array, is_float, widened_array
from ..oracle.interpreter import Hooks, Interpreter, WithScales
from ..oracle.trace import Trace

_STORED = "the stored outputs' own tolerance, and the noise budget"


def is_against_stored(result: Result) -> bool:
    """Whether it is a mismatch with a stored output, and so not with the graph's own exact value."""
    return result.tolerance is not None and result.tolerance.source == _STORED


class _Redrawn(Hooks):
    """Every random node gives one number, far from its usual stand-in."""

    def __init__(self, number: int) -> None:
        self.number = number

    def drawn(self, like: Array, number: int) -> Array:
        return np.full(like.shape, self.number if is_float(like) else self.number > 0, like.dtype)


class _OtherAnswers(WithScales):
    """Each node gives another of its right answers, wherever it has one."""

    def output(self, graph: Graph, node: Node, name: str, exact: Exact) -> Value:
        value = exact.value
        for leeway in exact.leeway:
            if not leeway.under or graph.semantics.format in leeway.under:
                other = (exact.value == 0).astype(exact.value.dtype) if leeway.value is None else leeway.value
                value = np.where(leeway.where & (other != exact.value), other, value)
        result: Value = value
        return result


def _are_equal(first: Value, second: Value) -> bool:
    return is_array(first) and is_array(second) and np.array_equal(first, second, equal_nan=is_float(first))


def _left_to_chance(trace: Trace) -> set[str]:
    """The outputs that a random node moves. One whose noise is multiplied by zero moves none."""
    graph, exact = trace.graph, trace.outputs
    moved: set[str] = set()
    for number in (1, -1) if trace.random_nodes else ():
        if len(moved) < len(set(graph.outputs)):
            redrawn = Interpreter(graph, _Redrawn(number)).run(trace.inputs)
            moved |= {name for name in graph.outputs if not _are_equal(redrawn.get(name), exact.get(name))}
    return moved


class OutputJudge:
    def __init__(self, subject: Subject, trace: Trace, replay: Replay, stored: Mapping[str, Array]) -> None:
        self.subject = subject
        self.graph = graph = subject.graph
        self.trace = trace
        self.by_chance = _left_to_chance(trace)
        self.stored = {name: value for name, value in stored.items() if name not in self.by_chance}
        given = {**replay.choices, **replay.decisions}
        exact = Interpreter(graph, given=given).run(trace.inputs) if given else trace.outputs
        # An output that is simply the backend's own answer would only be compared with itself.
        self.copied = {name for node in replay.skipped for name in node.writes if name in replay.choices}
        self.exact = {name: value for name, value in exact.items() if name not in self.by_chance | self.copied}
        self.left_open = {
            name for node, result in replay.results.items() if result.verdict.skipped for name in node.writes
        }
        self.left_open &= replay.choices.keys()
        self.budget = subject.budget(trace.inputs, graph.nodes, self.exact, replay.choices)
        self.expected = self._standards()

    def _standards(self) -> dict[str, Exact]:
        return {name: self.budget.standard(self.graph, name) for name in self.exact if self.budget.covers(name)}

    def results(self, outcome: Outcome, looks_closer: bool) -> list[Result]:
        """With `looks_closer`, a near miss gets more noisy runs before it counts."""
        if outcome.failure or len(outcome.outputs) != len(self.graph.outputs):
            placeholders = [Exact(np.zeros(()))] * len(self.graph.outputs)
            return [self.subject.under_budget(self.subject.unjudged("the outputs", "outputs"), outcome, placeholders)]
        outputs = dict(zip(self.graph.outputs, outcome.outputs))
        results = {name: self._by_budget(name, got) for name, got in outputs.items()}
        if looks_closer and any(map(is_near_miss, results.values())) and self.budget.look_closer():
            self.expected = self._standards()
            results = {name: self._by_budget(name, got) for name, got in outputs.items()}
        return [self._by_stored(name, outputs[name], result) for name, result in results.items()]

    def _unjudged(self, name: str, got: Array) -> Result:
        return self.subject.unjudged(f"output {name}", f"output {name}", got.dtype.name)

    def _by_budget(self, name: str, got: Array) -> Result:
        unjudged, exact = self._unjudged(name, got), self.expected.get(name)
        if exact is None:
            why = RANDOM if name in self.by_chance else "it has no reference"
            return unjudged.concluded(Coverage(outputs=1, elements_skipped=max(got.size, 1)), False, why)
        if name in self.left_open and got.size:
            return unjudged.concluded(Coverage(outputs=1, elements_open=got.size), False)
        exact = replace(exact, dtype=exact.dtype or got.dtype.name)
        result = self.subject.under_budget(unjudged, Outcome([got]), [exact])
        coverage = result.coverage
        if result.verdict.agrees and coverage and 2 * coverage.elements_open > got.size and is_float(got):
            return self._as_a_whole(name, got, result)
        return result

    def _as_a_whole(self, name: str, got: Array, result: Result) -> Result:
        """Where rounding can move any one element far, as in a deep quantized model, it still bounds the mean error."""
        exact = self.expected[name].value
        allowed = self.subject.limits.rms_spreads * self.expected_error(name)
        is_finite = np.isfinite(exact)
        if not is_finite.any():
            why = "every value is NaN or infinite, on both sides"
        elif not is_finite.all():
            return result
        elif allowed >= 1:
            why = "rounding can explain any output on these inputs, even zeros"
        elif relative_error(got, exact) > allowed:
            why = "its error is larger than rounding usually gives, though rounding could explain any one element"
        else:
            return result.concluded(Coverage(outputs=1, elements_judged=got.size, rejects_zeros=True), False)
        return result.concluded(Coverage(outputs=1, elements_open=got.size), False, why)

    def expected_error(self, name: str) -> float:
        """The root mean square error that rounding gives an output, relative to its size."""
        exact = self.expected[name]
        return rms(exact.scale) / self.subject.limits.spreads / (rms(exact.value) or 1.0)

    def _has_other_answers(self, name: str) -> Array:
        """The elements of an output that another right answer of some node changes."""
        own = self.trace.outputs.get(name)
        if not is_array(own):
            return np.zeros((), bool)
        others = (self.exact.get(name), Interpreter(self.graph, _OtherAnswers()).run(self.trace.inputs).get(name))
        differs = np.zeros(own.shape, bool)
        for other in filter(is_array, others):
            differs |= (other != own) & ((other == other) | (own == own)) if other.shape == own.shape else True
        return differs

    def _by_stored(self, name: str, got: Array, result: Result) -> Result:
        if name not in self.stored or result.verdict.wrong:
            return result
        limits, value = self.subject.limits, widened_array(self.stored[name])
        exact = Exact(value, dtype=self.stored[name].dtype.name)
        own = self.expected.get(name)
        own = own if own and own.value.shape == value.shape else None
        if is_float(value):
            exact = replace(
                exact, scale=limits.stored_atol + limits.stored_rtol * sizes(value) + (own.scale if own else 0)
            )
        against = self.subject.under_budget(self._unjudged(name, got), Outcome([got]), [exact])
        if against.verdict.wrong and name in self.expected:
            has_others = self._has_other_answers(name)
            if own is None and has_others.any():
                return result
            if own:  # the stored answer may be only one of several
                leeway = (Leeway(has_others, own.value), *own.leeway)
                against = self.subject.under_budget(against, Outcome([got]), [replace(exact, leeway=leeway)])
        if against.verdict is Verdict.MISMATCH:
            tolerance = Tolerance(limits.stored_atol, limits.stored_rtol, 1.0, _STORED)
            agrees = (
                "the backend agrees with the float64 run of this graph, so the graph or the stored output is wrong",
            )
            causes = agrees if result.verdict is Verdict.PASS else ()
            return replace(
                against,
                tolerance=tolerance,
                message=f"against the stored output: {against.message}",
                causes=causes,
            )
        return against if result.verdict.skipped and name not in self.expected else result
