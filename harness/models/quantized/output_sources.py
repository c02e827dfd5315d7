"""Which node has computed each element of an output, where later nodes only join and move the values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.tensor import Array
from ...core.tolerance import UnknownOpLimits
from ...graphs import cutting
from ...graphs.graph import Graph, Node, Trait
from ...graphs.values import is_array, is_float
from ...judge import histogram
from ...oracle.interpreter import Interpreter
from ...oracle.trace import Trace
from ..conversion.regions import WithoutCasts

_PROBABILITIES = ("sigmoid", "softmax")
_MARK = 1 / np.pi
"""It is added to a node's number, so that no constant is taken for one."""


@dataclass(frozen=True)
class Sources:
    nodes: Sequence[Node]
    numbers: Array
    """For each element, its node's place among them, from 1. A mask, or a constant that fills a place in, has 0."""

    @property
    def parts(self) -> list[str]:
        """The names of the nodes, unless one of them gives everything."""
        counts = np.bincount(self.numbers.ravel(), minlength=len(self.nodes) + 1)[1:]
        return [node.name for node, count in zip(self.nodes, counts) if 0 < count < self.numbers.size]

    def given_by(self, name: str) -> Array:
        return np.isin(self.numbers, [number for number, node in enumerate(self.nodes, 1) if node.name == name])

    @property
    def is_filled_in(self) -> Array:
        return np.asarray(self.numbers == 0)

    @property
    def is_a_probability(self) -> Array:
        numbers = [number for number, node in enumerate(self.nodes, 1) if node.case in _PROBABILITIES]
        return np.isin(self.numbers, numbers)


def _only_moves(graph: Graph, name: str) -> bool:
    node = graph.producers.get(name)
    if node is None or not graph.is_float(name) or node.bodies:
        return False
    return node.has(Trait.MOVES | Trait.COPIES | Trait.CASTS) and not node.has(Trait.BOUNDS | Trait.STEPS)


def _is_masked(values: Array, limits: UnknownOpLimits) -> Array:
    """Whether a value is in a group of huge ones that stands above all the others."""
    *lower, top = histogram.groups_in(histogram.counts_of(values), limits) or [slice(0, 0)]
    if not lower or top.start < histogram.binades_of(limits.largest_ordinary):
        return np.zeros(values.shape, bool)
    return np.asarray(histogram.binades_of(values) >= top.start)


def sources_of(trace: Trace, output: str, exact: Array, limits: UnknownOpLimits) -> Sources:
    """Runs the last nodes, which only move values, on tensors that hold the numbers of the nodes before them."""
    graph = trace.graph
    moves = cutting.ancestors(graph, [output], lambda name: not _only_moves(graph, name))
    moves = [node for node in moves if any(_only_moves(graph, name) for name in node.writes)]
    read = {name for node in moves for name in node.reads} | {output}
    starts = trace.values(sorted(read.difference(name for node in moves for name in node.writes)))
    computed = {name: x for name, x in starts.items() if is_array(x) and is_float(x) and name in graph.producers}
    marks = _MARK + np.arange(1, len(computed) + 1)
    marked = {name: np.full(values.shape, mark) for (name, values), mark in zip(computed.items(), marks)}
    moved = Interpreter(graph, WithoutCasts()).run({**starts, **marked}, moves, [output]).get(output)
    if not computed or not is_array(moved) or moved.shape != exact.shape:
        return Sources([], np.ones(exact.shape, np.int64))
    is_computed = np.isin(np.abs(moved), marks) & ~_is_masked(exact, limits)
    numbers = np.where(is_computed, np.abs(moved), 0).astype(np.int64)
    return Sources([graph.producers[name] for name in computed], numbers)
