"""The paired tensors at which a converted graph and its original are cut into regions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...graphs import cutting, pairing
from ...graphs.graph import Node, Trait
from ...graphs.pairing import source_of
from .regions import GraphPair, Region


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
