"""Finds the casts that are part of a function. Any other is a rounding, which a kernel may leave out."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from ...graphs.aten import traits
from ...graphs.aten.program import Call, Program, Slot, Untraceable
from ...graphs.aten.semantics import step_of
from ...graphs.aten.traits import Kind
from ...graphs.graph import Evaluation, Graph, Node, Value
from ...graphs.values import in_torch
from ..interpreter import Evaluate, Hooks
from .rerun import NOT_RERUN, Rerun

_NOTHING = 1e-12
"""What float64's own rounding leaves of a difference of equal terms, as a share of them."""


def _narrows(call: Call) -> bool:
    if traits.name_of(call.op) != "_to_copy" or call.results[0] is None:
        return False
    before, after = call.arguments["self"].dtype, call.results[0].dtype
    return before.is_floating_point and after.is_floating_point and torch.finfo(after).eps > torch.finfo(before).eps


def _largest(values: Tensor) -> float:
    return float(values.abs().nan_to_num_(0.0, 0.0).max()) if values.numel() else 0.0


class _Cancellations(Hooks):
    """Notes the differences of which nothing is left."""

    def __init__(self) -> None:
        self.results: list[Slot | None] = []

    def evaluation(self, graph: Graph, node: Node, operands: list[Value], evaluate: Evaluate) -> Evaluation:
        evaluation, call = evaluate(operands), step_of(node).call
        if _subtracts(call) and node.computation:
            smaller_term = min(_largest(in_torch(operand)) for operand in operands)
            if _largest(evaluation.outputs[-1].value) < _NOTHING * smaller_term:
                self.results += call.results
        return evaluation


def _subtracts(call: Call) -> bool:
    return traits.name_of(call.op) in ("add", "sub") and len(call.operands) == 2


def _nearest_casts(program: Program, difference: Call) -> Iterator[Call]:
    wanted = set(difference.operands)
    for call in reversed(program.calls[: program.calls.index(difference)]):
        if wanted.intersection(call.results) and _narrows(call):
            yield call
        elif wanted.intersection(call.results):
            wanted.update(call.operands)


def _cancelling(program: Program) -> list[Call]:
    cancellations = _Cancellations()
    with suppress(*NOT_RERUN, Untraceable):  # the exact run meets those again
        Rerun(program).outputs(cancellations)
    return [call for call in program.calls if _subtracts(call) and call.results[0] in cancellations.results]


def with_meant_casts(program: Program) -> Program:
    """A cast is meant if a difference is made of its rounding, as in `x - x.half().float()`."""
    if not any(map(_subtracts, program.calls)) or not any(map(_narrows, program.calls[:-1])):
        return program
    differences = _cancelling(program)
    casts = {cast for difference in differences for cast in _nearest_casts(program, difference)}
    calls = [replace(call, kind=Kind.QUANTIZES) if call in casts else call for call in program.calls]
    rounding = replace(program, calls=calls)
    return rounding if casts and len(_cancelling(rounding)) < len(differences) else program
