"""Says how a region of a converted graph differs from its original. A cause is tested before it is named."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ...core.model_details import Origin
from ...core.tensor import Array
from ...core.text import listed
from ...graphs import cutting
from ...graphs.graph import Node, Trait
from ...graphs.pairing import working
from ...graphs.values import is_array, is_float
from ...worker.backend import ATEN
from .constants import ConstantPair, transposes
from .differences import Difference, RegionRunner
from .regions import GraphPair, Matching, Piece, Region, Side

_MOST_TRIED = 24


@dataclass(frozen=True)
class ChangeCause:
    node: Node | None
    """The converted graph's node; None for an output that no node computes."""
    message: str
    missing: Node | None = None
    """The original's node that the converted graph lacks."""


def _shown(value: object) -> str:
    if value is None:
        return "not set"
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:60]


def _changed_attributes(node: Node, twin: Node) -> list[str]:
    changes = []
    for key in {**node.attributes, **twin.attributes}:
        now, before = node.attributes.get(key), twin.attributes.get(key)
        if now != before:
            changes.append(f"its attribute {key} is {_shown(now)}, and the reference has {_shown(before)}")
    return changes


def changes_among_twins(matching: Matching, nodes: Sequence[Node]) -> list[ChangeCause]:
    changes = []
    for node in nodes:
        twin = matching.twins[node]
        constants = [matching.constants[name] for name in dict.fromkeys(node.inputs) if name in matching.constants]
        parts = [*_changed_attributes(node, twin), *(pair.describe() for pair in constants if not pair.is_kept)]
        changes.append(
            ChangeCause(node, "; ".join(parts) or f"it is {node.definition}, and the reference has {twin.definition}")
        )
    return changes


def _bypasses(side: Side, node: Node) -> list[str]:
    """The inputs that could take the place of the node's output."""
    is_float_output = side.graph.is_float(node.outputs[0])
    names = [name for name in node.inputs if name in side.varying and side.graph.is_float(name) == is_float_output]
    if side.graph.semantics.format != ATEN:
        return names
    # A recording holds for its own shapes only, and some of torch's kernels end the process on others.
    shapes = {name: summary.shape for name, summary in side.trace.summaries.items()}
    return [name for name in names if shapes.get(name) == shapes.get(node.outputs[0])]


def _bypassed(piece: Piece, nodes: Sequence[Node], others: Sequence[Node]) -> Iterator[tuple[Node, str, Piece]]:
    """Each node of an op that `others` has less often, with one of its inputs, and the piece that copies it instead."""
    more = Counter(node.op for node in nodes) - Counter(node.op for node in others)
    names = {node.name for node in others}
    for node in sorted((node for node in nodes if node.op in more), key=lambda node: node.name in names)[:_MOST_TRIED]:
        for name in _bypasses(piece.side, node):
            copy = replace(node, inputs=(name,), outputs=node.outputs[:1], traits=Trait.COPIES, bodies={})
            yield node, name, replace(piece, nodes=[copy if one is node else one for one in piece.nodes])


def _last_agreeing(piece: Piece) -> str:
    """The paired tensor just after which the cause most likely comes, since all before it is known to agree.

    One that meets a weight matrix goes first: of attention's three projections, the wrong one need not be the last.
    """
    side = piece.side
    producers, places = side.graph.producers, side.graph.places
    floats = [name for name in piece.inputs if side.graph.is_float(name)]
    matrices = {name for name in piece.statics if len(side.static_shape(name)) == 2}
    projected = {name for node in piece.nodes if not matrices.isdisjoint(node.inputs) for name in node.inputs}
    candidates = [name for name in floats if name in projected] or floats
    return max(candidates, key=lambda name: places[producers[name]] if name in producers else -1, default="")


def _likeliest_first(piece: Piece, latest: str) -> list[Node]:
    after = set(cutting.descendants(piece.nodes, [latest]))
    return sorted(working(piece.side.graph, piece.nodes), key=lambda node: node not in after)


