"""For a model that runs in a half type: where it overflows or loses the most, and which nodes to keep in float32."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core import dtypes
from ...core.exact import Exact
from ...core.model_details import Culprit, CulpritKind
from ...core.numerics import magnitudes, relative_error
from ...core.tensor import Array
from ...core.verdicts import Symptom
from ...graphs import cutting
from ...graphs.graph import Graph, Node, NoReference, Trait, Value
from ...graphs.model_file import ConvertedFile
from ...graphs.values import is_array, is_float
from ...oracle.interpreter import Interpreter, Values, constant_of
from ...oracle.rounded import Rounded
from ...oracle.trace import Trace, sample_of
from ..subject import NodeFinding, Subject

_NOTABLE_ULPS = 8
_MOST_LOSSES = 3


class _Overflowing(Rounded):
    """Runs as a device does that really holds every tensor in its type. Most CPU runtimes work in float32 instead."""

    def __init__(self, subject: Subject, spared: Collection[str], saturated: Collection[str]) -> None:
        """The `spared` tensors do not overflow. The `saturated` ones are inputs or constants."""
        super().__init__(subject.held_in)
        self.spared = spared
        self.saturated = saturated

    def _read(self, graph: Graph, name: str, operand: Value) -> Value:
        if name not in self.saturated or name in self.spared or not is_float(operand):
            return operand
        largest = dtypes.limits(self.held_in(graph.dtypes[name])).max
        return np.clip(dtypes.widen(operand), -largest, largest)

    def operands(self, graph: Graph, node: Node, operands: list[Value]) -> list[Value]:
        return [self._read(graph, name, operand) for name, operand in zip(node.inputs, operands)]

    def may_overflow(self, name: str) -> bool:
        return name not in self.spared


@dataclass(frozen=True)
class Float32Proposal:
    """Nodes to keep in float32. The errors are those of the outputs, relative to their size."""

    nodes: Sequence[Node]
    file: ConvertedFile
    error_before: float
    error_after: float
    error_on_the_backend: float


def largest_relative_error(outputs: Values, exact: Values) -> float:
    pairs = ((outputs.get(name), value) for name, value in exact.items())
    return max((relative_error(got, value) for got, value in pairs if is_array(got) and is_array(value)), default=0.0)


class HalfPrecision:
    def __init__(self, subject: Subject, trace: Trace, given: Values, expected: Mapping[str, Exact]) -> None:
        """`expected` has the outputs that can be judged, with their budgets."""
        self.subject = subject
        self.graph = graph = subject.graph
        self.trace = trace
        self.given = given
        self.expected = expected
        computed = graph.producers.keys() & trace.summaries.keys()
        self.largest = {name: trace.summaries[name].largest for name in computed} | self._largest_of_narrowed_sources()
        self.too_large = {name for name in self.largest if self._overflows(name)}
        self.too_large_sources = self.too_large - computed

    def _held_in(self, name: str) -> str:
        return self.subject.held_in(self.graph.dtypes.get(name, ""))

    def _overflows(self, name: str) -> bool:
        return self._held_in(name) in dtypes.HALVES and self.largest[name] >= dtypes.overflow(self._held_in(name))

    def _largest_of_narrowed_sources(self) -> dict[str, float]:
        """The largest magnitude in each input and constant that the device holds in a narrower type than the graph."""
        graph, inputs = self.graph, self.trace.inputs
        narrowed = [name for name in (*inputs, *graph.constants) if self._held_in(name) != graph.dtypes.get(name, "")]
        values = (inputs[name] if name in inputs else constant_of(graph, name) for name in narrowed)
        return {name: float(magnitudes(value).max(initial=0.0)) for name, value in zip(narrowed, values)}

    def _in_true_half(self, graph: Graph, spared: Collection[str] = ()) -> Values:
        hooks = _Overflowing(self.subject, spared, self.too_large_sources)
        return Interpreter(graph, hooks, self.given).run(self.trace.inputs)

    @cached_property
    def _emulated(self) -> Values:
        return self._in_true_half(self.graph)

    def _beyond_their_budgets(self, emulated: Values) -> list[str]:
        return [name for name, x in self.expected.items() if self.subject.is_beyond_the_budget(emulated.get(name), x)]

    @cached_property
    def overflowed_outputs(self) -> list[str]:
        """The outputs that overflows move beyond their budgets, on a device that computes in the half type."""
        return self._beyond_their_budgets(self._emulated) if self.too_large else []

    def _started_by(self, node: Node) -> set[str]:
        """The inputs and constants that are too large for the node, or else its results that it makes too large."""
        if sources := self.too_large_sources.intersection(node.reads):
            return sources
        return self.too_large.intersection(node.writes) if self.too_large.isdisjoint(node.reads) else set()

    def _overflowing_from(self, starts: Sequence[Node]) -> set[str]:
        """The tensors that these nodes make too large, and those that are too large because of them."""
        names = {name for node in starts for name in self._started_by(node)}
        for node in self.graph.nodes:
            if not names.isdisjoint(node.reads):
                names.update(self.too_large.intersection(node.writes))
        return names

    @cached_property
    def _harmful_starts(self) -> list[Node]:
        """The nodes whose results overflow though their inputs do not, of the ops whose overflows spoil an output."""
        if not self.overflowed_outputs:
            return []
        by_op: dict[str, list[Node]] = {}
        for node in self.graph.nodes:
            if self._started_by(node):
                by_op.setdefault(node.op, []).append(node)

        def is_harmful(starts: Sequence[Node]) -> bool:
            spared = self.too_large - self._overflowing_from(starts)
            return len(by_op) == 1 or bool(self._beyond_their_budgets(self._in_true_half(self.graph, spared)))

        groups = [starts for starts in by_op.values() if is_harmful(starts)] or by_op.values()
        return cutting.in_graph_order(self.graph, (node for starts in groups for node in starts))

    def overflows(self) -> list[NodeFinding]:
        return [self._overflow(node, min(self._started_by(node))) for node in self._harmful_starts]

    def _overflow(self, node: Node, name: str) -> NodeFinding:
        largest, dtype = self.largest[name], self._held_in(name)
        what = name if name in self.too_large_sources else "its result"
        limit = dtypes.limits(dtype).max
        message = (
            f"{what} reaches {largest:.3g}, and {dtype} holds {limit:.5g}; "
            f"a device that computes in {dtype} spoils the outputs"
        )
        return self.subject.finding(
            Culprit(node.name, node.op, CulpritKind.OVERFLOW, largest / limit, message), Symptom.INF
        )

    def _touching(self, names: set[str]) -> set[Node]:
        return {node for node in self.graph.nodes if not names.isdisjoint((*node.reads, *node.writes))}

    def _loss(self, node: Node) -> float:
        """The node's error in ulps when nothing but its own inputs and outputs are rounded."""
        name, graph = node.outputs[0], self.graph
        rounded = {
            read: dtypes.cast(value, graph.dtypes[read]) if is_float(value) and graph.is_float(read) else value
            for read, value in self.trace.values(cutting.inputs_of(graph, [node])).items()
        }
        try:
            value = Interpreter(graph).evaluate(node, rounded).outputs[0].value
        except NoReference:
            return 0.0
        got = dtypes.cast(sample_of(value), graph.dtypes[name])
        return relative_error(got, self.trace.summaries[name].sample) / dtypes.limits(graph.dtypes[name]).eps

    @cached_property
    def largest_losses(self) -> dict[Node, float]:
        overflowing = self._touching(self.too_large)
        losses = {
            node: self._loss(node)
            for node in self.graph.nodes
            if self.graph.dtypes.get(node.outputs[0]) in dtypes.HALVES and node.outputs[0] in self.trace.summaries
            if not node.has(Trait.MOVES) and node not in overflowing
        }
        worst = sorted(losses, key=lambda node: -losses[node])[:_MOST_LOSSES]
        return {node: losses[node] for node in worst if losses[node]}

    def proposal(self, inputs: Mapping[str, Array]) -> Float32Proposal | None:
        """The nodes to keep in float32, or None unless that halves the error and runs on the backend."""
        kept = self._touching(self._overflowing_from(self._harmful_starts))
        for node, ulps in self.largest_losses.items():
            if ulps > _NOTABLE_ULPS:  # a node that cancels needs its inputs in float32 too
                kept |= {node, *(self.graph.producers[name] for name in node.reads if name in self.graph.producers)}
        nodes = [node for node in self.graph.nodes if node in kept and not node.bodies]
        mixed = self.subject.file.with_float32(nodes) if nodes else None
        if mixed is None:
            return None
        exact = {name: standard.value for name, standard in self.expected.items()}
        before = largest_relative_error(self._emulated, exact)
        after = largest_relative_error(self._in_true_half(mixed.graph), exact)
        if not after < before / 2:
            return None
        outcome = self.subject.runner.run(mixed.as_given(), inputs)
        if outcome.failure:
            return None
        on_the_backend = largest_relative_error(dict(zip(self.graph.outputs, outcome.outputs)), exact)
        return Float32Proposal(nodes, mixed, before, after, on_the_backend)
