"""Sets of inputs for a model that has none: from the catalogue's input classes, and inside the domain of its ops."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from ... import inputs
from ...core import dtypes
from ...core.tensor import Array
from ...core.text import listed
from ...graphs import cutting
from ...graphs.graph import Graph, Node, Port, Shape
from ...graphs.pairing import input_pairs
from ...oracle.trace import Trace
from .. import Draw, Fill, InputClass, Operand
from ..roles import is_named_as_a_mask, is_named_as_lengths, is_named_as_positions
from . import input_shapes
from .given_inputs import InputSet

_MOST_SEARCHED = 4
_LARGE_RUN = 1 << 27
"""A model whose tensors have more elements in all gets only the first sets."""
_SETS_OF_A_LARGE_RUN = 2
_SMALL_SIZE = 4
_LONGEST = 8192
_MOST_LENGTHS = 2


class Purpose(Enum):
    """What a model does with an input."""

    VALUES = auto()
    MASK = auto()
    POSITIONS = auto()
    LENGTHS = auto()
    INDICES = auto()
    SIZES = auto()

    @property
    def takes_any_values(self) -> bool:
        return self in (Purpose.VALUES, Purpose.SIZES)


def _whole_range(draw: Draw) -> Array:
    """Integers of every size that the dtype holds, up to those of int32: most runtimes narrow larger ones."""
    if draw.dtype in inputs.full_range.dtypes:
        return np.asarray(inputs.full_range.fill(draw))
    lowest, highest = dtypes.integer_range(draw.dtype)
    values = draw.log_uniform(1, min(highest, 2**31 - 1)).round()
    return np.abs(values) if lowest == 0 else values


def _indices(table_length: int, draw: Draw) -> Array:
    count = min(table_length, dtypes.integer_range(draw.dtype)[1] + 1)
    both_ends = [count - 1, 0] if draw.size > 2 else []
    return draw.plant(np.asarray(draw.rng.integers(0, count, draw.shape)), both_ends)


def _medium(draw: Draw) -> Array:
    return np.asarray(draw.log_uniform(1, 1000).round().clip(*dtypes.integer_range(draw.dtype)))


@dataclass(frozen=True)
class _Recipe:
    floats: InputClass
    integers: InputClass
    share_of_true: float
    has_other_lengths: bool = False
    doubts_masks: bool = False
    """Whether an input that is only named as a mask gets any values, as an image called masked_image should."""


_RECIPES = (
    _Recipe(inputs.normal, inputs.small_integers, share_of_true=0.5),
    _Recipe(inputs.wide, InputClass("whole range", _whole_range), share_of_true=1.0),
    _Recipe(inputs.tiny, InputClass("medium", _medium), share_of_true=0.0, has_other_lengths=True),
    _Recipe(inputs.ties, inputs.small_integers, share_of_true=0.5),
)
_ORDINARY = _RECIPES[0]
_WITHOUT_MASKS = replace(_ORDINARY, doubts_masks=True)
SETS = len(_RECIPES)

_DOMAINS: Mapping[str, Callable[[Array], Array]] = {
    "above 0": lambda x: np.abs(x) + (x == 0),
    "between -1 and 1": lambda x: x / (1.01 + 1.01 * np.abs(x)),
    "between 0 and 1": lambda x: (np.abs(x) + 0.01) / (1.1 + 1.01 * np.abs(x)),
    "above 1": lambda x: 1.01 + np.abs(x),
    "below 0": lambda x: -np.abs(x) - (x == 0),
}
"""Each moves any values into a domain."""


def purposes(graph: Graph) -> dict[str, Purpose]:
    indices, sizing = cutting.index_limits(graph), cutting.sizing_tensors(graph, through_floats=True)

    def purpose(port: Port) -> Purpose:
        name, is_integer = port.name, "int" in port.dtype
        if is_named_as_a_mask(name) and port.dims and port.name not in indices:
            return Purpose.MASK
        if is_integer and is_named_as_positions(name) and port.dims:
            return Purpose.POSITIONS
        if is_integer and is_named_as_lengths(name):
            return Purpose.LENGTHS
        if is_integer and port.name in indices:
            return Purpose.INDICES
        return Purpose.SIZES if port.name in sizing and port.dtype != "bool" else Purpose.VALUES

    return {port.name: purpose(port) for port in graph.inputs}


def _padded_mask(shape: Shape, padding: int) -> Array:
    """Ones, with zeros at the end of the last row. Fused attention may not take padding at the start."""
    mask = np.ones(shape)
    last_row = mask if mask.ndim == 1 else mask[-1:]
    last_row[..., shape[-1] - padding :] = 0
    return mask


def _moved(values: Array, domain: str) -> Array:
    return np.array(dtypes.cast(_DOMAINS[domain](values.astype(np.float64)), values.dtype.name), order="C")


def _spoils_an_output(trace: Trace, node: Node) -> bool:
    """False for the infinities of a mask, and for a NaN in a branch that is not chosen."""
    graph = trace.graph
    largest = max((trace.summaries[name].largest for name in node.writes if name in trace.summaries), default=0.0)
    if largest > dtypes.limits("float32").max:
        return True
    reached = {name for one in (node, *cutting.descendants(graph.nodes, node.writes)) for name in one.writes}
    outputs = [trace.summaries.get(name) for name in graph.outputs if name in reached]
    return any(summary is None or not summary.is_finite for summary in outputs)


@dataclass(frozen=True)
class _Attempt:
    """Inputs, with how far the exact run stays inside every op's domain on them."""

    inputs: Mapping[str, Array]
    domains: Mapping[str, str]
    """By input, the domain that it was moved into."""
    reach: int
    suspects: Sequence[str]
    """The inputs that may be why the run goes no further."""