class ChangeExplainer:
    def __init__(self, pair: GraphPair, region: Region, difference: Difference) -> None:
        self.pair = pair
        self.region = region
        self.difference = difference
        latest = _last_agreeing(region.converted)
        self.nodes = _likeliest_first(region.converted, latest)
        self.original_nodes = _likeliest_first(region.original, region.pairs.get(latest, ""))

    @property
    def _suspect(self) -> Node | None:
        """The node to name if no test singles one out."""
        graph = self.pair.converted.graph
        computing = [
            node
            for node in self.nodes
            if not node.has(Trait.MOVES | Trait.READS_SHAPE | Trait.QUANTIZES | Trait.DEQUANTIZES)
            if any(map(graph.is_float, node.writes))
        ]
        if not computing:
            return graph.producers.get(self.region.converted.target)
        # A node that reads an unpaired tensor is not the first to be wrong.
        known = {*self.region.converted.inputs, *self.region.converted.statics}
        before = cutting.ancestors(graph, computing[0].writes, known.__contains__)
        return next(node for node in before if node in computing)

    def origin_of(self, explanation: ChangeCause) -> Origin | None:
        """The origin of the original's node in the place of the one that is named."""
        twins = self.region.matching.twins if self.region.matching else {}
        known = explanation.missing or (twins.get(explanation.node) if explanation.node else None)
        computing = (node for node in self.original_nodes if not node.has(Trait.MOVES))
        counterpart = known or next(computing, None) or next(iter(self.original_nodes), None)
        return counterpart.origin if counterpart else None

    def _agrees(self, region: Region, replaced: Mapping[str, Array] | None = None) -> bool:
        runner = RegionRunner(self.pair, region, replaced)
        return runner.resolves(self.difference, has_its_original=region.original is self.region.original)

    def _weights(self) -> Iterator[tuple[Node, str]]:
        """Each static tensor with the node that it is a weight of."""
        statics = set(self.region.converted.statics)
        dequantized = {node.outputs[0]: node.inputs[0] for node in self.nodes if node.has(Trait.DEQUANTIZES)}
        for node in [node for node in self.nodes if not node.has(Trait.DEQUANTIZES)][:_MOST_TRIED]:
            for name in dict.fromkeys(dequantized.get(name, name) for name in node.inputs):
                if name in statics:
                    yield node, name

    def _transposed(self) -> ChangeCause | None:
        side = self.pair.converted
        for node, name in self._weights():
            if any(self._agrees(self.region, {name: other}) for other in transposes(side.static_value(name))):
                twin = self.region.matching.twins.get(node) if self.region.matching else None
                parts = [
                    f"the weight {side.stored_name(name)} is transposed",
                    *(_changed_attributes(node, twin) if twin else ()),
                ]
                return ChangeCause(node, "; ".join(parts))
        return None

    def _missing(self) -> ChangeCause | None:
        for node, name, piece in _bypassed(self.region.original, self.original_nodes, self.nodes):
            if self._agrees(replace(self.region, original=piece, matching=None)):
                missing = f"the reference's node {node.name} ({node.op})"
                as_if = f"it gives what it would if {missing} were missing"
                message = f"{missing} is missing" if self.pair.is_one_format else as_if
                return ChangeCause(self._in_the_place_of(node, name), message, node)
        return None

    def _in_the_place_of(self, missing: Node, its_input: str) -> Node | None:
        """The node that has the missing one's name, or else the one that should read from it."""
        readers = {node.name for name in missing.writes for node in self.pair.original.graph.consumers.get(name, ())}
        nodes = self.region.converted.nodes
        likeliest_first = (
            *(node for node in nodes if node.name == missing.name),
            *(node for node in nodes if node.name in readers),
            *(node for node in nodes if its_input in map(self.region.pairs.get, node.inputs)),
            *(node for node in nodes if its_input in node.outputs),
        )
        return next(iter(likeliest_first), self._suspect)

    def _extra(self) -> ChangeCause | None:
        for node, _, piece in _bypassed(self.region.converted, self.nodes, self.original_nodes):
            if self._agrees(replace(self.region, converted=piece, matching=None)):
                extra = "this node is extra: the reference has none, and agrees without it"
                return ChangeCause(node, extra if self.pair.is_one_format else "without this node it would agree")
        return None

    def _counterparts(self, name: str) -> Iterator[ConstantPair]:
        """The static tensor beside each of the original's that is as large, in each way that it may be laid out."""
        value = self.pair.converted.static_value(name)
        for original in self.region.original.statics:
            if self.pair.original.static_size(original) == value.size:
                one = self.pair.constant_pair(name, original)
                yield replace(one, original=one.original.reshape(value.shape))
                if one.original.ndim == 2 and one.original.T.shape == value.shape:
                    yield replace(one, original=one.original.T)

    def _changed_weight(self) -> ChangeCause | None:
        for node, name in self._weights():
            counterparts = [one for one in self._counterparts(name) if is_float(one.value) and one.is_comparable]
            if not any(one.is_kept for one in counterparts):
                for one in counterparts:
                    if self._agrees(self.region, {name: one.original}):
                        return ChangeCause(node, one.describe())
        return None

    def _wrongly_folded(self) -> ChangeCause | None:
        """A constant in the place of a tensor that the original computes, as from a shape."""
        side, trace = self.pair.converted, self.pair.original.trace
        computed = [(node, name) for node in self.original_nodes[:_MOST_TRIED] for name in node.writes]
        values = trace.values(name for _, name in computed)
        for reader, name in self._weights():
            constant = side.static_value(name)
            for node, original in computed:
                value = values.get(original)
                is_alike = is_array(value) and value.shape == constant.shape and is_float(value) == is_float(constant)
                if is_array(value) and is_alike and self._agrees(self.region, {name: value}):
                    pair = ConstantPair(name, constant, value, "float64", self.pair.limits.smallest_clamp)
                    sources = listed(sorted(side.made_from(name) & side.graph.constants.keys()) or [name], 3)
                    folded = f"the reference computes it in {node.name} ({node.op}), and here it comes from {sources}"
                    return ChangeCause(reader, f"{pair.describe()}; {folded}")
        return None

    def _several_missing(self) -> ChangeCause | None:
        ops, original_ops = (Counter(node.op for node in nodes) for nodes in (self.nodes, self.original_nodes))
        keeps_its_weights = all(any(one.is_kept for one in self._counterparts(name)) for _, name in self._weights())
        if not (ops < original_ops and keeps_its_weights):
            return None
        names = {node.name for node in self.nodes}
        lacking = [node for node in self.original_nodes if node.name not in names and node.op in original_ops - ops]
        named = listed((f"{node.name} ({node.op})" for node in lacking), 3)
        return ChangeCause(self._suspect, f"some of the reference's nodes are missing: {named}") if lacking else None

    def _untested_explanation(self) -> ChangeCause:
        nodes, original_nodes = self.nodes, self.original_nodes
        if any(node.has(Trait.QUANTIZES | Trait.DEQUANTIZES) for node in nodes):
            return ChangeCause(self._suspect, "its quantized form is off by more than its steps explain")
        if holder := next((node for node in nodes if node.bodies), None):
            return ChangeCause(holder, f"it does not give what the reference's {holder.op} gives")
        if len(nodes) == len(original_nodes) == 1:
            node, twin = nodes[0], original_nodes[0]
            if not self.pair.is_one_format:
                given = ", ".join(f"{key}={_shown(value)}" for key, value in twin.attributes.items())
                return ChangeCause(node, f"it does not give what the reference's {twin.op}({given}) gives")
            if node.op != twin.op:
                return ChangeCause(node, f"it is {node.op}, and the reference has {twin.op}")
            if changes := _changed_attributes(node, twin):
                return ChangeCause(node, "; ".join(changes))
            return ChangeCause(node, f"it reads {list(node.inputs)}, and the reference reads {list(twin.inputs)}")
        ops, original_ops = (" > ".join(node.op for node in some[:8]) or "no node" for some in (nodes, original_nodes))
        return ChangeCause(self._suspect, f"{ops} does not give what the reference's {original_ops} gives")

    def changes(self) -> list[ChangeCause]:
        matching = self.region.matching
        if self.difference.cause:
            return [ChangeCause(self._suspect, self.difference.cause)]
        if transposed := self._transposed():
            return [transposed]
        if matching and matching.changed_nodes:
            return changes_among_twins(
                matching, cutting.in_graph_order(self.pair.converted.graph, matching.changed_nodes)
            )
        tested = self._missing() or self._extra() or self._changed_weight()
        tested = tested or self._wrongly_folded() or self._several_missing()
        return [tested or self._untested_explanation()]
