"""One exact run of a graph, remembered in bounded memory."""

from __future__ import annotations

import copy
import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..core import dtypes
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..graphs.cutting import ancestors, entered
from ..graphs.graph import Graph, InputsRejected, Node, NoReference, Shape, Trait, Value
from ..graphs.values import is_array, is_float, widened, widened_array
from .interpreter import Hooks, Interpreter, Progress, Values, no_progress

_SAMPLE = 256
_MOST_HELD = 20 << 20
_LARGEST_HELD = _MOST_HELD // 8


@lru_cache(maxsize=1024)
def _places(size: int) -> Array:
    return np.arange(size) if size <= _SAMPLE else np.random.default_rng(0).integers(0, size, _SAMPLE)


def sample_of(array: Array) -> Array:
    """A few elements, from the same places in any tensor of this size."""
    return widened_array(np.asarray(array.flat[_places(array.size)]))


def checksum_of(array: Array) -> int:
    return zlib.crc32(widened_array(array).tobytes())


@dataclass(frozen=True, slots=True)
class Summary:
    shape: Shape
    sample: Array
    largest: float
    """The largest finite magnitude of a float tensor."""
    is_finite: bool
    checksum: int | None
    """Only for a decision: integers, booleans, or the result of a floor."""

    @classmethod
    def of(cls, array: Array, is_decision: bool = False) -> Summary:
        checksum = checksum_of(array) if is_decision or array.dtype.kind in "biu" else None
        if not is_float(array):
            return cls(array.shape, sample_of(array), 0.0, True, checksum)
        largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
        is_finite = math.isfinite(largest)
        if not is_finite:
            largest = float(magnitudes(array).max())
        return cls(array.shape, sample_of(array), largest, is_finite, checksum)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Trace:
    """It has a summary of every tensor. It holds some tensors whole, and computes the others again on demand."""

    def __init__(
        self, graph: Graph, inputs: Values, hooks: Hooks | None = None, progress: Progress = no_progress
    ) -> None:
        self.graph = graph
        self.hooks = hooks or Hooks()
        self.inputs: dict[str, Value] = {}
        self.summaries: dict[str, Summary] = {}
        self.failures: dict[Node, NoReference] = {}
        self.random_nodes: list[Node] = []
        self._held: dict[str, Array] = {}
        self._held_size = 0
        self._pinned: dict[str, Value] = {}
        self._add_inputs(inputs)
        self._record(graph.nodes, self.inputs, progress)

    def _add_inputs(self, inputs: Values) -> None:
        wide = {name: widened(value) for name, value in inputs.items()}
        self.inputs |= wide
        self._pinned |= wide
        self.summaries |= {name: Summary.of(value) for name, value in wide.items() if is_array(value)}

    def _record(self, nodes: Sequence[Node], known: Values, progress: Progress) -> None:
        interpreter = Interpreter(self.graph, self.hooks, progress=progress)
        for node, written in interpreter.steps(known, nodes):
            for name, value in written.items():
                if is_array(value):
                    self.summaries[name] = Summary.of(value, is_decision=node.has(Trait.STEPS))
                if name in self.graph.outputs or node in interpreter.random_nodes:
                    self._pinned[name] = value
                else:
                    self._hold(name, value)
        self.failures |= interpreter.failures
        self.random_nodes += interpreter.random_nodes

    def entering(self, body: Graph, arguments: Sequence[Value]) -> Trace:
        """This run, continued through one pass of a body, whether or not its node takes that way."""
        inner = copy.copy(self)
        inner.graph = entered(self.graph, body)
        inner.inputs, inner.summaries = dict(self.inputs), dict(self.summaries)
        inner.failures, inner.random_nodes = dict(self.failures), list(self.random_nodes)
        inner._held, inner._pinned = dict(self._held), dict(self._pinned)
        inner._add_inputs({port.name: value for port, value in zip(body.inputs, arguments)})
        captured = self.values(name for name in body.captured if name not in self.graph.constants)
        inner._record(body.nodes, {**captured, **inner.inputs}, no_progress)
        return inner

    def _hold(self, name: str, value: Value) -> None:
        """Keeps the value, and drops those that were used longest ago."""
        if name in self._held:
            self._held[name] = self._held.pop(name)
        elif is_array(value) and value.size <= _LARGEST_HELD:
            self._held[name] = value
            self._held_size += value.size
        while self._held_size > _MOST_HELD:
            self._held_size -= self._held.pop(next(iter(self._held))).size

    def values(self, names: Iterable[str]) -> Values:
        wanted = list(names)
        known = {**self._held, **self._pinned}
        lacking = [name for name in wanted if name not in known]
        nodes = ancestors(self.graph, lacking, known.__contains__)
        found = {name: known[name] for name in wanted if name in known}
        interpreter = Interpreter(self.graph, self.hooks)
        found |= interpreter.run({}, (), self.graph.constants.keys() & lacking)
        taken = {name: known[name] for node in nodes for name in node.reads if name in known}
        for _, written in interpreter.steps(taken, nodes):
            for name, value in written.items():
                self._hold(name, value)
                if name in lacking:
                    found[name] = value
        return {name: found[name] for name in wanted if name in found}

    @property
    def outputs(self) -> Values:
        return self.values(self.graph.outputs)

    @property
    def rejecting_nodes(self) -> list[Node]:
        """The nodes whose operands do not suit them."""
        return [node for node, error in self.failures.items() if isinstance(error, InputsRejected)]

    @property
    def rejection(self) -> str | None:
        return next((f"{node.name}: {self.failures[node]}" for node in self.rejecting_nodes), None)

    def leaves_its_domain(self, node: Node) -> bool:
        """Whether the node makes NaN, infinity or a float32 overflow of operands that have none."""

        def is_in_range(name: str) -> bool:
            summary = self.summaries.get(name)
            limit = math.inf if self.graph.dtypes.get(name) == "float64" else dtypes.limits("float32").max
            return summary is None or (summary.is_finite and summary.largest <= limit)

        return all(map(is_in_range, node.reads)) and not all(map(is_in_range, node.writes))