class InputGenerator:
    """Draws sets of inputs. The original says which are valid, since the conversion may have changed that."""

    def __init__(
        self,
        graph: Graph,
        original: Graph,
        trace_of: Callable[[Mapping[str, Array]], Trace],
        lengths: Mapping[str, int],
        seed: int,
    ) -> None:
        """`trace_of` runs `original` on inputs with the names of `graph`."""
        self.graph = graph
        self.trace_of = trace_of
        self.lengths = lengths
        self.rng = np.random.default_rng(seed)
        self.original_names = input_pairs(graph, original)
        by_original, limits = purposes(original), cutting.index_limits(original)
        self.purposes = {name: by_original[original_name] for name, original_name in self.original_names.items()}
        self.table_lengths = {name: limits.get(original_name) for name, original_name in self.original_names.items()}
        self.shapes: Mapping[str, Shape] = {}
        """The shapes of the first set."""
        self.rejected: list[str] = []
        """The sets that were left out."""

    def _by_its_purpose(self, port: Port, shapes: Mapping[str, Shape], is_ordinary: bool) -> Array:
        """A mask, positions or lengths. On a stress set each is drawn, so that none can stand in for another."""
        shape, purpose = shapes[port.name], self.purposes[port.name]
        if purpose is Purpose.MASK:
            padding = shape[-1] // 4 if is_ordinary else int(self.rng.integers(max(shape[-1], 1)))
            return _padded_mask(shape, padding)
        if purpose is Purpose.POSITIONS:
            table_length = self.table_lengths[port.name] or 2 * shape[-1]
            room = min(table_length - shape[-1], shape[-1])
            start = 0 if is_ordinary or room < 1 else self.rng.integers(1, room + 1)
            return np.broadcast_to(start + np.arange(shape[-1]), shape)
        longest = min((other[1] for other in shapes.values() if len(other) > 1), default=1)
        return np.full(shape, longest) if is_ordinary else np.asarray(self.rng.integers(1, max(longest, 1) + 1, shape))

    def _may_be_no_mask(self, port: Port) -> bool:
        """A mask of tokens is boolean, int32 or int64, and fused attention is defined only for its zeros and ones."""
        return self.purposes[port.name] is Purpose.MASK and port.dtype not in ("bool", "int32", "int64")

    def _fill(self, port: Port, shapes: Mapping[str, Shape], recipe: _Recipe) -> Fill | None:
        """None for floats that take the recipe's class."""
        purpose = Purpose.VALUES if recipe.doubts_masks and self._may_be_no_mask(port) else self.purposes[port.name]
        if purpose in (Purpose.MASK, Purpose.POSITIONS, Purpose.LENGTHS):
            return lambda draw: self._by_its_purpose(port, shapes, is_ordinary=recipe is _ORDINARY)
        if purpose is Purpose.INDICES:
            return partial(_indices, self.table_lengths[port.name] or 2)
        if port.dtype == "bool":
            return lambda draw: draw.rng.random(draw.shape) < recipe.share_of_true
        if dtypes.is_float(port.dtype):  # a value that decides a shape could ask for any amount of memory
            return inputs.normal.fill if purpose is Purpose.SIZES and recipe.floats is inputs.wide else None
        return inputs.integers(1, _SMALL_SIZE + 1) if purpose is Purpose.SIZES else recipe.integers.fill

    def _attempt(self, values: Mapping[str, Array], domains: Mapping[str, str]) -> _Attempt:
        trace = self.trace_of(values)
        graph, rejecting = trace.graph, set(trace.rejecting_nodes)
        for place, node in enumerate(graph.nodes):
            if node in rejecting or (trace.leaves_its_domain(node) and _spoils_an_output(trace, node)):
                read = {name for one in (*cutting.ancestors(graph, node.reads), node) for name in one.reads}
                suspects = [
                    name for name in values if self.original_names[name] in read and self._can_move(name, values)
                ]
                return _Attempt(values, domains, place, suspects)
        return _Attempt(values, domains, len(graph.nodes), [])

    def _can_move(self, name: str, values: Mapping[str, Array]) -> bool:
        return self.purposes[name].takes_any_values and values[name].dtype != bool

    def _best_move(self, start: _Attempt, drawn: Mapping[str, Array]) -> _Attempt:
        """The move of one suspect, or of all, that takes the run furthest; `start` itself if none helps."""
        groups = [[name] for name in start.suspects[:_MOST_SEARCHED]]
        if len(start.suspects) > 1:
            groups.append(list(start.suspects))
        best = start
        for group, domain in itertools.product(groups, _DOMAINS):
            values = {**start.inputs, **{name: _moved(drawn[name], domain) for name in group}}
            attempt = self._attempt(values, {**start.domains, **dict.fromkeys(group, domain)})
            if attempt.reach > best.reach:
                best = attempt
            if not best.suspects:
                break
        return best

    def _name(self, recipe: _Recipe) -> str:
        if recipe.doubts_masks:
            return f"any values in {listed((port.name for port in self.graph.inputs if self._may_be_no_mask(port)), 3)}"
        free = [port.dtype for port in self.graph.inputs if self.purposes[port.name].takes_any_values]
        classes = [recipe.floats.name] if any(map(dtypes.is_float, free)) else []
        if any("int" in dtype for dtype in free):
            classes.append(f"{recipe.integers.name} integers")
        return " and ".join(classes) or f"draw {_RECIPES.index(recipe) + 1}"

    def _set(self, shapes: Mapping[str, Shape], recipe: _Recipe) -> InputSet:
        ports = self.graph.inputs
        operands = {
            port.name: Operand(shapes[port.name], self._fill(port, shapes, recipe), port.dtype) for port in ports
        }
        drawn = inputs.drawn(operands, recipe.floats, lambda name: self.rng)
        best = self._attempt(drawn, {})
        while (moved := self._best_move(best, drawn)) is not best:
            best = moved
        domains = "".join(f", with {name} {domain}" for name, domain in best.domains.items())
        return InputSet(self._name(recipe) + domains, best.inputs, is_generated=True, is_stress=recipe is not _ORDINARY)

    def _is_taken(self, input_set: InputSet) -> bool:
        return not self.trace_of(input_set.inputs).rejecting_nodes

    def _first(self) -> InputSet:
        """The ordinary set, in the first shapes that the model takes, or else in the likeliest."""
        tried = []
        for shapes in input_shapes.guesses(self.graph, self.lengths):
            input_shapes.refuse_if_too_large(self.graph, shapes)
            tried.append(self._set(shapes, _ORDINARY))
            if self._is_taken(tried[-1]):
                return tried[-1]
        return tried[0]

    def sets(self) -> Iterator[InputSet]:
        first = self._first()
        self.shapes = {name: array.shape for name, array in first.inputs.items()}
        elements = sum(summary.size for summary in self.trace_of(first.inputs).summaries.values())
        yield first
        if not self.graph.inputs:
            return
        other_shapes = input_shapes.shapes_for(self.graph, self.lengths, input_shapes.OTHER_LENGTHS)
        count = _SETS_OF_A_LARGE_RUN if elements > _LARGE_RUN else SETS
        for recipe in _RECIPES[1:count]:
            has_other_shapes = recipe.has_other_lengths and other_shapes != self.shapes
            shapes_to_try = [other_shapes, self.shapes] if has_other_shapes else [self.shapes]
            taken = next(filter(self._is_taken, (self._set(shapes, recipe) for shapes in shapes_to_try)), None)
            if taken:
                yield taken
            else:
                self.rejected.append(self._name(recipe))

    def sets_without_masks(self) -> Iterator[InputSet]:
        if any(map(self._may_be_no_mask, self.graph.inputs)):
            yield from filter(self._is_taken, [self._set(self.shapes, _WITHOUT_MASKS)])

    def sets_of_other_lengths(self, limits: Collection[int]) -> Iterator[InputSet]:
        """Ordinary values in a batch of one, and in sequences just longer than the first few of these limits."""
        usual = input_shapes.Guess(batch=1)
        lengths = sorted(limit + 1 for limit in limits if usual.sequence <= limit <= _LONGEST)[:_MOST_LENGTHS]
        tried = [self.shapes]
        for length in (usual.sequence, *lengths):
            shapes = input_shapes.shapes_for(self.graph, self.lengths, replace(usual, sequence=length))
            if shapes not in tried and input_shapes.fits(self.graph, shapes):
                tried.append(shapes)
                input_set = self._set(shapes, _ORDINARY)
                if self._is_taken(input_set):
                    yield replace(input_set, name=f"one of length {length}", is_stress=True)
