"""What a converted graph computes that its original does not, beyond the conversion's own rounding.

Both graphs are cut at their paired tensors. A region whose ops, attributes and weights are the original's agrees on any
input. Any other is run on the original's values, so that a change shows at its own place alone, and then on probes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from ...core.model_details import ComparisonCoverage
from ...core.tolerance import ModelLimits
from ...graphs import cutting, pairing
from ...graphs.graph import Node, NoReference, Trait
from ...graphs.pairing import source_of
from ...oracle.noise import ToleranceOf
from ...oracle.trace import Trace
from .change_causes import Causes, Change, changes_among_twins
from .constants import ConstantPair
from .differences import Contrast, Difference
from .probing import Probe, Prober
from .quantization import Replacement
from .regions import GraphPair, Region, Side

OWN_VALUES = "the model's own values"
_MOST_LEVELS = 8
_MOST_DROPPED = 48


class _Depth(IntEnum):
    """How well a region was compared."""

    SKIPPED = 0
    ON_INPUTS = 1
    PROBED = 2
    IDENTICAL = 3


@dataclass(frozen=True)
class Located:
    """A change, with the values on which it shows."""

    change: Change
    region: Region
    difference: Difference | None
    """None for a change that nothing that was run has reached, such as one in a table's row."""
    inside: str = ""
    """The body that holds it."""


