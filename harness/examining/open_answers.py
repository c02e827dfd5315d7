"""The backend against the original, where a format leaves the answer to the runtime, as ONNX's Relu does for NaN.

No comparison of the two graphs can show that, since the oracle gives one of the answers that are allowed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from ..core.exact import Exact
from ..core.numerics import HUGE
from ..diagnosis.model.subject import NodeFinding
from ..graphs import cutting
from ..graphs.graph import Graph, Node, Value
from ..graphs.values import has_nan, is_array, is_float, widened_array
from ..judging.elements import distance
from ..oracle.interpreter import Interpreter, WithScales
from ..oracle.trace import Trace
from .given_inputs import InputSet
from .original import Original
from .runtime_faults import SetRun

_MOST_INPUTS = 4


class _NotingOpenResults(WithScales):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def output(self, graph: Graph, node: Node, name: str, exact: Exact) -> Value:
        applying = (one for one in exact.leeway if not one.under or graph.semantics.format in one.under)
        if any(one.value is None and np.any(one.where) for one in applying):
            self.names.add(name)
        return super().output(graph, node, name, exact)


def _left_open(trace: Trace) -> set[str]:
    """The tensors for which the graph's format allows any value somewhere, and those that are computed from them."""
    hooks = _NotingOpenResults()
    Interpreter(trace.graph, hooks).run(trace.inputs)
    later = cutting.descendants(trace.graph.nodes, hooks.names)
    return hooks.names | {name for node in later for name in node.writes}


def other_answers(original: Original, run: SetRun, original_trace: Trace) -> list[NodeFinding]:
    """A finding for each output on which the original has one answer, and the backend has taken another."""
    graph, exact = original.subject.graph, original.outputs(original_trace)
    if not run.replay.undefined and not any(map(has_nan, run.input_set.inputs.values())):
        return []
    differing = {}
    for name, got in zip(graph.outputs, run.outcome.outputs):
        value = exact.get(name)
        if name in run.judge.expected and is_array(value) and value.shape == got.shape:
            distances = distance(widened_array(got), value, got.dtype.name)
            if not run.judge.allows(name, distances):
                place = np.unravel_index(distances.argmax(), got.shape)
                index = ", ".join(map(str, place))
                differing[name] = f"{name}[{index}] is {float(got[place]):g}, and {value[place]:g} in the reference"
    open_in_the_original = _left_open(original_trace) if differing else set()
    findings = []
    for name, example in differing.items():
        if original.output_names[name] not in open_in_the_original:
            node = next((one for one in cutting.ancestors(graph, [name]) if one in run.replay.undefined), None)
            cause = "it spreads NaN otherwise than the reference"
            if node:
                cause = "the format leaves its result for these values to the runtime, and the reference defines it"
            findings.append(original.finding(node, name, f"{cause}\n{example}", HUGE))
    return findings


def sets_with_a_nan(original: Original, usual: InputSet) -> Iterator[InputSet]:
    """For each input that takes any floats, the usual inputs with one NaN in the middle of its last sample."""
    free = [
        name
        for name, values in usual.inputs.items()
        if is_float(values) and values.size and original.input_names[name] not in original.not_probed
    ]
    for name in free[:_MOST_INPUTS]:
        values = usual.inputs[name].copy()
        values[tuple(length // 2 if axis else -1 for axis, length in enumerate(values.shape))] = np.nan
        yield InputSet(f"one NaN in {name}", {**usual.inputs, name: values}, is_generated=True, is_stress=True)


def nan_counts(outputs: Mapping[str, Value], exact: Mapping[str, Value]) -> dict[str, tuple[int, int]]:
    """For each output that has NaN in other places than the original's, how many each of the two has."""
    counts = {}
    for name, got in outputs.items():
        value = exact.get(name)
        if is_float(got) and is_float(value) and not np.array_equal(np.isnan(got), np.isnan(value)):
            counts[name] = int(np.isnan(got).sum()), int(np.isnan(value).sum())
    return counts
