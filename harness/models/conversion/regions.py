"""A converted graph and its original, cut into the regions that lie between paired tensors."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...core.tensor import Array
from ...core.tolerance import ModelLimits
from ...graphs import cutting, pairing
from ...graphs.graph import Node, Shape, Trait
from ...graphs.pairing import Sampled, is_transparent, source_of
from ...graphs.values import is_array
from ...oracle.interpreter import constant_of
from ...oracle.trace import Trace
from .constants import ConstantPair
from .readings import ConversionNoise

_COARSEST_FIRST = ("bfloat16", "float16", "float32", "float64")
_FEW_NUMBERS = 8


class Side:
    """One of the two graphs, with a run of it."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.graph = graph = trace.graph
        self.varying = {port.name for port in graph.inputs}
        """The tensors that depend on the inputs."""
        self.varying.update(name for node in cutting.descendants(graph.nodes, self.varying) for name in node.writes)
        self.static = set(graph.constants)
        """The constants, and what an optimizer may fold into constants without loss."""
        for node in graph.nodes:
            is_lossless = not node.has(Trait.QUANTIZES | Trait.DEQUANTIZES) and node not in trace.random_nodes
            if is_lossless and self.static.issuperset(node.reads) and trace.summaries.keys() >= set(node.writes):
                self.static.update(node.writes)

    def sampled(self, nodes: Sequence[Node]) -> Sampled:
        summaries = self.trace.summaries
        return Sampled(
            self.graph,
            [node for node in nodes if not self.varying.isdisjoint(node.writes)],
            shapes={name: summary.shape for name, summary in summaries.items()},
            samples={name: summary.sample for name, summary in summaries.items()},
        )

    def static_value(self, name: str) -> Array:
        value = constant_of(self.graph, name) if name in self.graph.constants else self.trace.values([name])[name]
        assert is_array(value)
        return value

    def static_shape(self, name: str) -> Shape:
        """The shape of a static tensor, found without its value, which for a transposed weight takes time."""
        return self.graph.constants[name].shape if name in self.graph.constants else self.trace.summaries[name].shape

    def static_size(self, name: str) -> int:
        return math.prod(self.static_shape(name))

    def made_from(self, name: str) -> set[str]:
        """All that is read on the way to a tensor."""
        return {read for node in cutting.ancestors(self.graph, [name]) for read in node.reads}

    def precision(self, name: str) -> str:
        """The narrowest float type that a static tensor has passed through."""
        types = {self.graph.dtypes.get(one) for one in (name, *self.made_from(name))}
        return next((dtype for dtype in _COARSEST_FIRST if dtype in types), "float64")

    def stored_name(self, name: str) -> str:
        """The name of the weight that a static tensor is made from, if there is just one."""
        weights = [read for read in self.made_from(name) if read in self.graph.constants and self.graph.is_float(read)]
        return weights[0] if len(weights) == 1 else name

    def piece(self, target: str, borders: Collection[str]) -> Piece:
        def is_known(name: str) -> bool:
            return name in borders or name in self.static

        nodes = [] if target in self.static else cutting.ancestors(self.graph, [target], is_known)
        written = {name for node in nodes for name in node.writes}
        read = dict.fromkeys([*(name for node in nodes for name in node.reads), target])
        taken = [name for name in read if name not in written]
        statics = [name for name in taken if name in self.static]
        return Piece(self, target, nodes, [name for name in taken if name not in self.static], statics)


@dataclass(frozen=True)
class Piece:
    """The nodes of one graph that compute a tensor from the paired tensors before it."""

    side: Side
    target: str
    nodes: Sequence[Node]
    inputs: Sequence[str]
    statics: Sequence[str]

    def has(self, traits: Trait) -> bool:
        """Whether any of its nodes has any of these traits."""
        return any(node.has(traits) for node in self.nodes)


@dataclass
class Matching:
    """The paired nodes and constants of two pieces that have the same ops, wired in the same way."""

    twins: dict[Node, Node] = field(default_factory=dict)
    constants: dict[str, ConstantPair] = field(default_factory=dict)
    """The pair for each static tensor that the converted piece reads."""

    @property
    def changed_nodes(self) -> list[Node]:
        """The nodes whose attributes or constants are not their twins'."""
        changed = {name for name, pair in self.constants.items() if not pair.is_kept}
        return [
            node
            for node, twin in self.twins.items()
            if node.attributes != twin.attributes or node.definition != twin.definition or changed & set(node.inputs)
        ]


@dataclass(frozen=True)
class Region:
    """The two pieces that should compute the same tensor."""

    converted: Piece
    original: Piece
    pairs: Mapping[str, str]
    """The original's tensor for each input of the converted piece."""
    matching: Matching | None
    """None if the pieces have other ops, or are wired differently."""

    @property
    def is_identical(self) -> bool:
        """Whether the pieces are the same, apart from any bodies."""
        return self.matching is not None and not self.matching.changed_nodes

    @property
    def pattern(self) -> str:
        """A text that is equal for two regions that differ only in their weights and their places."""
        described: list[object] = []
        for piece in (self.converted, self.original):
            tensors = [*piece.inputs, *piece.statics, *(name for node in piece.nodes for name in node.writes)]
            places = {name: place for place, name in enumerate(tensors)}
            described += [
                (node.definition, node.attributes, list(map(places.get, node.inputs))) for node in piece.nodes
            ]
            statics = map(piece.side.static_value, piece.statics)
            described += [value.tolist() if value.size <= _FEW_NUMBERS else value.shape for value in statics]
        return repr(described)


