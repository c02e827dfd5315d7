"""Runs a graph in float64. Its `Hooks` decide what becomes of each value: kept, rounded, perturbed or replaced."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from ..core import dtypes
from ..core.exact import Effort, Exact
from ..core.tensor import Array
from ..graphs.cutting import last_uses
from ..graphs.graph import Evaluation, Graph, Node, NoReference, Trait, Value
from ..graphs.pairing import is_transparent
from ..graphs.values import is_array, is_float, widened

Values = Mapping[str, Value]
"""The values of tensors, by their names. One that could not be computed is absent."""

Evaluate = Callable[[list[Value]], Evaluation]

Progress = Callable[[str], None]
"""It is called once for each node of a run, with what that run is for."""

_MOST_WIDENED = 16 << 20
"""The number of elements of a graph's constants that are kept in float64."""
_LARGEST_WIDENED = 1 << 20
"""The number of elements above which a constant is never kept."""


def no_progress(stage: str) -> None:
    pass


class UnknownInput(NoReference):
    """A node reads a tensor that could not be computed."""


class _Weights:
    """A graph's constants, in float64 while there is room to keep them so: a graph is run many times over."""

    def __init__(self) -> None:
        self.kept: dict[str, Array] = {}
        self.room = _MOST_WIDENED

    def get(self, graph: Graph, name: str) -> Array:
        if name not in self.kept:
            array = graph.constants[name].read()
            if array.size > min(self.room, _LARGEST_WIDENED):
                return array
            self.kept[name] = dtypes.widen(array) if is_float(array) else array
            self.room -= array.size
        return self.kept[name]


_WEIGHTS: WeakKeyDictionary[Graph, _Weights] = WeakKeyDictionary()


def constant_of(graph: Graph, name: str) -> Array:
    return _WEIGHTS.setdefault(graph, _Weights()).get(graph, name)


class Hooks:
    """These leave every value exact. `graph` is the one that holds the node, which may be a body."""

    purpose = "the exact run"

    def effort(self, node: Node) -> Effort:
        return Effort.NONE

    def constant(self, graph: Graph, name: str) -> Array:
        return constant_of(graph, name)

    def passes_through(self, graph: Graph, node: Node) -> bool:
        """Whether to take the node's first input as its output.

        Among half-precision nodes a cast is one more rounding, which a runtime may leave out. Elsewhere it is meant.
        """
        return node.has(Trait.CASTS) and graph.computes_in_half and is_transparent(graph, node)

    def operands(self, graph: Graph, node: Node, operands: list[Value]) -> list[Value]:
        return operands

    def evaluation(self, graph: Graph, node: Node, operands: list[Value], evaluate: Evaluate) -> Evaluation:
        return evaluate(operands)

    def output(self, graph: Graph, node: Node, name: str, exact: Exact) -> Value:
        value: Value = exact.value
        return value

    def drawn(self, like: Array, number: int) -> Array:
        """Stands in for the output of a run's `number`th random node, the same in every run."""
        draws = np.asarray(np.random.default_rng(number).random(like.shape))
        return draws if is_float(like) else draws.round().astype(like.dtype)


class WithScales(Hooks):
    """These hooks also compute each output's scale, so that one node can be judged by itself."""

    def __init__(self, effort: Effort = Effort.USUAL) -> None:
        self._effort = effort

    def effort(self, node: Node) -> Effort:
        return self._effort

    def passes_through(self, graph: Graph, node: Node) -> bool:
        return graph.is_a_body and super().passes_through(graph, node)


