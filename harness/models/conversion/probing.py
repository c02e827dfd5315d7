"""Other values for the inputs of a region, to reach what the model's own inputs do not.

A probe starts at tensors that can hold any value, such as the results of products, and runs through the original's
nodes from there. So a region after a sigmoid never gets a value that a sigmoid cannot give.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ... import inputs
from ...core import dtypes
from ...core.tensor import Array
from ...graphs import cutting
from ...graphs.graph import Node, Trait
from ...graphs.values import is_array, is_finite, is_float
from ...inputs import Draw, InputClass
from ...oracle.interpreter import Interpreter, Values
from .readings import WithoutCasts
from .regions import Region, Side

_MOST_ANCESTORS = 32
_MOST_RELATIVES = 96
_LARGEST = 1e30
"""No probe comes near the numbers that stand in for infinity in a mask."""
_LARGE = 1 << 22
_SMALLEST_EPSILON, _LARGEST_EPSILON = 1e-8, 1e-2
"""A smaller number only guards against a zero, and formats have their own for that."""


def _with_an_empty_row(draw: Draw) -> Array:
    values = np.asarray(draw.normal())
    values[(-1,) * (values.ndim - 1)] = -np.inf
    return values


NAN = InputClass("nan", lambda draw: np.where(draw.rng.random(draw.shape) < 1 / 3, np.nan, draw.normal()))
"""It has so many that an op which reads only some places, as a resize does, cannot miss them all."""
_MILD = (inputs.normal, inputs.ties, inputs.positive, NAN)
_EMPTY_ROW = InputClass("empty-row", _with_an_empty_row)
_OF_INFINITIES = (inputs.inf.name, inputs.minus_inf.name, _EMPTY_ROW.name)
_HARSH = (
    inputs.wide,
    inputs.tiny,
    inputs.large,
    inputs.offset,
    inputs.negative,
    inputs.huge,
    inputs.inf,
    inputs.minus_inf,
    _EMPTY_ROW,
)
_CLASSES_FOR_LARGE_TENSORS = 6
MOST_TENSORS_WITH_A_NAN = 4
_SHARES_OF_A_ROW = (1 / 2, 1 / 6, 5 / 6)
"""One product often gives the queries, the keys and the values side by side."""


@dataclass(frozen=True)
class Probe:
    name: str | None
    """The input class, or None for the values of the model's own run."""
    values: Values
    """The values, by the names of the original's tensors."""
    is_mild: bool = True
    """Whether the values are so moderate that an infinite result is no overflow."""
    carries_nan: bool = False
    """Whether NaN were put in. Any other NaN only says that the values have left an op's domain."""

    @property
    def has_specials(self) -> bool:
        return not all(map(is_finite, self.values.values()))

    @property
    def has_nan(self) -> bool:
        return any(is_float(x) and np.isnan(x).any() for x in self.values.values())

    def binding_specials(self, got: Array, exact: Array, may_be_nan: Array) -> Array:
        """The places at which a NaN or an infinity on either side must be on both.

        `may_be_nan` says where a probe's infinity may rightly become NaN.
        """
        if self.carries_nan:
            return np.ones(exact.shape, bool)
        if self.name not in _OF_INFINITIES:  # in float64 only an exponential overflows, as in log(1 + exp(x))
            return np.asarray(~np.isnan(exact) if self.is_mild else np.abs(exact) < _LARGEST)
        return np.asarray(~np.isnan(exact) & ~(np.isnan(got) & may_be_nan))


