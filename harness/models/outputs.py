"""Judges the untouched model's outputs: against their noise budgets, and against stored outputs if there are any."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.exact import Exact, Leeway, sizes
from ..core.outcome import Outcome
from ..core.result import Result
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from ..core.verdicts import Verdict
from . import noise
from .graph import Graph, label
from .kernels import Replay
from .operators import RANDOM, is_float, wide
from .reduction import judged

# What ONNX's own test runner allows for the outputs that are stored with a model.
_STORED = Tolerance(1e-7, 1e-3, 1.0, "the stored outputs' own tolerance, and the noise budget")
_AS_A_WHOLE = 3
"""How many times its expected size a root mean square may be."""


@dataclass
class OutputReport:
    results: list[Result] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    complete: bool = True
    over_budget: bool = False


def _stored_standard(stored: Array, standard: Exact | None, replay: Replay) -> Exact:
    """Where several answers are right, the stored one is only one of them."""
    value, one_of_several = wide(stored), replay.had_a_choice and not replay.unjudged
    allowed = _STORED.atol + _STORED.rtol * sizes(value) if is_float(value) else 0.0
    if standard is None or standard.value.shape != value.shape:
        return standard if standard and one_of_several else Exact(value, allowed, dtype=stored.dtype.name)
    leeway = (Leeway(np.bool_(one_of_several), standard.value), *standard.leeway)
    return Exact(value, allowed + standard.scale, dtype=stored.dtype.name, leeway=leeway)


def _describe(report: OutputReport, got: Mapping[str, Array], standards: Mapping[str, Exact], dtype: str) -> None:
    floats = {name: one for name, one in standards.items() if is_float(got[name])}
    if not floats:
        return
    error = noise.largest_relative(got, {name: one.value for name, one in floats.items()})
    budget = max(noise.rms(one.scale) / (noise.rms(one.value) or 1.0) for one in floats.values())
    line = f"relative error {error:.2g}, where rounding in {dtype} gives about {budget / noise.SPREADS:.2g}"
    if not any(result.verdict.wrong for result in report.results):
        line += f"; the worst element uses {max(result.used for result in report.results):.0%} of its budget"
    report.facts.append(("outputs", line))
    if budget >= 1 and error <= _AS_A_WHOLE * budget / noise.SPREADS < 1:
        report.facts.append(("note", "rounding can move any one element far, so the outputs were judged as a whole"))
    elif budget >= 1:
        report.complete = False
        report.facts.append(("note", "rounding can explain any output on these inputs, even zeros"))


def judge(
    graph: Graph,
    outcome: Outcome,
    standards: Mapping[str, Exact],
    stored: Mapping[str, Array],
    replay: Replay,
    blank: Result,
) -> OutputReport:
    if len(outcome.outputs) != len(graph.outputs):
        return OutputReport([judged(outcome, [Exact(np.zeros(()))] * len(graph.outputs), blank)])
    report, outputs = OutputReport(), dict(zip(graph.outputs, outcome.outputs))
    stored = {} if RANDOM in replay.unjudged.values() else stored
    for name, got in outputs.items():
        own, standard = replace(blank, id=name, op=f"output {name}", dtype=got.dtype.name), standards.get(name)
        if standard is None or (name in graph.producers and label(graph.producers[name]) in replay.unjudged):
            result = replace(own, verdict=Verdict.UNSUPPORTED, message="no reference")
        else:
            result = judged(Outcome([got]), [replace(standard, dtype=standard.dtype or got.dtype.name)], own)
            report.over_budget |= result.verdict.wrong
        if name in stored and not result.verdict.wrong:
            against = judged(Outcome([got]), [_stored_standard(stored[name], standard, replay)], own)
            if against.verdict.wrong:
                result = replace(against, tolerance=_STORED, message=f"against the stored output: {against.message}")
            elif result.verdict.skipped:
                result = against
        report.results.append(result)
    skipped = replay.unjudged or any(result.verdict.skipped for result in report.results)
    report.complete = outputs.keys() <= stored.keys() or not skipped
    _describe(report, outputs, standards, blank.dtype)
    return report
