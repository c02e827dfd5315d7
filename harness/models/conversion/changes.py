"""What a converted graph computes that its original does not, beyond the conversion's own rounding.

Both graphs are cut at their paired tensors. A region whose ops, attributes and weights are the original's agrees on any
input. Any other is run on the original's values, so that a change shows at its own place alone, and then on probes.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from ...core.model_details import ComparisonCoverage, Origin
from ...core.numerics import relative_error
from ...graphs.graph import Node, NoReference, Trait
from ...graphs.values import is_float
from . import bodies, unreached
from .bodies import BodyPair
from .change_causes import ChangeCause, ChangeExplainer
from .constants import ConstantPair
from .differences import Difference, RegionRunner
from .probing import Probe, Prober
from .regions import Borders, Region

_MOST_LEVELS = 8
_MOST_UNPAIRED = 48
_NEAREST = 3
_LARGE_REGION = 150


class _Depth(IntEnum):
    """How well a region was compared."""

    SKIPPED = 0
    ON_INPUTS = 1
    PROBED = 2
    IDENTICAL = 3


@dataclass(frozen=True)
class GraphChange:
    explanation: ChangeCause
    region: Region
    difference: Difference | None
    """None for a change that nothing that was run has reached, such as one in a table's row."""
    inside: str = ""
    """The body that holds it."""
    origin: Origin | None = None
    """The origin of the original's node in its place."""

    @property
    def shows_on_a_probe_only(self) -> bool:
        return self.difference is not None and self.difference.probe.name is not None


@dataclass
class _InBodies:
    """What the bodies of a region's nodes have shown."""

    changes: list[GraphChange] = field(default_factory=list)
    unconfirmed: list[GraphChange] = field(default_factory=list)
    """The changes that need a state which the loop may never have. They count if the whole region differs."""
    are_identical: bool = True


