"""Which tensor of a converted graph is which of its original's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.names import places_among
from ..core.tensor import Array
from .graph import Graph, Node, Shape, Trait

_NEAR = 0.1
"""Two tensors can be paired by value if they differ by less than this share of their size."""
_OTHER_OP_PENALTY = 1e-9
"""Added to a distance, so that of two equally near tensors the one from the same op wins."""
_CLIP = 1e30
"""Values are clipped to this size, so that their squares stay finite."""


@dataclass(frozen=True)
class Sampled:
    """A graph, with the shape and a few elements of each tensor that its inputs decide."""

    graph: Graph
    nodes: Sequence[Node]
    """Those whose outputs may be paired."""
    shapes: Mapping[str, Shape]
    samples: Mapping[str, Array]


def is_a_round_trip(graph: Graph, node: Node) -> bool:
    """Whether the node rounds to a half type and back, in a graph that otherwise computes in none."""
    if not node.has(Trait.CASTS) or graph.computes_in_half or node.inputs[0] in graph.constants:
        return False
    readers = graph.consumers.get(node.outputs[0], ())
    is_only_cast_again = bool(readers) and all(reader.has(Trait.CASTS) for reader in readers)
    return is_only_cast_again and graph.dtypes.get(node.outputs[0]) in dtypes.HALVES


def makes_the_result(graph: Graph, node: Node) -> bool:
    """Whether the node is a round trip whose result is an output, or meets the value that it was rounded from."""
    if not is_a_round_trip(graph, node):
        return False
    rounded = [name for cast in graph.consumers[node.outputs[0]] for name in cast.writes]
    readers = (reader for name in rounded for reader in graph.consumers.get(name, ()))
    return any(name in graph.outputs for name in rounded) or any(node.inputs[0] in one.reads for one in readers)


def is_transparent(graph: Graph, node: Node) -> bool:
    """Whether the node only copies a tensor, or casts it between float types as converters do at will."""
    if node.has(Trait.CASTS):
        return graph.is_float(node.inputs[0]) and graph.is_float(node.outputs[0]) and not is_a_round_trip(graph, node)
    return node.has(Trait.COPIES)


def source_of(graph: Graph, name: str) -> str:
    """The tensor before any transparent nodes."""
    while name in graph.producers and is_transparent(graph, graph.producers[name]):
        name = graph.producers[name].inputs[0]
    return name


def working(graph: Graph, nodes: Iterable[Node]) -> list[Node]:
    """The nodes that are not transparent."""
    return [node for node in nodes if not is_transparent(graph, node)]


def _after_a_folded_activation(graph: Graph, name: str, original_node: Node) -> list[str]:
    """The tensors that hold what the original's node gives, though another tensor has its name.

    Where a quantizer does the work of a Relu, the Relu's name moves to the quantizer's input, which is not yet clipped.
    """
    readers = graph.consumers.get(name, ())
    if name not in graph.producers or graph.producers[name].case == original_node.case:
        return [name]
    if len(readers) != 1 or not readers[0].has_a_fixed_grid:
        return [name]
    later = graph.consumers.get(readers[0].outputs[0], ())
    return [node.outputs[0] for node in later if node.has(Trait.DEQUANTIZES)] or [name]


def _by_name(converted: Sampled, original_side: Sampled) -> dict[str, str]:
    originals = {name: node for node in original_side.nodes for name in node.writes}
    shared = [name for node in converted.nodes for name in node.writes if name in originals]
    return {
        own: source_of(original_side.graph, name)
        for name in reversed(shared)
        for own in _after_a_folded_activation(converted.graph, source_of(converted.graph, name), originals[name])
    }


def _by_place(converted: Sampled, original_side: Sampled) -> dict[str, str]:
    """Pairs for a copy that is only renamed: both graphs have the same ops, wired in the same way."""

    def wiring(side: Sampled) -> list[object]:
        nodes = working(side.graph, side.nodes)
        places = {name: place for place, node in enumerate(nodes) for name in node.writes}
        return [(node.op, [places.get(source_of(side.graph, name)) for name in node.inputs]) for node in nodes]

    if wiring(converted) != wiring(original_side):
        return {}
    twins = zip(working(converted.graph, converted.nodes), working(original_side.graph, original_side.nodes))
    return {name: other for node, twin in twins for name, other in zip(node.writes, twin.writes)}


def _floats_by_shape(side: Sampled, taken: Iterable[str]) -> dict[Shape, list[str]]:
    left_out = set(taken)
    by_shape: dict[Shape, list[str]] = {}
    for node in working(side.graph, side.nodes):
        for name in node.writes:
            sample = side.samples.get(name)
            if name not in left_out and side.graph.is_float(name) and sample is not None and np.unique(sample).size > 1:
                by_shape.setdefault(side.shapes[name], []).append(name)
    return by_shape


def _by_value(converted: Sampled, original_side: Sampled, paired: Mapping[str, str]) -> dict[str, str]:
    """Pairs of tensors of one shape that are near, and each other's nearest."""

    def finite(side: Sampled, name: str) -> Array:
        return np.asarray(np.nan_to_num(side.samples[name]).clip(-_CLIP, _CLIP))

    originals_by_shape = _floats_by_shape(original_side, paired.values())
    best: dict[str, tuple[float, str]] = {}
    for shape, names in _floats_by_shape(converted, paired).items():
        originals = originals_by_shape.get(shape)
        if not originals:
            continue
        table = np.array([finite(original_side, name) for name in originals])
        norms = np.linalg.norm(table, axis=1) + np.finfo(np.float64).tiny
        ops = np.array([original_side.graph.producers[name].op for name in originals])
        for name in names:
            distances = np.linalg.norm(table - finite(converted, name), axis=1) / norms
            distances += _OTHER_OP_PENALTY * (ops != converted.graph.producers[name].op)
            nearest = originals[int(distances.argmin())]
            if distances.min() < best.get(nearest, (_NEAR, ""))[0]:
                best[nearest] = float(distances.min()), name
    return {name: original for original, (_, name) in best.items()}


