"""The backend against the original, where a format leaves the answer to the runtime, as ONNX's Relu does for NaN.

No comparison of the two graphs can show that, since the oracle gives one of the answers that are allowed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.numerics import HUGE, magnitudes
from ...core.tensor import Array
from ...graphs import cutting
from ...graphs.graph import Trait, Value
from ...graphs.values import is_array, is_finite, is_float, widened_array
from ...inputs.for_graphs.given_inputs import InputSet
from ...judge.elements import distance
from ...oracle.choices import left_to_a_choice
from ...oracle.trace import Trace
from ..runtime.set_run import SetRun
from ..subject import NodeFinding, Subject
from .original import Original

_MOST_INPUTS = 4
_LEFT_TO_THE_RUNTIME = "its result for these values is left to the runtime, and the reference defines it"


def _own_rounding(subject: Subject, value: Array, dtype: str) -> Array | float:
    """An output's budget goes on from the backend's own answer at an open node, and so lacks that node's rounding."""
    if not is_float(value) or not value.size:
        return 0.0
    sizes = magnitudes(value)
    typical = min(float(np.median(sizes)), subject.tolerances.limits.unknown_op.largest_scale)
    return np.asarray(subject.limits.fusion_ulps * subject.eps_of(dtype) * (sizes + typical))


def other_answers(original: Original, run: SetRun, original_trace: Trace) -> list[NodeFinding]:
    """A finding for each output on which the original has one answer, and the backend has taken another."""
    if not run.replay.undefined and all(map(is_finite, run.input_set.inputs.values())):
        return []
    graph, exact = original.subject.graph, original.outputs(original_trace)
    open_in_the_graph, open_in_the_original = left_to_a_choice(run.trace), left_to_a_choice(original_trace)
    findings = []
    for name, got in zip(graph.outputs, run.outcome.outputs):
        value = exact.get(name)
        if name not in run.judge.expected or not is_array(value) or value.shape != got.shape:
            continue
        is_in_question = open_in_the_graph[name] | ~(np.isfinite(got) & np.isfinite(value))
        is_binding = is_in_question & ~open_in_the_original[original.output_names[name]]
        distances = np.where(is_binding, distance(widened_array(got), value, got.dtype.name), 0.0)
        if not run.judge.allows(name, distances - _own_rounding(original.subject, value, got.dtype.name)):
            place = np.unravel_index(distances.argmax(), got.shape)
            example = f"{name}[{', '.join(map(str, place))}] is {float(got[place]):g}, and {value[place]:g}"
            node = next((one for one in cutting.ancestors(graph, [name]) if one in run.replay.undefined), None)
            cause = _LEFT_TO_THE_RUNTIME if node else "its NaN and infinities are not the reference's"
            findings.append(original.finding(node, name, f"{cause}\n{example} in the reference", HUGE))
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


@dataclass(frozen=True)
class NanDifference:
    """An output that has NaN in other places than the original's."""

    output: str
    count: int
    in_the_original: int

    @property
    def is_total(self) -> bool:
        """Whether one side has none at all."""
        return not (self.count and self.in_the_original)

    def __str__(self) -> str:
        if self.count == self.in_the_original:
            return f"{self.output} has NaN in other places than the reference"
        return f"{self.output} has {self.count} NaN, and {self.in_the_original} in the reference"


def nan_differences(outputs: Mapping[str, Value], exact: Mapping[str, Value]) -> list[NanDifference]:
    found = []
    for name, got in outputs.items():
        value = exact.get(name)
        if is_float(got) and is_float(value) and not np.array_equal(np.isnan(got), np.isnan(value)):
            found.append(NanDifference(name, int(np.isnan(got).sum()), int(np.isnan(value).sum())))
    return found


def is_the_graphs_doing(difference: NanDifference, original: Original, trace: Trace, original_trace: Trace) -> bool:
    """Whether the exact outputs differ too, where neither format leaves the answer to a kernel."""
    name = difference.output
    own, exact = trace.outputs.get(name), original.outputs(original_trace).get(name)
    if not is_float(own) or not is_float(exact) or own.shape != exact.shape:
        return False
    sides = ((trace, name), (original_trace, original.output_names[name]))
    differs = np.isnan(own) != np.isnan(exact)
    for side, output in sides:
        differs = differs & ~left_to_a_choice(side)[output] if differs.any() else differs
    if not differs.any():
        return False
    nodes = (node for side, output in sides for node in cutting.ancestors(side.graph, [output]))
    return difference.is_total or not any(node.has(Trait.MAY_SKIP_ZEROS) for node in nodes)