def with_one_nan(values: Array, share_of_a_row: float = 1 / 2) -> Array:
    """The NaN is in the middle of the last sample, and this far along the last axis."""
    place = [length // 2 if axis else -1 for axis, length in enumerate(values.shape)]
    if values.ndim:
        place[-1] = int(share_of_a_row * values.shape[-1])
    spoiled = values.copy()
    spoiled[tuple(place)] = np.nan
    return spoiled


def _near_its_constants(region: Region) -> list[InputClass]:
    """Values at and around the single numbers that either piece holds, and values so small that an epsilon shows."""
    numbers: list[object] = []
    for piece in (region.converted, region.original):
        arrays = map(piece.side.static_value, piece.statics)
        numbers += [float(array.item()) for array in arrays if array.size == 1 and array.dtype.kind in "iufV"]
        numbers += [value for node in piece.nodes for value in node.attributes.values()]
    finite = [number for number in numbers if isinstance(number, float) and np.isfinite(number)]
    around = [number * factor for number in finite for factor in (1, -1, 0.5, 0.99, 1.01, 2)]
    classes = [InputClass("its own constants", lambda draw: draw.rng.choice(around, draw.shape))] if around else []
    if epsilons := [number for number in finite if _SMALLEST_EPSILON <= number <= _LARGEST_EPSILON]:
        classes.append(InputClass("as small as its epsilon", inputs.gaussian(min(epsilons))))
    return classes


class Prober:
    def __init__(self, original: Side, not_probed: Collection[str]) -> None:
        """`not_probed` are the original's inputs that keep their values, such as masks."""
        self.side = original
        self.graph = graph = original.graph
        self.not_probed = {*not_probed, *cutting.sizing_tensors(graph, through_floats=False)}
        self.indices = cutting.index_limits(graph)

    def _producer(self, name: str) -> Node | None:
        is_free = name in self.side.varying and name not in self.not_probed
        return self.graph.producers.get(name) if is_free else None

    def _bounding_nodes(self, needed: Sequence[str]) -> set[Node]:
        """The nodes just before these tensors that may limit their range."""
        nodes: set[Node] = set()
        pending = list(needed)
        for name in pending:
            node = self._producer(name)
            if node is None or node in nodes or len(nodes) == _MOST_ANCESTORS:
                continue
            if not (node.has(Trait.MULTIPLIES | Trait.READS_SHAPE) or node.indices or node.bodies):
                nodes.add(node)
                pending += node.reads
        return nodes

    def _starts(self, nodes: Collection[Node], needed: Sequence[str]) -> list[str]:
        written = {name for node in nodes for name in node.writes}
        read = dict.fromkeys(
            [*needed, *(name for node in cutting.in_graph_order(self.graph, nodes) for name in node.reads)]
        )
        return [name for name in read if name not in written]

    def _recomputed(self, region: Region) -> set[Node]:
        """The original's nodes for what its piece takes as an input, and the converted piece computes anew."""
        borders = set(region.pairs.values())
        others = [name for name in region.original.inputs if name not in borders]
        nodes = set(cutting.descendants(cutting.ancestors(self.graph, others, borders.__contains__), borders))
        # The converted piece may start from the original's own result, as one that adds a bias of zeros does.
        return nodes.union(region.original.nodes) if region.original.target in borders else nodes

    def _shares_a_source(self, node: Node, involved: Collection[str], producers: set[Node]) -> bool:
        sources = [name for name in node.reads if name in self.side.varying and self.graph.is_float(name)]
        return any(name in involved or len(producers.intersection(self.graph.consumers[name])) > 1 for name in sources)

    def _upstream_nodes(self, region: Region, needed: Sequence[str]) -> list[Node]:
        """The nodes through which a probe reaches the needed tensors.

        Two probed tensors must be independent, so it goes back past any source that they share.
        """
        nodes = self._bounding_nodes(needed) | self._recomputed(region)
        while len(nodes) < _MOST_RELATIVES:
            starts = self._starts(nodes, needed)
            producers = {node for name in starts if (node := self._producer(name)) and not node.has(Trait.READS_SHAPE)}
            involved = {*starts, *(name for node in nodes for name in node.writes)}
            related = {node for node in producers if self._shares_a_source(node, involved, producers)}
            if not related:
                break
            nodes |= related
        return cutting.in_graph_order(self.graph, nodes)

    def _drawn(self, name: str, like: Array, input_class: InputClass, rng: np.random.Generator) -> Array:
        dtype = self.graph.dtypes.get(name, "")
        values = np.asarray(input_class.fill(Draw(rng, like.shape, "float32")), np.float64)
        if dtype in dtypes.ALL_FLOATS:
            return np.where(np.isinf(values), values, values.clip(-_LARGEST, _LARGEST))
        if dtype == "bool":
            return np.asarray(values > 0)
        lowest, highest = dtypes.integer_range(dtype)
        return np.asarray(np.nan_to_num(values).clip(max(lowest, -(2**31)), min(highest, 2**31 - 1)).round(), np.int64)

    def _can_vary(self, name: str) -> bool:
        if name not in self.side.varying or name in self.not_probed:
            return False
        is_plain_input = name not in self.graph.producers and name not in self.indices
        return self.graph.is_float(name) or (is_plain_input and self.graph.dtypes.get(name) in dtypes.NAMES)

    def _integers_behind(self, starts: Collection[str]) -> set[str]:
        """The inputs from which another of the starts is made, which would then no longer fit them."""
        integers = {name for name in starts if not self.graph.is_float(name) and self._can_vary(name)}
        others = [name for name in starts if not self.graph.is_float(name) and name in self.graph.producers]
        earlier = cutting.ancestors(self.graph, others) if integers else ()
        return integers.intersection(name for node in earlier if not node.has(Trait.READS_SHAPE) for name in node.reads)

    def _nan_where_it_is_masked(self, region: Region, needed: Sequence[str]) -> Iterator[Probe]:
        """The model's own values, with NaN in those that a mask drops. Any other NaN would fill a later product."""
        masking = [
            node
            for node in region.original.nodes
            if node.has(Trait.MOVES) and any(self.graph.dtypes.get(name) == "bool" for name in node.reads)
        ]
        for node in masking:
            values = self.side.trace.values([*needed, node.outputs[0]])
            masked = values.get(node.outputs[0])
            for name in node.reads:
                given = values.get(name)
                is_free = name in region.pairs.values() and self._can_vary(name) and self.graph.is_float(name)
                if is_free and is_array(given) and is_array(masked) and given.shape == masked.shape:
                    own = {one: values[one] for one in needed if one in values}
                    yield Probe(NAN.name, {**own, name: np.where(given == masked, given, np.nan)}, carries_nan=True)

    def probes(self, region: Region) -> Iterator[Probe]:
        needed = list(dict.fromkeys([*region.pairs.values(), *region.original.inputs]))
        upstream = self._upstream_nodes(region, needed)
        start = self.side.trace.values(
            name for name in self._starts(upstream, needed) if name not in self.graph.constants
        )
        # A value that decides a shape could ask for any amount of memory.
        sizing = cutting.sizing_tensors(
            replace(self.graph, nodes=[*upstream, *region.original.nodes]), through_floats=True
        )
        fixed = sizing | self._integers_behind(start.keys())
        free = {
            name: value
            for name, value in start.items()
            if is_array(value) and self._can_vary(name) and name not in fixed
        }
        if not free:
            return
        classes = [*_MILD, *_HARSH, *_near_its_constants(region)]
        shares: Sequence[float] = _SHARES_OF_A_ROW
        if sum(value.size for value in free.values()) > _LARGE:
            classes, shares = classes[:_CLASSES_FOR_LARGE_TENSORS], shares[:1]

        def reaching_the_region(changed: Values) -> Values:
            return Interpreter(self.graph, WithoutCasts()).run({**start, **changed}, upstream, needed)

        rng = np.random.default_rng(0)
        for input_class in classes:
            drawn = {name: self._drawn(name, value, input_class, rng) for name, value in free.items()}
            yield Probe(input_class.name, reaching_the_region(drawn), input_class in _MILD, input_class is NAN)
        # Many NaN fill every sum on both sides. Only a single one shows how far it spreads.
        floats = [name for name, value in free.items() if is_float(value) and value.size]
        for name, share in itertools.product(floats[:MOST_TENSORS_WITH_A_NAN], shares):
            yield Probe(NAN.name, reaching_the_region({name: with_one_nan(free[name], share)}), carries_nan=True)
        yield from self._nan_where_it_is_masked(region, needed)
