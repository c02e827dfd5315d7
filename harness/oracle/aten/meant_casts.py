"""Finds the casts that are part of a function. Any other is a rounding, which a kernel may leave out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...graphs.aten import traits
from ...graphs.aten.program import Call, Program, Slot, Untraceable
from ...graphs.aten.replay import OtherPath, Refused, ReplayHooks, replay, widened
from ...graphs.aten.traits import Kind
from ...worker.torch_devices import tensors_in

_NOTHING = 1e-12
"""What float64's own rounding leaves of a difference of equal terms, as a share of them."""


def _narrows(call: Call) -> bool:
    if traits.name_of(call.op) != "_to_copy" or call.results[0] is None:
        return False
    before, after = call.arguments["self"].dtype, call.results[0].dtype
    return before.is_floating_point and after.is_floating_point and torch.finfo(after).eps > torch.finfo(before).eps


def _largest(values: Tensor) -> float:
    return float(values.abs().nan_to_num_(0.0, 0.0).max()) if values.numel() else 0.0


class _Cancellations(ReplayHooks):
    """Notes the differences of which nothing is left."""

    def __init__(self) -> None:
        self.calls: list[Call] = []

    def result(self, call: Call, arguments: Mapping[str, Any], slot: Slot, value: Tensor) -> None:
        if _subtracts(call) and _largest(value) < _NOTHING * min(map(_largest, tensors_in(dict(arguments)))):
            self.calls.append(call)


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
    with suppress(OtherPath, Refused, Untraceable):  # the exact run meets those again
        replay(program, widened(program), cancellations)
    return cancellations.calls


def with_meant_casts(program: Program) -> Program:
    """A cast is meant if a difference is made of its rounding, as in `x - x.half().float()`."""
    if not any(map(_subtracts, program.calls)) or not any(map(_narrows, program.calls[:-1])):
        return program
    differences = _cancelling(program)
    casts = {cast for difference in differences for cast in _nearest_casts(program, difference)}
    calls = [replace(call, kind=Kind.QUANTIZES) if call in casts else call for call in program.calls]
    rounding = replace(program, calls=calls)
    return rounding if casts and len(_cancelling(rounding)) < len(differences) else program