class GraphComparison:
    def __init__(
        self,
        converted: Trace,
        original: Trace,
        limits: ModelLimits,
        tolerance_of: ToleranceOf,
        fixed: Collection[str],
        probes: bool,
    ) -> None:
        """`original` was run without casts. `fixed` are those of its inputs that no probe may change."""
        self.pair = GraphPair(Side(converted), Side(original), limits.smallest_clamp)
        self.limits = limits
        self.tolerance_of = tolerance_of
        self.fixed = fixed
        self.prober = Prober(self.pair, fixed) if probes else None
        self.found: list[Located] = []
        self.errors: dict[Node, float] = {}
        """By node, the relative error that the conversion makes there."""
        self.clamped: dict[str, ConstantPair] = {}
        self.skipped: dict[Node, str] = {}
        self._pairs: dict[str, str] = {}
        self._originals = Counter[str]()
        self._outputs: dict[str, str] = {}
        self._depths: dict[Node, _Depth] = {}
        self._in_bodies: dict[tuple[Node, str, int], list[Located]] = {}

    def run(self) -> None:
        graph, reference = self.pair.converted.graph, self.pair.original.graph
        inputs = pairing.ports_in_order(*([port.name for port in one.inputs] for one in (graph, reference)))
        self._compare(graph.nodes, reference.nodes, inputs, pairing.ports_in_order(graph.outputs, reference.outputs))

    @property
    def coverage(self) -> ComparisonCoverage:
        counts = Counter(self._depths.values())
        return ComparisonCoverage(
            counts[_Depth.IDENTICAL], counts[_Depth.PROBED], counts[_Depth.ON_INPUTS], counts[_Depth.SKIPPED]
        )

    def local_values(self) -> Iterator[Replacement]:
        """By the original's tensor, what the converted graph gives for it from the original's values before it."""
        for target, original in self._pairs.items():
            region = self._region(target, original)
            if region.converted.nodes and not (region.likeness and not region.likeness.changed_nodes):
                try:
                    yield original, self._contrast(region).converted(self._own_values(region).values)
                except NoReference:
                    continue

    def _compare(
        self,
        nodes: Sequence[Node],
        original_nodes: Sequence[Node],
        known: Mapping[str, str],
        outputs: Mapping[str, str],
    ) -> None:
        """Compares what these nodes compute from the `known` pairs."""
        converted, original = self.pair.converted, self.pair.original
        graph = converted.graph
        found = pairing.pairs(converted.sampled(nodes), original.sampled(original_nodes))
        for name, counterpart in outputs.items():
            source, original_source = source_of(graph, name), source_of(original.graph, counterpart)
            is_computed_here = source in graph.producers and source in converted.varying and source not in known
            if is_computed_here and source not in self._outputs and original_source in original.varying:
                found[source] = self._outputs[source] = original_source
            elif self._outputs.get(source) != original_source:
                self._outputs[name] = counterpart
        self._pairs = {**found, **known}
        self._originals = Counter(self._pairs.values())
        live = set(cutting.ancestors(graph, outputs))
        for target in [name for node in nodes if node in live for name in node.writes if name in found]:
            if target in self._pairs:
                self._judge(self._region(target, self._pairs[target]))
        for name in [name for name in self._outputs if name not in found]:
            self._judge(self._region(name, self._outputs[name]))

    def _region(self, target: str, original: str) -> Region:
        return self.pair.region(target, original, self._pairs, self._originals)

    def _contrast(self, region: Region) -> Contrast:
        return Contrast(self.pair, region, self.limits, self.tolerance_of)

    def _own_values(self, region: Region) -> Probe:
        return Probe(OWN_VALUES, self.pair.original.trace.values({*region.pairs.values(), *region.original.inputs}))

    def _difference(self, contrast: Contrast) -> tuple[Difference | None, _Depth]:
        """The first difference on the model's own values or on a probe. Raises `NoReference` if there is no telling."""
        region, depth, failure = contrast.region, _Depth.SKIPPED, None
        try:
            if difference := contrast.on(self._own_values(region)):
                return difference, _Depth.ON_INPUTS
            depth = _Depth.ON_INPUTS
        except NoReference as error:
            failure = NoReference(str(error))
        # A quantizer saturates on a probe, as it is meant to.
        is_quantized = any(node.has(Trait.QUANTIZES) for node in region.converted.nodes)
        for probe in self.prober.probes(region) if self.prober and not is_quantized else ():
            try:
                if difference := contrast.on(probe):
                    return difference, _Depth.PROBED
                depth = _Depth.PROBED
            except NoReference:
                continue
        if failure and depth is _Depth.SKIPPED:
            raise failure
        return None, depth

    def _cover(self, region: Region, depth: _Depth) -> None:
        for node in region.converted.nodes:
            self._depths[node] = min(depth, self._depths.get(node, depth))

    def _judge(self, region: Region) -> None:
        contrast = self._contrast(region)
        self.clamped |= {name: one for name, one in contrast.restorable.items() if one.is_clamped}
        in_bodies = self._changes_in_bodies(region)
        if region.likeness and not region.likeness.changed_nodes and not in_bodies:
            self._cover(region, _Depth.IDENTICAL)
            return
        try:
            difference, depth = self._difference(contrast)
        except NoReference as error:
            self._without_a_run(region, in_bodies, str(error))
            return
        self._cover(region, depth)
        if difference is None:
            self.found += in_bodies or self._out_of_reach(region)
        elif not self._is_left_to_later_regions(region, difference):
            changes = [] if in_bodies else Causes(contrast, difference).changes()
            self.found += in_bodies or [Located(change, region, difference) for change in changes]
            if difference.probe.name == OWN_VALUES:
                self.errors |= {change.node: difference.error for change in changes if change.node}

    def _without_a_run(self, region: Region, in_bodies: list[Located], reason: str) -> None:
        self.found += in_bodies
        self._cover(region, _Depth.SKIPPED)
        self.skipped |= dict.fromkeys(region.converted.nodes[-1:], f"it was not compared with the reference: {reason}")

    def _out_of_reach(self, region: Region) -> list[Located]:
        """The changed tables and thresholds of a region, since no probe tries every row or finds every threshold."""
        likeness, graph = region.likeness, self.pair.converted.graph
        if likeness is None:
            return []

        def is_out_of_reach(node: Node) -> bool:
            if node.has(Trait.COMPARES):
                return len(likeness.changed_nodes) == 1 and graph.is_float(node.inputs[0])
            tables = [likeness.constants[name] for name in node.inputs if name in likeness.constants]
            is_looked_up = any(node.inputs[place] in self.pair.converted.varying for place in node.indices)
            return is_looked_up and any(table.is_mostly_honest and not table.is_honest for table in tables)

        nodes = [node for node in likeness.changed_nodes if is_out_of_reach(node)]
        return [Located(change, region, None) for change in changes_among_twins(likeness, nodes)]

    def _drop(self, names: Collection[str]) -> dict[str, str]:
        dropped = {name: self._pairs.pop(name) for name in names}
        self._originals -= Counter(dropped.values())
        return dropped

    def _next_pairs(self, names: Collection[str]) -> list[str]:
        """The first paired tensors after these."""
        graph = self.pair.converted.graph
        reached = list(names)
        found: dict[str, None] = {}
        for name in reached:
            for node in graph.consumers.get(name, ()):
                for written in () if node.has(Trait.READS_SHAPE) else node.writes:
                    if written in self._pairs or written in self._outputs:
                        found[written] = None
                    elif written not in reached:
                        reached.append(written)
        return [name for name in found if name not in names]

    def _differs(self, name: str) -> bool:
        region = self._region(name, self._pairs.get(name) or self._outputs[name])
        if region.likeness and not region.likeness.changed_nodes:
            return any(node.bodies for node in region.likeness.twins) and bool(self._changes_in_bodies(region))
        try:
            return self._difference(self._contrast(region))[0] is not None
        except NoReference:
            return True

    def _is_left_to_later_regions(self, region: Region, difference: Difference) -> bool:
        """Unpairs a tensor whose difference later nodes make up for. It may have kept its name through a folding."""
        target = region.converted.target
        if target in self._outputs:
            return False
        following = self._next_pairs([target])
        graph, reference = self.pair.converted.graph, self.pair.original.graph
        node, twin = graph.producers[target], reference.producers.get(region.original.target)
        is_a_guess = twin is None or twin.op != node.op or twin.name != node.name
        is_worth_following = is_a_guess or difference.used > self.limits.compensation
        if not (following and (region.likeness is None or is_worth_following)):
            return False
        if region.likeness is None and all(map(self._differs, following)):
            self._drop([target])  # the regions that it is now part of are judged in their turn
            return True
        dropped = self._drop([target])
        for _ in range(_MOST_LEVELS if is_worth_following else 0):
            differing = [name for name in self._next_pairs(dropped) if self._differs(name)]
            if not differing:
                return True
            if not self._outputs.keys().isdisjoint(differing) or len(dropped) + len(differing) > _MOST_DROPPED:
                break
            dropped |= self._drop(differing)
        self._pairs |= dropped
        self._originals += Counter(dropped.values())
        return False

    def _changes_in_bodies(self, region: Region) -> list[Located]:
        if region.likeness:
            twins = {node: twin for node, twin in region.likeness.twins.items() if node.bodies}
        else:  # a branch can be compared whatever has become of its condition
            node = self.pair.converted.graph.producers.get(region.converted.target)
            twin = self.pair.original.graph.producers.get(region.original.target)
            are_branches = node and twin and node.has(Trait.BRANCHES) and twin.has(Trait.BRANCHES)
            twins = {node: twin} if node and twin and are_branches else {}
        found = []
        for node, twin in twins.items():
            for key, original_key in self._body_pairs(node, twin, region):
                body, original_body = node.bodies[key], twin.bodies[original_key]
                if region.likeness:
                    place, outputs = -1, dict(zip(body.outputs, original_body.outputs))
                else:
                    place = node.outputs.index(region.converted.target)
                    outputs = {body.outputs[place]: original_body.outputs[twin.outputs.index(region.original.target)]}
                if (node, key, place) not in self._in_bodies:
                    self._in_bodies[node, key, place] = self._compare_bodies(node, twin, key, original_key, outputs)
                found += self._in_bodies[node, key, place]
        return found

    def _body_pairs(self, node: Node, twin: Node, region: Region) -> list[tuple[str, str]]:
        """The bodies that can run, each with its counterpart. A negated condition swaps the branches."""
        keys, original_keys = list(node.bodies), list(twin.bodies)
        if not node.has(Trait.BRANCHES):
            return list(zip(keys, original_keys))
        converted, original = self.pair.converted, self.pair.original
        conditions = [side.trace.summaries.get(one.inputs[0]) for side, one in ((converted, node), (original, twin))]
        truths = [bool(summary.sample.all()) for summary in conditions if summary]
        if region.likeness is None and len(set(truths)) > 1:
            original_keys.reverse()
        pairs = list(zip(keys, original_keys))
        if node.inputs[0] in converted.static:
            return pairs[:1] if truths[0] else pairs[1:]
        return pairs

    def _compare_bodies(
        self, node: Node, twin: Node, key: str, original_key: str, outputs: Mapping[str, str]
    ) -> list[Located]:
        converted, original = self.pair.converted, self.pair.original
        body, original_body = node.bodies[key], twin.bodies[original_key]
        operands = original.trace.values(twin.reads)
        known_operands = [operands.get(name) for name in twin.inputs]
        arguments = (
            original.graph.semantics.first_arguments(twin, known_operands) if len(operands) == len(twin.reads) else []
        )
        inner = GraphComparison(
            converted.trace.entering(body, arguments),
            original.trace.entering(original_body, arguments),
            self.limits,
            self.tolerance_of,
            self.fixed,
            probes=self.prober is not None,
        )
        ports = {port.name: other.name for port, other in zip(body.inputs, original_body.inputs)}
        visible = inner.pair.converted.varying, inner.pair.original.varying
        outer = {name: other for name, other in self._pairs.items() if name in visible[0] and other in visible[1]}
        inner._compare(body.nodes, original_body.nodes, outer | ports, outputs)
        self._depths |= {one: depth for one, depth in inner._depths.items() if one not in converted.graph.places}
        self.skipped |= inner.skipped
        return [replace(one, inside=one.inside or f"the {key} of {node.name} ({node.op})") for one in inner.found]