class GraphComparison:
    """`changes` has what differs, and `skipped` what could not be compared."""

    def __init__(
        self, borders: Borders, not_probed: Collection[str] | None, misread: Mapping[Node, NoReference]
    ) -> None:
        """No probe changes the inputs in `not_probed`; None turns probes off.

        `misread` are the nodes that the oracle fails on, though the backend runs them. No region with one is compared.
        """
        self._borders = borders
        self.pair = pair = borders.pair
        self.not_probed = not_probed
        self.misread = misread
        self.changes: list[GraphChange] = []
        self.skipped: dict[str, str] = {}
        """The reason why each node or output was not compared, by its name."""
        self.clamped: dict[str, ConstantPair] = {}
        self.lengths_worth_trying: set[int] = set()
        self._prober = None if not_probed is None else Prober(pair.original, not_probed)
        self.origins: dict[Node, Origin] = {}
        """For each converted node, the origin of the original's tensor which it helps to compute."""
        self._has_fixed_grids = any(node.has_a_fixed_grid for node in pair.converted.graph.nodes)
        self._has_nan_inputs = any(is_float(x) and np.isnan(x).any() for x in pair.original.trace.inputs.values())
        self._probed_patterns: set[str] = set()
        self._unpaired: set[str] = set()
        """The tensors that differed from their counterparts, as did those after them."""
        self._depths: dict[Node, _Depth] = {}
        self._compared_bodies: dict[BodyPair, GraphComparison] = {}
        for region in borders.regions():
            self._judge(region)

    def compare_as_a_whole(self, input_set: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        """Runs each output's whole piece, for outputs that differ though no region does."""
        for name, counterpart in outputs.items():
            region = self.pair.region(name, counterpart, inputs, set(inputs.values()))
            try:
                difference = RegionRunner(self.pair, region).on(self._own_values(region))
            except NoReference:
                continue
            if difference:
                cause = f"with {input_set}, it differs from the reference's, though no one part of the graph does"
                self.changes.append(GraphChange(ChangeCause(None, cause), region, difference))

    @property
    def is_identical(self) -> bool:
        return not self.changes and not self.skipped and set(self._depths.values()) <= {_Depth.IDENTICAL}

    @property
    def coverage(self) -> ComparisonCoverage:
        counts = Counter(self._depths.values())
        return ComparisonCoverage(
            counts[_Depth.IDENTICAL], counts[_Depth.PROBED], counts[_Depth.ON_INPUTS], counts[_Depth.SKIPPED]
        )

    @property
    def distances(self) -> dict[Node, float]:
        """For each node whose result has a counterpart, how far the two are apart, relative to its size."""
        converted, original = self.pair.converted, self.pair.original
        found = {}
        for name, counterpart in self._borders.pairs.items():
            own, other = converted.trace.summaries.get(name), original.trace.summaries.get(counterpart)
            if name in converted.graph.producers and own and other and own.shape == other.shape:
                found[converted.graph.producers[name]] = relative_error(own.sample, other.sample)
        return found

    def _own_values(self, region: Region) -> Probe:
        values = self.pair.original.trace.values({*region.pairs.values(), *region.original.inputs})
        return Probe(None, values, carries_nan=self._has_nan_inputs)

    def _takes_quantized_values(self, region: Region) -> bool:
        """Such a region is meant for the calibrated range alone, and a probe would leave that."""
        piece = region.converted
        return piece.has(Trait.QUANTIZES) or (piece.has(Trait.DEQUANTIZES) and self._has_fixed_grids)

    def _probes(self, region: Region) -> Iterator[Probe]:
        if self._prober is None or self._takes_quantized_values(region):
            return
        pattern = region.pattern
        if pattern not in self._probed_patterns:
            yield from self._prober.probes(region)
        # Between two formats no region is identical, and a model repeats a few patterns in all its layers.
        if not self.pair.is_one_format:
            self._probed_patterns.add(pattern)

    def _difference(self, runner: RegionRunner) -> tuple[Difference | None, _Depth]:
        """The first difference on the model's own values or on a probe. Raises `NoReference` if there is no telling."""
        own, region = self._own_values(runner.region), runner.region
        if failure := next((self.misread[node] for node in region.converted.nodes if node in self.misread), None):
            raise NoReference(str(failure))
        depth, reason = _Depth.SKIPPED, ""
        holds_for_any_values = self.pair.original.graph.holds_for_any_values
        own_branches = [] if holds_for_any_values else runner.branches(own.values)
        for probe in itertools.chain([own], self._probes(region)):
            if not holds_for_any_values and runner.branches(probe.values) != own_branches:
                reason = reason or "the graph takes another branch than the reference was recorded on"
                continue
            try:
                difference = runner.on(probe)
            except NoReference as error:
                reason = reason or str(error)
                continue
            if difference and probe is not own and not holds_for_any_values:
                raise NoReference(f"it differs on {probe.name} values, on which the reference may take another path")
            depth = _Depth.ON_INPUTS if probe is own else _Depth.PROBED
            if difference:
                return difference, depth
        if reason and depth is not _Depth.PROBED:
            raise NoReference(reason if depth is _Depth.SKIPPED else f"no probe can run: {reason}")
        if self._prober is not None and self._takes_quantized_values(region):
            return runner.changed_bias(own), depth
        return None, depth

    def _cover(self, region: Region, depth: _Depth) -> None:
        for node in region.converted.nodes:
            self._depths[node] = min(depth, self._depths.get(node, depth))

    def _is_far_past_a_difference(self, region: Region) -> bool:
        """Whether it only shows an earlier fault again, at one of the few tensors that stay near their counterparts."""
        piece = region.converted
        contains_a_difference = any(name in self._unpaired for node in piece.nodes for name in node.writes)
        is_paired_by_a_guess = piece.target in self._borders.pairs and piece.target not in self._borders.outputs
        return contains_a_difference and is_paired_by_a_guess and len(piece.nodes) > _LARGE_REGION

    def _judge(self, region: Region) -> None:
        if self._is_far_past_a_difference(region):
            self._borders.unpair([region.converted.target])
            return
        runner = RegionRunner(self.pair, region)
        origins = (node.origin for node in reversed(region.original.nodes) if node.origin)
        if origin := next(origins, None):
            self.origins = dict.fromkeys(region.converted.nodes, origin) | self.origins
        self.clamped |= {name: pair for name, pair in runner.restorable.items() if pair.is_clamped}
        in_bodies = self._in_bodies(region)
        if region.is_identical and in_bodies.are_identical:
            self._cover(region, _Depth.IDENTICAL)
            return
        self.lengths_worth_trying |= unreached.lengths_worth_trying(region)
        try:
            difference, depth = self._difference(runner)
        except NoReference as error:
            self.changes += [*in_bodies.changes, *in_bodies.unconfirmed]
            self._cover(region, _Depth.SKIPPED)
            piece = region.converted
            name = piece.nodes[-1].name if piece.nodes else piece.target
            self.skipped[name] = f"not compared with the reference: {error}"
            return
        self._cover(region, depth)
        if difference is None:
            self.changes += in_bodies.changes or [
                GraphChange(one, region, None) for one in unreached.changes(self.pair, region)
            ]
        elif misnamed := self._misnamed(region, difference):
            self._borders.unpair(misnamed)  # the larger regions that they leave are judged in their turn
        elif inner := [*in_bodies.changes, *in_bodies.unconfirmed]:
            self.changes += inner
        else:
            explainer = ChangeExplainer(self.pair, region, difference)
            self.changes += [
                GraphChange(one, region, difference, origin=explainer.origin_of(one)) for one in explainer.changes()
            ]

    def _differs(self, target: str) -> bool:
        region = self._borders.region(target)
        if self._is_far_past_a_difference(region):
            return True
        if region.is_identical and self._in_bodies(region).are_identical:
            return False
        try:
            return self._difference(RegionRunner(self.pair, region))[0] is not None
        except NoReference:  # a later input set that shows nothing here leaves the first set's word standing
            return self._prober is not None

    def _misnamed(self, region: Region, difference: Difference) -> set[str]:
        """The tensors, from the region's own on, that differ only because they no longer mean what their pairs mean.

        That happens when a converter folds a node into its neighbour, and keeps the name of the tensor between them.
        """
        target, borders = region.converted.target, self._borders
        following = borders.following([target])
        if target in borders.outputs or target not in borders.pairs or not following:
            return set()
        if difference.probe.carries_nan:  # they agree on numbers, and a later sum would be NaN on both sides
            return set()
        if region.matching is None and all(map(self._differs, following[:_NEAREST])):
            self._unpaired.add(target)
            return {target}
        node = self.pair.converted.graph.producers.get(target)
        twin = self.pair.original.graph.producers.get(region.original.target)
        is_the_same_node = node and twin and (node.name, node.op) == (twin.name, twin.op)
        # A slight change of one node could hide in the wider allowance of a larger region.
        if is_the_same_node and difference.used <= self.pair.limits.compensation:
            return set()
        return self._made_up_for(target)

    def _made_up_for(self, target: str) -> set[str]:
        """The tensors up to those at which both graphs agree again, or none if they do not soon."""
        borders, differing = self._borders, {target}
        for _ in range(_MOST_LEVELS):
            with borders.without(differing):
                more = [name for name in borders.following(differing) if self._differs(name)]
            if not more:
                return differing
            differing.update(more)
            if not differing.isdisjoint(borders.outputs) or len(differing) > _MOST_UNPAIRED:
                break
        return set()

    def _in_bodies(self, region: Region) -> _InBodies:
        found = _InBodies()
        for pair in bodies.pairs_in(self.pair, region):
            inner = self._body_comparison(pair)
            found.are_identical &= inner.is_identical
            for change in inner.changes:
                change = replace(change, inside=change.inside or f"the {pair.key} of {pair.node.name} ({pair.node.op})")
                is_doubtful = change.shows_on_a_probe_only and bodies.has_a_fixed_course(self.pair.converted, pair.node)
                if is_doubtful:
                    found.unconfirmed.append(change)
                else:
                    found.changes.append(change)
        return found

    def _body_comparison(self, pair: BodyPair) -> GraphComparison:
        if pair not in self._compared_bodies:
            inner = GraphComparison(bodies.entered(self._borders, pair), self.not_probed, misread={})
            self._depths |= {
                node: depth for node, depth in inner._depths.items() if node not in self.pair.converted.graph.places
            }
            self.skipped |= inner.skipped
            self.clamped |= inner.clamped
            self.lengths_worth_trying |= inner.lengths_worth_trying
            self._compared_bodies[pair] = inner
        return self._compared_bodies[pair]
