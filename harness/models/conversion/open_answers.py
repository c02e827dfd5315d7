"""The backend against the original, where a format leaves the answer to the runtime, as ONNX's Relu does for NaN.

No comparison of the two graphs can show that, since the oracle gives one of the answers that are allowed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.numerics import HUGE
from ...graphs import cutting
from ...graphs.graph import Trait, Value
from ...graphs.values import has_nan, is_array, is_float, widened_array
from ...inputs.for_graphs.given_inputs import InputSet
from ...judge.elements import distance
from ...oracle.choices import left_to_a_choice
from ...oracle.trace import Trace
from ..runtime.set_run import SetRun
from ..subject import NodeFinding
from .original import Original

_MOST_INPUTS = 4
_LEFT_TO_THE_RUNTIME = "its result for these values is left to the runtime, and the reference defines it"


def other_answers(original: Original, run: SetRun, original_trace: Trace) -> list[NodeFinding]:
    """A finding for each output on which the original has one answer, and the backend has taken another."""
    if not run.replay.undefined and not any(map(has_nan, run.input_set.inputs.values())):
        return []
    graph, exact = original.subject.graph, original.outputs(original_trace)
    open_in_the_original = left_to_a_choice(original_trace)
    findings = []
    for name, got in zip(graph.outputs, run.outcome.outputs):
        value = exact.get(name)
        if name not in run.judge.expected or not is_array(value) or value.shape != got.shape:
            continue
        is_open = open_in_the_original[original.output_names[name]]
        distances = np.where(is_open, 0.0, distance(widened_array(got), value, got.dtype.name))
        if not run.judge.allows(name, distances):
            place = np.unravel_index(distances.argmax(), got.shape)
            example = f"{name}[{', '.join(map(str, place))}] is {float(got[place]):g}, and {value[place]:g}"
            node = next((one for one in cutting.ancestors(graph, [name]) if one in run.replay.undefined), None)
            cause = _LEFT_TO_THE_RUNTIME if node else "it spreads NaN otherwise than the reference"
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
        return f"{self.output} has {self.count} NaN, and {self.in_the_original} in the reference"


def nan_differences(outputs: Mapping[str, Value], exact: Mapping[str, Value]) -> list[NanDifference]:
    found = []
    for name, got in outputs.items():
        value = exact.get(name)
        if is_float(got) and is_float(value) and not np.array_equal(np.isnan(got), np.isnan(value)):
            found.append(NanDifference(name, int(np.isnan(got).sum()), int(np.isnan(value).sum())))
    return found


def is_left_open(difference: NanDifference, converted: Trace, original: Trace, counterpart: str) -> bool:
    """Whether either format allows the difference, so that neither the export nor the runtime is wrong."""
    sides = ((converted, difference.output), (original, counterpart))
    if any(left_to_a_choice(trace)[name].any() for trace, name in sides):
        return True
    nodes = (node for trace, name in sides for node in cutting.ancestors(trace.graph, [name]))
    return not difference.is_total and any(node.has(Trait.MAY_SKIP_ZEROS) for node in nodes)
