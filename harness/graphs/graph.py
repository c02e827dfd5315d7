"""A model as the oracle sees it: nodes in order, and what their format says about each."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING, Protocol, TypeAlias, Union

from ..core import dtypes
from ..core.arithmetic import Sums
from ..core.errors import UsageError
from ..core.exact import Effort, Exact
from ..core.model_details import Origin
from ..core.tensor import Array

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class HiddenTerms:
    """Terms that cancel inside a node, so that a value is rounded at their size and not at its own."""

    size: Tensor | float
    count: int = 1


@dataclass(frozen=True)
class Computation:
    terms: int
    """How many terms its longest sum has. It is 0 if the node only stores values in a dtype."""
    sums: Sums = Sums.REDUCTIONS
    factors: Collection[int] = ()
    """The places of the operands that a tensor core would multiply."""
    function: str = ""
    """The name under which an arithmetic would state its accuracy."""
    is_approximated: bool = False
    """Whether libraries compute it by a polynomial, which is less precise than one rounding."""
    adds_its_operands: bool = False
    """False for a single term, and for a softmax, which adds up their exponentials."""
    stores_its_steps: bool = False
    """Whether a kernel may round to the tensors' dtype on the way, and not only at the end."""
    gives_whole_numbers: bool = False

    def hidden_in_operand(self, place: int, operand: Tensor) -> HiddenTerms | None:
        return None

    def hidden_in_result(self, place: int, result: Tensor, operands: Sequence[Tensor]) -> HiddenTerms | None:
        return None


Value: TypeAlias = Union[Array, "Tensor", list[Array], None]
"""A tensor, a sequence of tensors, or an operand that is left out. torch's own tensors stay on their device."""
Shape: TypeAlias = tuple[int, ...]


class Trait(Flag):
    """What a node does, as far as rounding and diagnosis care."""

    NONE = 0
    MOVES = auto()
    """It chooses or moves values, and rounds none."""
    COPIES = auto()
    """Its output is its input."""
    CASTS = auto()
    COMPARES = auto()
    FINDS_SPECIALS = auto()
    """It tests for NaN or for infinity."""
    STEPS = auto()
    """Its output jumps, as that of a floor does."""
    BOUNDS = auto()
    """It limits a value, or a number of steps, by another operand."""
    SLICES = auto()
    """It takes a range of its first input."""
    ROUNDS_ONCE = auto()
    """It is one correctly rounded operation."""
    MULTIPLIES = auto()
    """It adds up products, as a matrix product or a convolution does."""
    SUMS = auto()
    SCALES = auto()
    """An optimizer may fold it into the weights of a product before it."""
    NORMALIZES_BY_CONSTANTS = auto()
    """An optimizer may fold its own constants into one gain and one shift."""
    QUANTIZES = auto()
    CALIBRATES = auto()
    """It chooses its quantization grid from its input."""
    DEQUANTIZES = auto()
    READS_SHAPE = auto()
    """It looks at no value of its input."""
    ACCUMULATES = auto()
    """Several of its terms may go to one element, so threads can race."""
    MAY_SKIP_ZEROS = auto()
    """Its kernels may skip a weight of zero or multiply by it, so how far it spreads a NaN is not defined."""
    ZEROES_EMPTY_ROWS = auto()
    """Its softmax gives zeros where every score is hidden. Exporters write that as a guard against any NaN."""
    BRANCHES = auto()
    """It runs its first body if its first input is true, and its second otherwise."""


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str
    inputs: tuple[str, ...]
    """An operand that is left out has the empty name, as has an output that is not wanted."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, object]
    """With the defaults filled in, and without the bodies."""
    definition: str
    """Equal for two nodes if they compute the same from the same operands and attributes."""
    case: str
    """The op's name in tolerances.yaml and known-issues.yaml."""
    native: object
    """What its format read it from."""
    traits: Trait = Trait.NONE
    bodies: Mapping[str, Graph] = field(default_factory=dict)
    shape_operands: Collection[int] = ()
    """The places of the inputs that decide a shape or a number of steps."""
    indices: Mapping[int, int | None] = field(default_factory=dict)
    """The places of the inputs that index a table, each with the table's length if that is known."""
    origin: Origin | None = None
    computation: Computation | None = None
    """What the noise needs to know of a node that rounds and has no written scale."""

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and what its bodies take from the graph around them."""
        captured = (name for body in self.bodies.values() for name in body.captured)
        return tuple(dict.fromkeys(filter(None, (*self.inputs, *captured))))

    @cached_property
    def writes(self) -> tuple[str, ...]:
        return tuple(filter(None, self.outputs))

    @property
    def has_a_fixed_grid(self) -> bool:
        return self.has(Trait.QUANTIZES) and not self.has(Trait.CALIBRATES)

    def has(self, traits: Trait) -> bool:
        """Whether it has any of these traits."""
        return bool(self.traits._value_ & traits._value_)  # a flag's own `&` takes ten times as long


@dataclass(frozen=True)
class Port:
    """An input of a graph."""

    name: str
    dtype: str
    dims: tuple[int | str, ...] | None = None
    """A dynamic dimension has its name, which may be empty. None if not even the rank is declared."""

    def takes_shape(self, shape: Sequence[int]) -> bool:
        if self.dims is None:
            return True
        lengths = zip(self.dims, shape)
        return len(self.dims) == len(shape) and all(isinstance(dim, str) or dim == length for dim, length in lengths)


@dataclass(frozen=True)
class Constant:
    """A stored tensor. It stays in its file until it is read."""

    dtype: str
    shape: Shape
    read: Callable[[], Array]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * dtypes.numpy_dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Evaluation:
    """A node's outputs in float64 or int64."""

    outputs: Sequence[Exact]
    guessed: Sequence[int] = ()
    """The places of the outputs whose scales are a guess, so that their allowances must be derived."""
    is_random: bool = False