class Interpreter:
    def __init__(
        self, graph: Graph, hooks: Hooks | None = None, given: Values | None = None, progress: Progress = no_progress
    ) -> None:
        """`given` replaces the outputs of some nodes, such as those that have several right answers."""
        self.graph = graph
        self.hooks = hooks or Hooks()
        self.given = given or {}
        self.progress = progress
        self.failures: dict[Node, NoReference] = {}
        self.random_nodes: dict[Node, None] = {}

    def run(self, inputs: Values, nodes: Sequence[Node] | None = None, keep: Iterable[str] | None = None) -> Values:
        """The tensors to keep, which by default are the graph's outputs."""
        wanted = list(self.graph.outputs if keep is None else keep)
        kept = {name: inputs[name] for name in wanted if name in inputs}
        kept |= {
            name: widened(self.hooks.constant(self.graph, name))
            for name in wanted
            if name in self.graph.constants and name not in inputs
        }
        names = set(wanted)
        for _, written in self.steps(inputs, nodes):
            kept |= {name: value for name, value in written.items() if name in names}
        return {name: kept[name] for name in wanted if name in kept}

    def steps(self, inputs: Values, nodes: Sequence[Node] | None = None) -> Iterator[tuple[Node, Values]]:
        """Each node with its outputs. A value is held only until its last use."""
        nodes = self.graph.nodes if nodes is None else nodes
        last_use = last_uses(nodes)
        alive = dict(inputs)
        for node in nodes:
            self.progress(self.hooks.purpose)
            written = self._step(node, alive)
            alive |= written
            for name in (*node.reads, *node.writes):
                if last_use[name] is node:
                    alive.pop(name, None)
            yield node, written

    def _step(self, node: Node, values: Values) -> Values:
        try:
            exacts = dict(zip(node.outputs, self.evaluate(node, values).outputs))
        except NoReference as error:
            self.failures[node] = type(error)(str(error))  # without the traceback, which holds tensors
            exacts = {}
        for name in self.given.keys() & node.writes:
            exacts[name] = Exact(widened(self.given[name]), dtype=self.graph.dtypes.get(name))
        return {name: self.hooks.output(self.graph, node, name, exact) for name, exact in exacts.items() if name}

    def read(self, node: Node, values: Values) -> Values:
        """What the node reads, constants included."""
        read: dict[str, Value] = {}
        for name in node.reads:
            if name in values:
                read[name] = values[name]
            elif name in self.graph.constants:
                read[name] = self.hooks.constant(self.graph, name)
            else:
                raise UnknownInput("one of its inputs is not known")
        return read

    def evaluate(self, node: Node, values: Values) -> Evaluation:
        graph = self.graph
        read = self.read(node, values)
        operands = [read.get(name) for name in node.inputs]
        if self.hooks.passes_through(graph, node):
            return Evaluation([Exact(widened(operands[0]), dtype=graph.dtypes.get(node.outputs[0]))])

        def run_body(body: Graph, arguments: Sequence[Value]) -> list[Value]:
            inner = Interpreter(body, self.hooks)
            captured = {name: read[name] for name in body.captured}
            outputs = inner.run(captured | {port.name: value for port, value in zip(body.inputs, arguments)})
            if inner.random_nodes:
                self.random_nodes[node] = None
            if inner.failures and len(outputs) < len(set(body.outputs)):
                failed, error = next(iter(inner.failures.items()))
                raise type(error)(f"{failed.name}, inside it: {error}")
            return [outputs[name] for name in body.outputs]

        def evaluate(operands: list[Value]) -> Evaluation:
            return graph.semantics.evaluate(graph, node, operands, self.hooks.effort(node), run_body)

        evaluation = self.hooks.evaluation(graph, node, self.hooks.operands(graph, node, operands), evaluate)
        for name, exact in zip(node.outputs, evaluation.outputs):
            graph.dtypes.setdefault(name, exact.dtype or "")
        if evaluation.is_random:
            self.random_nodes[node] = None
            number = list(self.random_nodes).index(node)
            outputs = [
                Exact(self.hooks.drawn(exact.value, number), dtype=exact.dtype) if is_array(exact.value) else exact
                for exact in evaluation.outputs
            ]
            return replace(evaluation, outputs=outputs)
        return replace(evaluation, is_random=True) if node in self.random_nodes else evaluation