def pairs(converted: Sampled, original_side: Sampled) -> dict[str, str]:
    """By name, and then by value. A pair is a guess: a converter may keep a name and change what it means."""

    def can_pair(name: str, original: str) -> bool:
        same_kind = converted.graph.is_float(name) == original_side.graph.is_float(original)
        shapes = converted.shapes.get(name), original_side.shapes.get(original)
        return name in converted.graph.producers and same_kind and (None in shapes or shapes[0] == shapes[1])

    found = _by_name(converted, original_side)
    keeps_most_names = 2 * len(found) > len(working(converted.graph, converted.nodes))
    if not keeps_most_names:
        found = _by_place(converted, original_side) or found
    found = {name: original for name, original in found.items() if can_pair(name, original)}
    return found | _by_value(converted, original_side, found)


def in_source_order(names: Sequence[str], graph: Graph) -> list[str]:
    """LiteRT's converter shuffles inputs and outputs, and keeps their places in names such as `output_1`."""
    numbered = [re.fullmatch(r"(.*?)[_:]?(\d*)", name) for name in names]
    stems = {parts[1] for parts in numbered if parts}
    if graph.semantics.format != "tflite" or len(stems) > 1:
        return list(names)
    return [parts[0] for parts in sorted(filter(None, numbered), key=lambda parts: int(parts[2] or 0))]


def _pairs_of_ends(
    converted: Graph, names: Sequence[str], original: Graph, original_names: Sequence[str]
) -> dict[str, str]:
    own, others = in_source_order(names, converted), in_source_order(original_names, original)
    paired = {name: others[place] for name, place in zip(own, places_among(own, others))}
    return {name: paired[name] for name in names}


def input_pairs(converted: Graph, original: Graph) -> dict[str, str]:
    names = [port.name for port in converted.inputs]
    original_names = [port.name for port in original.inputs]
    return _pairs_of_ends(converted, names, original, original_names)


def output_pairs(converted: Graph, original: Graph) -> dict[str, str]:
    return _pairs_of_ends(converted, converted.outputs, original, original.outputs)