@dataclass(frozen=True)
class Grid:
    """The values that a quantizer can hold. Each field broadcasts to its input."""

    step: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class QuantizedWeight:
    name: str
    steps: Array
    """Its integers, less their zero point."""
    step: Array | None
    """It broadcasts to `steps`. None if another node applies the scale."""


class NoReference(Exception):
    """A node cannot be evaluated."""


class InputsRejected(NoReference):
    """A node is implemented, and its operands do not suit it."""

    @classmethod
    def because(cls, reason: str) -> InputsRejected:
        return cls(f"the reference does not take its inputs: {reason}")


RunBody: TypeAlias = Callable[["Graph", Sequence[Value]], list[Value]]
"""Runs one of a node's bodies on the given arguments, and returns its outputs."""


class Semantics(Protocol):
    """What a format's nodes mean."""

    @property
    def format(self) -> str:
        """The name under which a `Leeway` holds."""

    def evaluate(self, graph: Graph, node: Node, operands: Sequence[Value], effort: Effort, run: RunBody) -> Evaluation:
        """Raises `NoReference`."""

    def shapes(self, graph: Graph, node: Node, shapes: Mapping[str, Shape], known: Mapping[str, Array]) -> list[Shape]:
        """The shapes of the outputs, from those of the inputs and the values of some. Raises `NoReference`."""
        raise NoReference("its format does not infer shapes")

    def grid(self, graph: Graph, node: Node, operands: Sequence[Value]) -> Grid | None:
        """The grid of a node that quantizes to integers."""
        return None

    def quantized_weight(self, graph: Graph, node: Node) -> QuantizedWeight | None:
        """The stored integers that a node dequantizes, or multiplies by."""
        return None

    def first_arguments(self, node: Node, operands: Sequence[Value]) -> list[Value]:
        """What a node passes to a body when it first runs it."""
        return []


@dataclass(frozen=True, eq=False)
class Graph:
    name: str
    inputs: Sequence[Port]
    outputs: Sequence[str]
    nodes: Sequence[Node]
    """Each comes after those that it reads from."""
    constants: Mapping[str, Constant]
    dtypes: MutableMapping[str, str]
    """By tensor, and "" for a sequence. The oracle adds those that the format could not infer."""
    semantics: Semantics
    is_a_body: bool = False
    holds_for_any_values: bool = True
    """False if its values decided a branch, a number or a shape while it was recorded."""
    inner: frozenset[str] = frozenset()
    """The tensors that no backend can show, such as those between the nodes that stand for one of the file's ops."""

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.writes}

    @cached_property
    def consumers(self) -> Mapping[str, Sequence[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in node.reads:
                found.setdefault(name, []).append(node)
        return found

    @cached_property
    def places(self) -> Mapping[Node, int]:
        return {node: place for place, node in enumerate(self.nodes)}

    @cached_property
    def captured(self) -> Sequence[str]:
        """What a body takes from the graph around it."""
        own = {*self.constants, *self.producers, *(port.name for port in self.inputs)}
        return [name for name in dict.fromkeys((*self.consumers, *self.outputs)) if name not in own]

    @cached_property
    def working_dtype(self) -> str:
        """The narrowest float type that a node gives."""
        given = {self.dtypes.get(name) for name in self.producers}
        return next((dtype for dtype in (*dtypes.HALVES, "float32", "float64") if dtype in given), "float32")

    @cached_property
    def computes_in_half(self) -> bool:
        """Whether any node other than a cast gives a half type."""
        results = (name for node in self.nodes if not node.has(Trait.CASTS) for name in node.writes)
        return any(self.dtypes.get(name) in dtypes.HALVES for name in results)

    def every_node(self) -> Iterator[Node]:
        """Its nodes, and those of their bodies."""
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.every_node()

    def weights_of(self, nodes: Sequence[Node]) -> list[Constant]:
        """The constants that these nodes read, and those of their bodies."""
        read = dict.fromkeys(name for node in nodes for name in node.reads)
        bodies = [body for node in nodes for body in node.bodies.values()]
        own = [self.constants[name] for name in read if name in self.constants]
        return own + [weight for body in bodies for weight in body.weights_of(body.nodes)]

    def has(self, traits: Trait) -> bool:
        return any(node.has(traits) for node in self.every_node())

    def is_float(self, name: str) -> bool:
        return self.dtypes.get(name) in dtypes.ALL_FLOATS


def in_order(nodes: Sequence[Node], model: str) -> list[Node]:
    """The nodes, each after its producers. Converters append their casts at the end, and runtimes take that."""
    producers = {name: node for node in nodes for name in node.writes}
    ordered: dict[Node, None] = {}
    started: set[Node] = set()
    stack = list(reversed(nodes))
    while stack:
        node = stack[-1]
        waiting = [name for name in node.reads if name in producers and producers[name] not in ordered]
        if not waiting:
            ordered[stack.pop()] = None
        elif node in started:
            raise UsageError(f"{model}: nothing computes {waiting[0]!r} before {node.name} needs it")
        else:
            started.add(node)
            stack += [producers[name] for name in waiting]
    return list(ordered)


def traits_in(table: Mapping[Trait, str], op: str) -> Trait:
    """The op's traits, from a table that has for each trait the names of its ops."""
    return reduce(or_, (trait for trait, ops in table.items() if op in ops.split()), Trait.NONE)
