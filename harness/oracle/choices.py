"""Finds the elements of an output that depend on which of several right answers a node gives."""

from __future__ import annotations

import numpy as np

from ..core.exact import Exact
from ..core.tensor import Array
from ..graphs.graph import Graph, Node, Value
from ..graphs.values import is_array
from .interpreter import Interpreter, WithScales
from .trace import Trace


class _OtherAnswers(WithScales):
    """Each node gives another of its right answers, wherever it has one."""

    def output(self, graph: Graph, node: Node, name: str, exact: Exact) -> Value:
        value: Value = exact.value
        for leeway in exact.leeway:
            if leeway.holds_under(graph.semantics.format):
                other = (exact.value == 0).astype(exact.value.dtype) if leeway.value is None else leeway.value
                value = np.where(leeway.where & (other != exact.value), other, np.asarray(value))
        return value


def where_they_differ(first: Value, other: Value) -> Array:
    """NaN equals NaN here. Values of two shapes differ everywhere, and an unknown one nowhere."""
    if not is_array(first) or not is_array(other):
        return np.zeros((), bool)
    if other.shape != first.shape:
        return np.ones((), bool)
    are_both_nan = (other != other) & (first != first)
    return np.asarray((other != first) & ~are_both_nan)


def left_to_a_choice(trace: Trace) -> dict[str, Array]:
    """For each output, the elements that another right answer of some node changes."""
    firsts, others = trace.outputs, Interpreter(trace.graph, _OtherAnswers()).run(trace.inputs)
    return {name: where_they_differ(firsts.get(name), others.get(name)) for name in trace.graph.outputs}
