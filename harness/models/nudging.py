"""How far a node's output moves with what its inputs do not show.

A runtime that works in float32 hands its next node more digits than it shows in a half type. For an op that has no
scale of its own, the same runs measure one.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from ..core import dtypes
from ..core.exact import sizes
from ..core.tensor import Array
from . import noise
from .graph import Graph, reads
from .interpreter import Hooks, Interpreter
from .operators import PRODUCTS, NoReference, is_array, is_float, wide

# A few draws now and then underestimate one element among thousands, so a node that still fails gets many.
_DRAWS = (2, 8, 32)
_MARGIN = 3


class _Inside(noise.Perturbed):
    """For a node that holds a graph, or that has no scale of its own."""

    def operands(self, node: onnx.NodeProto, operands: list[Any]) -> list[Any]:
        return operands


class Nudger:
    def __init__(self, graph: Graph, node: onnx.NodeProto, name: str, shown: Mapping[str, Any], unscaled: bool) -> None:
        self.graph, self.node, self.unscaled = graph, node, unscaled
        self.place = list(node.output).index(name)
        self.values = {read: Interpreter(graph).value(read, shown) for read in reads(node)}
        self.ulps = {
            read: dtypes.ulp(wide(x), graph.types.get(read) or "float32")
            for read, x in self.values.items()
            if is_float(x) and (unscaled or (graph.types.get(read) in dtypes.HALVES and read in graph.producers))
        }

    def _run(self, seed: int) -> Any:
        """Two seeds in a row move operands of one shape together and then apart, so that a sum cannot hide both."""
        moved = dict(self.values)
        for index, (read, ulp) in enumerate(self.ulps.items()):
            signs = np.random.default_rng(seed // 2).integers(0, 2, ulp.shape, bool) - 0.5
            moved[read] = np.asarray(wide(moved[read]) + ulp * signs * (-1) ** (index * seed))
        hooks = _Inside(self.graph, seed) if self.unscaled else Hooks()
        try:
            return Interpreter(self.graph, hooks).exact(self.node, moved)[self.place].value
        except NoReference:
            return None

    def _walk(self) -> Array:
        """In a sum of products, the roundings add up like a random walk."""
        bare = onnx.NodeProto()
        bare.CopyFrom(self.node)
        del bare.input[2:]
        bare.input[:] = ["left", "right"]
        alpha = next((abs(one.f) for one in bare.attribute if one.name == "alpha"), 1.0)
        variance = np.zeros(())
        for side, read in enumerate(self.node.input[:2]):
            if read in self.ulps:
                squares = [np.square(sizes(self.values[self.node.input[1 - side]])), np.square(self.ulps[read]) / 12]
                operands = dict(zip(bare.input, squares[:: 1 if side else -1]))
                variance = variance + alpha * abs(Interpreter(self.graph).exact(bare, operands)[0].value)
        return np.asarray(noise.SPREADS * np.sqrt(variance))

    def other_answers(self, exact: Array) -> list[Array]:
        runs = [self._run(seed) for seed in range(_DRAWS[-1])] if self.ulps else []
        return [run for run in runs if is_array(run) and run.shape == exact.shape]

    def allowances(self, exact: Array) -> Iterator[Array]:
        """Each is at least as large as the one before, and costs more."""
        moved = np.zeros(exact.shape)
        if self.node.op_type in PRODUCTS and not self.unscaled and self.ulps.keys() <= {*self.node.input[:2]}:
            yield self._walk()
            return
        for seed in range(_DRAWS[-1]) if self.ulps or self.unscaled else ():
            run = self._run(seed)
            with np.errstate(all="ignore"):
                moved = np.maximum(moved, sizes(run - exact)) if is_array(run) and run.shape == exact.shape else moved
            if seed + 1 in _DRAWS:
                yield _MARGIN * moved
