"""Sets of inputs for a model that has none: from the catalogue's input classes, and inside the domain of its ops."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from .. import inputs
from ..core import dtypes
from ..core.tensor import Array
from ..graphs import cutting
from ..graphs.graph import Graph, Port, Shape
from ..graphs.pairing import ports_in_order
from ..inputs import Draw, InputClass
from ..oracle.trace import Trace
from . import input_shapes
from .given_inputs import InputSet

_MOST_SEARCHED = 4
_LARGE_RUN = 1 << 27
"""A model whose tensors have more elements in all gets only the first sets."""
_SETS_OF_A_LARGE_RUN = 2
_SMALL_SIZE = 4


class Purpose(Enum):
    """What a model does with an input."""

    VALUES = auto()
    MASK = auto()
    POSITIONS = auto()
    LENGTHS = auto()
    INDICES = auto()
    SIZES = auto()


def _whole_range(draw: Draw) -> Array:
    """Integers of every size that the dtype holds, up to those of int32: most runtimes narrow larger ones."""
    if draw.dtype in inputs.full_range.dtypes:
        return np.asarray(inputs.full_range.fill(draw))
    lowest, highest = dtypes.integer_range(draw.dtype)
    values = draw.log_uniform(1, min(highest, 2**31 - 1)).round()
    return np.abs(values) if lowest == 0 else values


def _medium(draw: Draw) -> Array:
    return np.asarray(draw.log_uniform(1, 1000).round().clip(*dtypes.integer_range(draw.dtype)))


@dataclass(frozen=True)
class _Recipe:
    floats: InputClass
    integers: InputClass
    share_of_true: float
    has_other_lengths: bool = False


_RECIPES = (
    _Recipe(inputs.normal, inputs.small_integers, share_of_true=0.5),
    _Recipe(inputs.wide, InputClass("whole range", _whole_range), share_of_true=1.0),
    _Recipe(inputs.tiny, InputClass("medium", _medium), share_of_true=0.0, has_other_lengths=True),
    _Recipe(inputs.ties, inputs.small_integers, share_of_true=0.5),
)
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
        name, is_integer = port.name.lower(), "int" in port.dtype
        if "mask" in name and port.dims:
            return Purpose.MASK
        if is_integer and "position" in name and port.dims:
            return Purpose.POSITIONS
        if is_integer and re.search(r"len(gth)?s?($|_)", name):
            return Purpose.LENGTHS
        if is_integer and port.name in indices:
            return Purpose.INDICES
        return Purpose.SIZES if port.name in sizing and port.dtype != "bool" else Purpose.VALUES

    return {port.name: purpose(port) for port in graph.inputs}


def _padded_mask(shape: Shape) -> Array:
    mask = np.ones(shape)
    last_row = mask if mask.ndim == 1 else mask[-1:]
    padding = shape[-1] // 4
    last_row[..., shape[-1] - padding :] = 0
    return mask


class Generator:
    """The original, if there is one, says which inputs are valid: the conversion may have changed that."""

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
        self.original_names = ports_in_order(*([port.name for port in one.inputs] for one in (graph, original)))
        by_original = purposes(original)
        self.purposes = {name: by_original[original_name] for name, original_name in self.original_names.items()}
        limits = cutting.index_limits(original)
        self.table_lengths = {name: limits.get(original_name) for name, original_name in self.original_names.items()}

    def _values(self, port: Port, shapes: Mapping[str, Shape], recipe: _Recipe) -> Array:
        shape, purpose = shapes[port.name], self.purposes[port.name]
        draw = Draw(self.rng, shape, port.dtype)
        if purpose is Purpose.MASK:
            return _padded_mask(shape)
        if purpose is Purpose.POSITIONS:
            return np.broadcast_to(np.arange(shape[-1]), shape)
        if purpose is Purpose.LENGTHS:
            return np.full(shape, min((other[1] for other in shapes.values() if len(other) > 1), default=1))
        if purpose is Purpose.INDICES:
            count = min(self.table_lengths[port.name] or 2, dtypes.integer_range(port.dtype)[1] + 1)
            return draw.plant(np.asarray(self.rng.integers(0, count, shape)), [count - 1, 0] if draw.size > 2 else [])
        if port.dtype == "bool":
            return np.asarray(self.rng.random(shape) < recipe.share_of_true)
        if not dtypes.is_float(port.dtype):
            return np.asarray(
                self.rng.integers(1, _SMALL_SIZE + 1, shape) if purpose is Purpose.SIZES else recipe.integers.fill(draw)
            )
        # A value that decides a shape could ask for any amount of memory.
        is_too_wide = purpose is Purpose.SIZES and recipe.floats is inputs.wide
        return np.asarray((inputs.normal if is_too_wide else recipe.floats).fill(draw))

    def _drawn(self, shapes: Mapping[str, Shape], recipe: _Recipe) -> dict[str, Array]:
        return {
            port.name: np.array(dtypes.cast(self._values(port, shapes, recipe), port.dtype), order="C")
            for port in self.graph.inputs
        }

    def _trouble(self, trace: Trace) -> tuple[int, list[str]]:
        """How far the run stays inside every op's domain, and the inputs that may be why it goes no further."""
        graph = trace.graph
        for place, node in enumerate(graph.nodes):
            if node in trace.rejecting_nodes or (
                trace.leaves_its_domain(node) and self._spoils_an_output(trace, node.writes)
            ):
                read = {name for one in (*cutting.ancestors(graph, node.reads), node) for name in one.reads}
                movable = (Purpose.VALUES, Purpose.SIZES)
                return place, [
                    name
                    for name, other in self.original_names.items()
                    if other in read and self.purposes[name] in movable
                ]
        return len(graph.nodes), []

    @staticmethod
    def _spoils_an_output(trace: Trace, names: tuple[str, ...]) -> bool:
        """False for the infinities of a mask, and for a NaN in a branch that is not chosen."""
        graph = trace.graph
        reached = {*names, *(name for node in cutting.descendants(graph.nodes, names) for name in node.writes)}
        overflows = any(
            trace.summaries[name].largest > dtypes.limits("float32").max for name in names if name in trace.summaries
        )
        outputs = [trace.summaries.get(name) for name in graph.outputs if name in reached]
        return overflows or any(summary is None or not summary.is_finite for summary in outputs)

    def _inside_the_domain(self, drawn: dict[str, Array]) -> tuple[dict[str, Array], dict[str, str]]:
        """The inputs, moved so that the run gets as far as it can, and the domain of each that was moved."""
        best, domains = drawn, dict[str, str]()
        reach, suspects = self._trouble(self.trace_of(drawn))
        while suspects := [name for name in suspects if drawn[name].dtype != bool]:
            groups = [[name] for name in suspects[:_MOST_SEARCHED]] + ([suspects] if len(suspects) > 1 else [])
            trials = [(group, domain) for group in groups for domain in _DOMAINS]
            suspects, start = [], (best, domains)
            for group, domain in trials:
                moved = start[0] | {name: self._moved(drawn[name], domain) for name in group}
                new_reach, new_suspects = self._trouble(self.trace_of(moved))
                if new_reach > reach:
                    best, domains = moved, start[1] | dict.fromkeys(group, domain)
                    reach, suspects = new_reach, new_suspects
                    if not suspects:
                        break
        return best, domains

    @staticmethod
    def _moved(values: Array, domain: str) -> Array:
        return np.array(dtypes.cast(_DOMAINS[domain](values.astype(np.float64)), values.dtype.name), order="C")

    def _name(self, recipe: _Recipe) -> str:
        free = [port.dtype for port in self.graph.inputs if self.purposes[port.name] in (Purpose.VALUES, Purpose.SIZES)]
        classes = [recipe.floats.name] if any(map(dtypes.is_float, free)) else []
        if any("int" in dtype for dtype in free):
            classes.append(f"{recipe.integers.name} integers")
        return " and ".join(classes) or f"draw {_RECIPES.index(recipe) + 1}"

    def _set(self, shapes: Mapping[str, Shape], recipe: _Recipe) -> InputSet:
        drawn, domains = self._inside_the_domain(self._drawn(shapes, recipe))
        moved = "".join(f", with {name} {domain}" for name, domain in domains.items())
        return InputSet(self._name(recipe) + moved, drawn, is_generated=True, is_stress=recipe is not _RECIPES[0])

    def _first(self) -> InputSet:
        """The ordinary set, in the first shapes that the model takes, or else in the likeliest."""
        tried = []
        for shapes in input_shapes.guesses(self.graph, self.lengths):
            input_shapes.refuse_if_too_large(self.graph, shapes)
            tried.append(self._set(shapes, _RECIPES[0]))
            if not self.trace_of(tried[-1].inputs).rejecting_nodes:
                return tried[-1]
        return tried[0]

    def sets(self) -> Iterator[InputSet]:
        first = self._first()
        shapes = {name: array.shape for name, array in first.inputs.items()}
        is_large = sum(summary.size for summary in self.trace_of(first.inputs).summaries.values()) > _LARGE_RUN
        yield first
        other_shapes = input_shapes.shapes_for(self.graph, self.lengths, input_shapes.OTHER_LENGTHS)
        for recipe in _RECIPES[1 : _SETS_OF_A_LARGE_RUN if is_large else None] if self.graph.inputs else ():
            for tried in [other_shapes, shapes] if recipe.has_other_lengths and other_shapes != shapes else [shapes]:
                stress = self._set(tried, recipe)
                if not self.trace_of(stress.inputs).rejecting_nodes:
                    yield stress
                    break
