"""Ranks the nodes of a quantized model by what quantizing each one alone does to the outputs.

The errors of different nodes are nearly independent, so their squares add up to about the model's.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest

import numpy as np

from ...core import dtypes
from ...core.exact import Exact
from ...core.model_details import Damage
from ...core.numerics import relative_error
from ...core.tensor import Array
from ...graphs import cutting
from ...graphs.graph import Evaluation, Graph, Node, Trait, Value
from ...graphs.values import is_array
from ...oracle.interpreter import Evaluate, Hooks, Interpreter, Values, constant_of
from ...oracle.trace import Trace
from ..quantization import unsaturated_steps
from .weights import WeightPair

_MOST_MEASURED = 48
_WORTH_A_RUN = 1.25
"""A choice of nodes is tried if the damage of the others adds up to at most so many times the limit."""

Measure = Callable[[Values, Values], float]
"""How far some outputs are from others, relative to the size of those."""


class _Unquantized(Hooks):
    """Some quantizers neither round nor saturate, and some weights are the original's. All stay in units of steps."""

    def __init__(self, spared: Collection[Node], weights: Mapping[Node, WeightPair]) -> None:
        """`weights` are by the nodes that hold them."""
        self.spared = spared
        self.weights = weights

    def operands(self, graph: Graph, node: Node, operands: list[Value]) -> list[Value]:
        pair = self.weights.get(node)
        if pair is None:
            return operands
        place = node.inputs.index(pair.weight.name)
        stored = dtypes.widen(constant_of(graph, pair.weight.name)).astype(np.float64)
        unrounded = stored + (pair.original - pair.weight.steps) if node in self.spared else stored
        if not node.has(Trait.DEQUANTIZES):  # a product of integers needs both factors in one type
            operands = [np.asarray(operands[0], np.float64), *operands[1:]]
        return [*operands[:place], unrounded, *operands[place + 1 :]]

    def evaluation(self, graph: Graph, node: Node, operands: list[Value], evaluate: Evaluate) -> Evaluation:
        evaluation = evaluate(operands)
        is_spared = node in self.spared and node.has(Trait.QUANTIZES)
        steps = unsaturated_steps(graph, node, operands) if is_spared else None
        return evaluation if steps is None else replace(evaluation, outputs=[Exact(steps), *evaluation.outputs[1:]])


def _owner(graph: Graph, quantizer: Node) -> Node:
    """The node whose result a quantizer takes. One that calibrates itself belongs to the node that it feeds."""
    if quantizer.has(Trait.CALIBRATES):
        return next(iter(graph.consumers.get(quantizer.outputs[0], ())), quantizer)
    owner = source = graph.producers.get(quantizer.inputs[0], quantizer)
    while source.has(Trait.MOVES | Trait.DEQUANTIZES) and source.inputs[0] in graph.producers:
        source = graph.producers[source.inputs[0]]
    only_quantizes_again = owner.has(Trait.MOVES) and source.has_a_fixed_grid and source is not quantizer
    return _owner(graph, source) if only_quantizes_again else owner


@dataclass(frozen=True)
class Unquantizing:
    """Nodes to leave unquantized, and the outputs' relative error in a float64 run without their quantization."""

    nodes: Sequence[str]
    error: float


class DamageRanking:
    def __init__(
        self, graph: Graph, inputs: Mapping[str, Array], weights: Iterable[WeightPair], measure: Measure
    ) -> None:
        self.measure = measure
        self.graph = graph
        self.weights = {pair.holder: pair for pair in weights}
        self.parts: dict[Node, list[Node]] = {}
        """For each node that is quantized, its quantizers and the holders of its weights."""
        for node in graph.nodes:
            if node.has(Trait.QUANTIZES) or node in self.weights:
                owner = self.weights[node].node if node in self.weights else _owner(graph, node)
                self.parts.setdefault(owner, []).append(node)
        self._all = {node for nodes in self.parts.values() for node in nodes}
        self.unquantized = Trace(graph, inputs, _Unquantized(self._all, self.weights))

    def _local_error(self, owner: Node) -> float:
        errors = []
        for node in self.parts[owner]:
            if pair := self.weights.get(node):
                errors.append(relative_error(pair.weight.steps, pair.original))
            elif is_array(steps := self.unquantized.values(node.outputs[:1]).get(node.outputs[0])):
                held = np.rint(steps).clip(*dtypes.integer_range(self.graph.dtypes[node.outputs[0]]))
                middle = steps.mean() if steps.size > 1 else 0.0
                errors.append(relative_error(held - middle, steps - middle))
        return float(np.linalg.norm(errors))

    def _output_error(self, owner: Node) -> float:
        own = self.parts[owner]
        later = cutting.descendants(self.graph.nodes, [name for node in own for name in node.writes])
        nodes = cutting.in_graph_order(self.graph, {*own, *later})
        known = self.unquantized.values(cutting.inputs_of(self.graph, nodes))
        outputs = Interpreter(self.graph, _Unquantized(self._all.difference(own), self.weights)).run(known, nodes)
        return self.measure(outputs, self.unquantized.outputs)

    def ranked(self) -> list[Damage]:
        """The damage of the nodes with the largest local errors, worst first.

        It is empty if the graph cannot run on unrounded integers.
        """
        if self.unquantized.failures:
            return []
        local = {owner: self._local_error(owner) for owner in self.parts}
        errors = {owner: self._output_error(owner) for owner in nlargest(_MOST_MEASURED, local, key=local.__getitem__)}
        total = sum(error**2 for error in errors.values()) or 1.0
        ranked = [Damage(owner.name, error, local[owner], error**2 / total) for owner, error in errors.items()]
        return sorted(ranked, key=lambda one: -one.output_error)

    def fewest_to_unquantize(
        self, ranked: Sequence[Damage], exact: Mapping[str, Value], max_error: float
    ) -> Unquantizing | None:
        """`exact` has the original's outputs, by the names of this graph's."""
        parts = {owner.name: nodes for owner, nodes in self.parts.items()}
        for count in range(1, len(ranked) + 1):
            if sum(one.output_error**2 for one in ranked[count:]) > (_WORTH_A_RUN * max_error) ** 2:
                continue
            names = [one.node for one in ranked[:count]]
            hooks = _Unquantized({node for name in names for node in parts[name]}, self.weights)
            error = self.measure(Interpreter(self.graph, hooks).run(self.unquantized.inputs), exact)
            if error <= max_error:
                return Unquantizing(names, error)
        return None
