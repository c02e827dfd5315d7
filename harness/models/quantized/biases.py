"""Whether a quantized layer still adds a bias. Its region cannot tell if that spans several layers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...graphs.graph import Graph, Node, Trait
from ..conversion.regions import Side
from .weights import WeightPair

_PASSES_VALUES_ON = Trait.QUANTIZES | Trait.DEQUANTIZES | Trait.CASTS | Trait.MOVES | Trait.SCALES


def _is_a_layer(graph: Graph, node: Node) -> bool:
    return node.has(Trait.MULTIPLIES) or graph.semantics.quantized_weight(graph, node) is not None


def _next_steps(graph: Graph, node: Node) -> Iterator[Node]:
    """The first nodes that compute with a node's result, past those that only scale, move or requantize it."""
    for reader in graph.consumers.get(node.outputs[0], ()):
        if reader.has(_PASSES_VALUES_ON) and not reader.has(Trait.NORMALIZES_BY_CONSTANTS):
            yield from _next_steps(graph, reader)
        elif not (reader.has(Trait.READS_SHAPE) or _is_a_layer(graph, reader)):
            yield reader


def _stored(graph: Graph, name: str) -> str:
    while (node := graph.producers.get(name)) and node.inputs and node.has(_PASSES_VALUES_ON):
        name = node.inputs[0]
    return name


def _may_add_a_bias(graph: Graph, pair: WeightPair) -> bool:
    """Any numbers other than 0 that the layer or its next steps hold count, apart from its weight and its scales."""
    own = [name for name in pair.node.inputs[1:] if _stored(graph, name) != pair.weight.name]
    if pair.node is pair.holder:  # it takes the integers themselves, and their scales beside them
        own = [name for name in own if graph.dtypes.get(name) == "int32"]
    for name in (*own, *(name for node in _next_steps(graph, pair.node) for name in node.inputs)):
        stored = _stored(graph, name)
        if stored in graph.constants and graph.constants[stored].read().any():
            return True
        if stored in graph.producers and not graph.producers[stored].inputs:  # a constant in a node of its own
            return True
    return False


def _largest_bias(original: Side, layer: Node) -> float:
    readers = original.graph.consumers.get(layer.outputs[0], ())
    adds = [node for node in readers if node.has(Trait.ROUNDS_ONCE) and not node.has(_PASSES_VALUES_ON)]
    statics = [name for node in (layer, *adds) for name in node.inputs if name in original.static]
    vectors = [name for name in statics if original.graph.is_float(name) and len(original.static_shape(name)) == 1]
    return max((float(np.abs(original.static_value(name)).max(initial=0)) for name in vectors), default=0.0)


def has_lost_its_bias(pair: WeightPair, graph: Graph, original: Side, least_share: float) -> bool:
    """A bias below `least_share` of the layer's largest result may rightly round to 0."""
    result = original.trace.summaries.get(pair.counterpart.outputs[0])
    if result is None or not pair.counterpart.has(Trait.MULTIPLIES) or _may_add_a_bias(graph, pair):
        return False
    return _largest_bias(original, pair.counterpart) > least_share * result.largest
