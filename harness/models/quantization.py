"""What the quantizers of a model make of their inputs: which saturate, and which use little of their range."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.tensor import Array
from ..graphs.graph import Graph, Node, Trait, Value
from ..graphs.values import is_array
from ..oracle.trace import Trace

LOST_BIAS = "it has lost the reference's bias"
_RELU6 = 6.0


def is_quantized(graph: Graph) -> bool:
    return graph.has(Trait.QUANTIZES | Trait.DEQUANTIZES)


def unsaturated_steps(graph: Graph, quantizer: Node, operands: Sequence[Value]) -> Array | None:
    """What a quantizer would give if it did not round, and if its integers had no bounds.

    One whose grid starts at 0 may be all that is left of a Relu or a Relu6, so it keeps those bounds.
    """
    x, grid = operands[0], graph.semantics.grid(graph, quantizer, operands)
    if grid is None or not is_array(x):
        return None
    is_a_relu = quantizer.has_a_fixed_grid & (grid.low == 0)
    is_a_relu6 = is_a_relu & (np.abs(grid.high - _RELU6) <= grid.step)
    x = np.clip(x, np.where(is_a_relu, 0.0, -np.inf), np.where(is_a_relu6, _RELU6, np.inf))
    step = np.where(grid.step > 0, grid.step, 1.0)
    zero_point = dtypes.integer_range(graph.dtypes[quantizer.outputs[0]])[0] - np.rint(grid.low / step)
    return np.asarray(x / step + zero_point)


@dataclass
class _Seen:
    elements: int = 0
    clipped: int = 0
    lowest: float = 1.0
    """The lowest input's place on the grid, which goes from 0 to 1."""
    highest: float = 0.0
    """The highest input's place on it."""


class Ranges:
    """Gathers, over any number of runs, what each quantizer with a fixed grid is given."""

    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}

    def add(self, trace: Trace) -> None:
        graph = trace.graph
        for node in graph.nodes:
            if not node.has_a_fixed_grid:
                continue
            values = trace.values(node.reads)
            operands = [values.get(name) for name in node.inputs]
            x, grid = operands[0], graph.semantics.grid(graph, node, operands)
            if grid is None or not is_array(x) or not x.size:
                continue
            stands_in_for_a_relu = grid.low == 0
            is_too_low = (x < grid.low - grid.step / 2) & ~stands_in_for_a_relu
            places = np.nan_to_num((x - grid.low) / (grid.high - grid.low)).clip(0, 1)
            seen = self._seen.setdefault(node.name, _Seen())
            seen.elements += x.size
            seen.clipped += int(np.count_nonzero(is_too_low | (x > grid.high + grid.step / 2)))
            seen.lowest, seen.highest = min(seen.lowest, float(places.min())), max(seen.highest, float(places.max()))

    @property
    def saturation(self) -> dict[str, float]:
        """For each quantizer that clips anything, the share of its inputs that lie beyond its grid."""
        return {name: seen.clipped / seen.elements for name, seen in self._seen.items() if seen.clipped}

    def using_less_than(self, share: float) -> dict[str, float]:
        """The quantizers whose inputs span less than this share of their grid, each with the share that they span."""
        spans = {name: seen.highest - seen.lowest for name, seen in self._seen.items() if seen.elements > 1}
        return {name: span for name, span in spans.items() if span < share}