@dataclass(frozen=True)
class GraphPair:
    converted: Side
    original: Side
    limits: ModelLimits
    new_noise: Callable[[], ConversionNoise]

    @property
    def is_one_format(self) -> bool:
        return self.converted.graph.semantics.format == self.original.graph.semantics.format

    def constant_pair(self, name: str, original_name: str) -> ConstantPair:
        precisions = self.converted.precision(name), self.original.precision(original_name)
        return ConstantPair(
            self.converted.stored_name(name),
            self.converted.static_value(name),
            self.original.static_value(original_name),
            min(precisions, key=_COARSEST_FIRST.index),
            self.limits.smallest_clamp,
            any(node.has(Trait.BOUNDS) for node in self.converted.graph.consumers.get(name, ())),
        )

    def region(self, target: str, original_target: str, pairs: Mapping[str, str], originals: Collection[str]) -> Region:
        """`pairs` are the tensors at which regions end, and `originals` their counterparts."""
        converted = self.converted.piece(target, pairs)
        original = self.original.piece(original_target, originals)
        borders = {name: pairs[name] for name in converted.inputs}
        return Region(converted, original, borders, self._matching(target, original_target, borders))

    def _are_twins(self, read: str, original_read: str) -> bool:
        """Whether two tensors are the same output of the same op."""
        node, twin = self.converted.graph.producers.get(read), self.original.graph.producers.get(original_read)
        if node is None or twin is None:
            return False
        forms = [
            (one.op, len(one.inputs), len(one.outputs), one.outputs.index(name))
            for one, name in ((node, read), (twin, original_read))
        ]
        return forms[0] == forms[1]

    def _matching(self, target: str, original_target: str, borders: Mapping[str, str]) -> Matching | None:
        """Walks back through both pieces in step, and gives up at the first place where they part."""
        graph, original_graph = self.converted.graph, self.original.graph
        matching = Matching()
        pending = [(target, original_target)]
        while pending:
            read, original_read = pending.pop()
            producer = None if read in borders else graph.producers.get(read)
            original_source = source_of(original_graph, original_read)
            if read in self.converted.static and original_read in self.original.static:
                pair = self.constant_pair(read, original_read)
                # One constant may stand for several of the original's. Then a changed one is the one to keep.
                if read not in matching.constants or not pair.is_kept:
                    matching.constants[read] = pair
            elif producer and is_transparent(graph, producer):
                pending.append((producer.inputs[0], original_read))
            elif read in borders or not read or not original_read:
                if borders.get(read, read) != original_source:
                    return None
            elif producer and self._are_twins(read, original_source):
                twin = original_graph.producers[original_source]
                if producer not in matching.twins:
                    matching.twins[producer] = twin
                    pending += zip(producer.inputs, twin.inputs)
                elif matching.twins[producer] is not twin:
                    return None
            else:
                return None
        return matching


class Borders:
    def __init__(
        self,
        pair: GraphPair,
        nodes: Sequence[Node],
        original_nodes: Sequence[Node],
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
    ) -> None:
        """Pairs what these nodes compute. `inputs` and `outputs` are the pairs that are certain."""
        self.pair = pair
        graph = pair.converted.graph
        computed = pairing.pairs(pair.converted.sampled(nodes), pair.original.sampled(original_nodes))
        self.outputs: dict[str, str] = {}
        """The tensors that the outputs are made of, each with its counterpart. These pairs are never given up."""
        self._loose_outputs: list[tuple[str, str]] = []
        for name, counterpart in outputs.items():
            source, original_source = source_of(graph, name), source_of(pair.original.graph, counterpart)
            is_computed = source in graph.producers and source in pair.converted.varying and source not in inputs
            if is_computed and source not in self.outputs and original_source in pair.original.varying:
                computed[source] = self.outputs[source] = original_source
            elif self.outputs.get(source) != original_source:  # an input, a constant, or one tensor for two outputs
                self._loose_outputs.append((name, counterpart))
        self.pairs = {**computed, **inputs}
        self._originals = Counter(self.pairs.values())
        live = set(cutting.ancestors(graph, outputs))
        self._targets = [name for node in nodes if node in live for name in node.writes if name in computed]

    def region(self, target: str) -> Region:
        return self.pair.region(target, self.pairs[target], self.pairs, self._originals)

    def regions(self) -> Iterator[Region]:
        """Every region in the graph's order, as the borders stand when its turn comes."""
        for target in self._targets:
            if target in self.pairs:
                yield self.region(target)
        for name, counterpart in self._loose_outputs:
            yield self.pair.region(name, counterpart, self.pairs, self._originals)

    def unpair(self, names: Collection[str]) -> dict[str, str]:
        removed = {name: self.pairs.pop(name) for name in names}
        self._originals -= Counter(removed.values())
        return removed

    @contextmanager
    def without(self, names: Collection[str]) -> Iterator[None]:
        removed = self.unpair(names)
        try:
            yield
        finally:
            self.pairs |= removed
            self._originals += Counter(removed.values())

    def following(self, names: Collection[str]) -> list[str]:
        """The first paired tensors after these."""
        consumers = self.pair.converted.graph.consumers
        reached = list(names)
        found: dict[str, None] = {}
        for name in reached:
            readers = [node for node in consumers.get(name, ()) if not node.has(Trait.READS_SHAPE)]
            for written in (written for node in readers for written in node.writes if written not in reached):
                if written in self.pairs:
                    found[written] = None
                else:
                    reached.append(written)
        return list(found)
