"""For a quantized model: which quantizers saturate, and which nodes do the most damage to the outputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from heapq import nlargest

import numpy as np

from ...core.model_details import Damage
from ...core.numerics import relative_error
from ...core.tensor import Array
from ...graphs import cutting
from ...graphs.graph import Graph, Trait
from ...graphs.values import is_array, is_float
from ...oracle.interpreter import Interpreter
from ...oracle.trace import Trace, sample_of
from .half_precision import largest_relative_error

_MOST_MEASURED = 24

Replacement = tuple[str, Array]
"""A tensor, and another value for it."""


def is_quantized(graph: Graph) -> bool:
    return graph.has(Trait.QUANTIZES | Trait.DEQUANTIZES)


def saturation(trace: Trace) -> dict[str, float]:
    """For each quantizer with a fixed grid that clips anything, the share of its inputs that lie beyond that grid."""
    graph, shares = trace.graph, {}
    for node in graph.nodes:
        if not node.has_a_fixed_grid:
            continue
        values = trace.values(node.reads)
        operands = [values.get(name) for name in node.inputs]
        x, grid = operands[0], graph.semantics.grid(graph, node, operands)
        if grid is not None and is_array(x) and x.size:
            stands_in_for_a_relu = grid.low == 0
            is_too_low = (x < grid.low - grid.step / 2) & ~stands_in_for_a_relu
            if share := float(np.mean(is_too_low | (x > grid.high + grid.step / 2))):
                shares[node.name] = share
    return shares


def without_each_pair(trace: Trace) -> Iterator[Replacement]:
    """Each activation that is quantized and dequantized again, with its value before that."""
    for node in trace.graph.nodes:
        quantizer = trace.graph.producers.get(node.inputs[0]) if node.has(Trait.DEQUANTIZES) else None
        if quantizer and quantizer.has(Trait.QUANTIZES):
            before = trace.values(quantizer.inputs[:1]).get(quantizer.inputs[0])
            if is_float(before):
                yield node.outputs[0], before


def damage(trace: Trace, replacements: Iterable[Replacement]) -> list[Damage]:
    """Puts in one tensor at a time and runs what follows it. Only the largest local errors get such a run."""
    graph = trace.graph

    def local_error(replacement: Replacement) -> float:
        name, value = replacement
        return relative_error(sample_of(value), trace.summaries[name].sample)

    fitting = (
        (name, value)
        for name, value in replacements
        if name in trace.summaries and value.shape == trace.summaries[name].shape
    )
    exact, ranked = trace.outputs, []
    for name, value in nlargest(_MOST_MEASURED, fitting, key=local_error):
        after = cutting.descendants(graph.nodes, [name])
        inputs = {**trace.values(cutting.inputs_of(graph, after)), name: value}
        error = largest_relative_error(Interpreter(graph, trace.hooks).run(inputs, after), exact)
        ranked.append(Damage(graph.producers[name].name, error, local_error((name, value))))
    return sorted(ranked, key=lambda one: -one.output_error)
