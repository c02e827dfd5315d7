"""For a float16 or bfloat16 model: where it overflows or loses the most, and which nodes to keep in float32."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from ..core import dtypes
from ..core.exact import Exact, sizes
from ..core.model_details import Culprit
from ..core.result import Result
from ..core.verdicts import Symptom, Verdict
from . import editing, noise
from .execution import Executor
from .findings import NodeFinding
from .graph import Graph, label, reads
from .interpreter import Hooks, Interpreter
from .operators import MOVES, NoReference, is_array, is_float

_NOTABLE_ULPS = 8
_FEW = 3


class _Rounded(Hooks):
    """As a device runs it that really holds every tensor in its type. Most CPU runtimes work in float32 instead."""

    def output(self, node: onnx.NodeProto, name: str, exact: Exact) -> Any:
        rounds = is_float(exact.value) and exact.dtype in dtypes.HALVES
        return dtypes.widen(dtypes.cast(exact.value, exact.dtype or "")) if rounds else exact.value


@dataclass
class HalfReport:
    findings: list[NodeFinding] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    mixed: onnx.ModelProto | None = None


def _overflows(graph: Graph, name: str, value: Any) -> bool:
    dtype = graph.types.get(name)
    return (
        dtype in dtypes.HALVES
        and is_float(value)
        and bool(np.isinf(dtypes.cast(sizes(value).max(initial=0), dtype or "")))
    )


def _losses(graph: Graph, trace: Mapping[str, Any]) -> dict[int, float]:
    """For each node, in ulps: its error when nothing but its own inputs and outputs are rounded."""
    losses, interpreter = {}, Interpreter(graph)
    for index, node in enumerate(graph.nodes):
        dtype = graph.types.get(node.output[0])
        if dtype in dtypes.HALVES and node.op_type not in MOVES and is_array(trace.get(node.output[0])):
            values = {
                n: dtypes.cast(trace[n], graph.types[n]) if is_float(trace[n]) else trace[n]
                for n in reads(node)
                if n in trace
            }
            try:
                got = dtypes.cast(interpreter.exact(node, values)[0].value, dtype or "")
            except NoReference:
                continue
            losses[index] = noise.relative(got, trace[node.output[0]]) / dtypes.limits(dtype or "").eps
    return losses


def examine(
    graph: Graph,
    executor: Executor,
    inputs: Mapping[str, Any],
    trace: Mapping[str, Any],
    given: Mapping[str, Any],
    standards: Mapping[str, Exact],
    blank: Result,
) -> HalfReport:
    report = HalfReport()
    exact = {name: standard.value for name, standard in standards.items()}
    emulated = Interpreter(graph, _Rounded(), given).run(inputs)
    too_large = {name for name in graph.producers if _overflows(graph, name, trace.get(name))}
    touching = [index for index, node in enumerate(graph.nodes) if too_large & {*node.output, *reads(node)}]
    with np.errstate(all="ignore"):
        harmed = any(
            is_float(one.value)
            and emulated[name].shape == one.value.shape
            and not (
                sizes(np.nan_to_num(emulated[name] - one.value, nan=1e300, posinf=1e300, neginf=1e300))
                * np.isfinite(one.value)
                <= one.scale
            ).all()
            for name, one in standards.items()
            if is_array(emulated[name])
        )
    # An output that is itself too large for its type is what the model asks for.
    starts = [
        n
        for n in (graph.nodes[i] for i in touching)
        if not too_large & set(reads(n)) and n.op_type != "Cast" and not too_large & set(n.output) <= set(graph.outputs)
    ]
    for node in starts if harmed else ():
        name = next(name for name in node.output if name in too_large)
        top, dtype = float(sizes(trace[name]).max()), graph.types[name]
        message = (
            f"its result reaches {top:.3g}, and {dtype} holds {dtypes.limits(dtype).max:.5g}; "
            f"a device that computes in {dtype} spoils the outputs"
        )
        result = replace(
            blank, id=label(node), op=node.op_type, verdict=Verdict.MISMATCH, symptoms=(Symptom.INF,), message=message
        )
        report.findings.append(
            NodeFinding(Culprit(label(node), node.op_type, "overflow", top / dtypes.limits(dtype).max, message), result)
        )
    losses = {index: loss for index, loss in _losses(graph, trace).items() if index not in touching}
    worst = sorted(filter(losses.get, losses), key=lambda index: -losses[index])[:_FEW]
    if worst:
        report.lines.append(("loses most", ", ".join(f"{label(graph.nodes[i])} ({losses[i]:.2g} ulps)" for i in worst)))
    # A node that cancels needs its inputs in float32 too.
    lossy = {
        name
        for index in worst
        if losses[index] > _NOTABLE_ULPS
        for name in (*graph.nodes[index].output, *graph.nodes[index].input)
    }
    keep = sorted(
        {*(touching if report.findings else ()), *(i for i, node in enumerate(graph.nodes) if lossy & set(node.output))}
    )
    if keep:
        _propose(report, graph, executor, keep, inputs, given, exact, noise.largest_relative(emulated, exact))
    return report


def _propose(
    report: HalfReport,
    graph: Graph,
    executor: Executor,
    keep: list[int],
    inputs: Mapping[str, Any],
    given: Mapping[str, Any],
    exact: Mapping[str, Any],
    before: float,
) -> None:
    mixed = editing.in_float32(graph, keep)
    after = noise.largest_relative(
        Interpreter(Graph(mixed, graph.folder, graph.name), _Rounded(), given).run(inputs), exact
    )
    outcome = executor.run(mixed, inputs)
    if outcome.failure or after > before / 2:
        return
    report.keep, report.mixed = [label(graph.nodes[index]) for index in keep], mixed
    ran = noise.largest_relative(dict(zip(graph.outputs, outcome.outputs)), exact)
    names = ", ".join(report.keep[:6]) + (f" and {len(keep) - 6} more" if keep[6:] else "")
    report.lines.append(("keep f32", names))
    report.lines.append(
        (
            " ",
            f"that takes the error in true half precision from {before:.2g} to {after:.2g}; "
            f"run on {executor.target.label}, it is {ran:.2g}",
        )
    )
