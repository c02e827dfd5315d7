"""How much memory the runs of a graph need, worked out from shapes alone."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from ..core.tensor import Array
from ..graphs.cutting import last_uses
from ..graphs.graph import Graph, Node, NoReference, Shape, Trait
from ..graphs.values import is_array
from .interpreter import Interpreter

_SMALL = 64
"""The number of elements up to which a tensor's values are followed too."""
_BYTES_PER_ELEMENT = 8
_COPIES_OF_WHAT_IS_ALIVE = 2
"""The oracle's, and those of the backend, which are narrower."""
_COPIES_OF_ONE_OUTPUT = 8
"""Its scale, its noise and what the reference makes on the way."""
_BASE_BYTES = 1 << 30
"""The libraries, the worker, and the caches of bounded size."""


class _Shapes:
    """Follows shapes through a graph, and the values of the small tensors from which shapes are computed."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Shape]) -> None:
        self.graph = graph
        self.shapes = {**inputs, **{name: constant.shape for name, constant in graph.constants.items()}}
        self.known = {name: constant.read() for name, constant in graph.constants.items() if constant.size <= _SMALL}

    def follow(self, node: Node) -> None:
        if not all(name in self.shapes for name in node.reads):
            return
        try:
            shapes = self.graph.semantics.shapes(self.graph, node, self.shapes, self.known)
        except NoReference:
            # Most ops that a format cannot infer are fused ones, whose output is like their first input.
            is_like_its_input = node.reads and not node.shape_operands and not node.bodies
            shapes = [self.shapes[node.reads[0]]] if is_like_its_input else []
        self.shapes |= dict(zip(node.writes, shapes))
        if shapes and all(math.prod(shape) <= _SMALL for shape in shapes) and not node.bodies:
            self._evaluate(node)

    def _evaluate(self, node: Node) -> None:
        values: Mapping[str, Array] = self.known
        if node.has(Trait.READS_SHAPE):
            try:
                values = {node.inputs[0]: np.broadcast_to(0.0, self.shapes[node.inputs[0]])}
            except ValueError:  # numpy has no array of so many elements
                return
        if all(name in values for name in node.reads):
            written = Interpreter(self.graph).run({name: values[name] for name in node.reads}, [node], node.writes)
            self.known |= {name: value for name, value in written.items() if is_array(value)}


def bytes_needed(graph: Graph, inputs: Mapping[str, Shape]) -> int:
    """It counts the tensors that are alive at once, except those whose shapes depend on the inputs' values."""
    found = _Shapes(graph, inputs)
    last_use = last_uses(graph.nodes)

    def size(name: str) -> int:
        return math.prod(found.shapes[name]) if name in found.shapes and name not in graph.constants else 0

    alive = sum(map(size, inputs))
    peak = _COPIES_OF_WHAT_IS_ALIVE * alive
    for node in graph.nodes:
        found.follow(node)
        written = sum(map(size, node.writes))
        peak = max(peak, _COPIES_OF_WHAT_IS_ALIVE * alive + _COPIES_OF_ONE_OUTPUT * written)
        ended = [name for name in (*node.reads, *node.writes) if last_use[name] is node and name not in graph.outputs]
        alive += written - sum(map(size, ended))
    weight_bytes = sum(weight.nbytes for weight in graph.weights_of(graph.nodes))  # the backend holds them
    return _BASE_BYTES + weight_bytes + _BYTES_PER_ELEMENT * peak
