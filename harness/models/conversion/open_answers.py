"""The backend against the original, where a format leaves the answer to the runtime, as ONNX's Relu does for NaN.

No comparison of the two graphs can show that, since the oracle gives one of the answers that are allowed.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...core.numerics import HUGE, magnitudes
from ...core.tensor import Array
from ...graphs import cutting
from ...graphs.graph import Trait
from ...graphs.values import is_array, is_finite, is_float, widened_array
from ...inputs.for_graphs.given_inputs import InputSet
from ...judge.elements import distance
from ...oracle.choices import left_to_a_choice
from ...oracle.trace import Trace
from ..runtime.set_run import SetRun
from ..subject import NodeFinding, Subject
from .original import Original
from .probing import MOST_TENSORS_WITH_A_NAN, with_one_nan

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
    chose = run.replay.undefined | {node for node in run.trace.graph.nodes if run.replay.pinned.keys() & node.writes}
    graph, exact = original.subject.graph, original.outputs(original_trace)
    gives_infinities = any(is_float(value) and np.isinf(value).any() for value in exact.values())
    if not chose and not gives_infinities and all(map(is_finite, run.input_set.inputs.values())):
        return []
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
            node = next((one for one in cutting.ancestors(graph, [name]) if one in chose), None)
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
    for name in free[:MOST_TENSORS_WITH_A_NAN]:
        inputs = {**usual.inputs, name: with_one_nan(usual.inputs[name])}
        yield InputSet(f"one NaN in {name}", inputs, is_generated=True, is_stress=True)


def why_it_may_differ(original: Original, run: SetRun, output: str) -> str | None:
    """What lets an output have other NaN than the original's, after a run in which nothing has failed."""
    graph = original.subject.graph
    for node in cutting.ancestors(graph, [output]):
        result = run.replay.results.get(node)
        if node in run.skipped:
            return f"{node.name} ({node.op}) was not judged on those inputs"
        if result and result.known_issue:
            return f"{node.name} ({node.op}) has the known issue {result.known_issue}"
        if node in run.replay.undefined and not run.replay.pinned.keys().isdisjoint(node.writes):
            return f"the format leaves the result of {node.name} ({node.op}) for NaN to the runtime"
    for node in cutting.ancestors(original.graph, [original.output_names[output]]):
        if node.has(Trait.MAY_SKIP_ZEROS | Trait.ZEROES_EMPTY_ROWS):
            return f"how far a NaN reaches in {node.op} is not defined"
    return None
