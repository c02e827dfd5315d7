"""The outputs that are indices picked by value, as `topk` gives them. Any of several tied values may be picked."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch

from ...core.numerics import coordinates
from ...core.tensor import Array
from ...graphs.aten import traits
from ...graphs.aten.program import Call, Program, Slot, is_inexact
from ...graphs.aten.traits import Kind
from .rerun import Rerun


@dataclass(frozen=True)
class Pick:
    """How an output comes from the indices that one call gives."""

    ranked: Slot
    """The values among which the call picks."""
    axis: int | None
    """None if it picks among all of them."""
    places: Array
    """For each element of the output, its flat place in the call's indices."""
    indices_shape: tuple[int, ...]

    def _in_ranked(self, indices: Array) -> Array:
        """The flat places of the ranked values that an output's indices name."""
        shape = self.ranked.shape
        if self.axis is None:
            return indices
        axes = list(coordinates(self.places, self.indices_shape or (1,)))[: len(self.indices_shape)]
        if len(axes) == len(shape):
            del axes[self.axis]
        axes.insert(self.axis % len(shape), indices)
        return np.asarray(np.ravel_multi_index(axes, shape))

    def is_as_good(self, got: Array, exact: Array, values: Array, allowances: Array) -> Array:
        """Where an index names a value that rounding cannot tell from the right one, and is not given twice."""
        length = values.size if self.axis is None else values.shape[self.axis]
        is_in_range = (got >= 0) & (got < length)
        own, right = self._in_ranked(np.where(is_in_range, got, exact)), self._in_ranked(exact)
        values, allowances = values.ravel(), allowances.ravel()
        with np.errstate(invalid="ignore"):
            is_near = np.abs(values[own] - values[right]) <= allowances[own] + allowances[right]
        is_tied = is_near | (values[own] == values[right]) | (np.isnan(values[own]) & np.isnan(values[right]))
        return np.asarray(is_in_range & is_tied & (_times_each(own) <= _times_each(self.places)))


def _times_each(values: Array) -> Array:
    """For each element, how many have its value."""
    return np.asarray(np.bincount(values.ravel())[values])


def _only_moves(call: Call) -> bool:
    is_a_copy = traits.name_of(call.op) in ("_to_copy", "_unsafe_view", "clone")
    keeps_every_index = all(slot and slot.dtype in (torch.int32, torch.int64) for slot in call.results)
    return keeps_every_index and (is_a_copy or (call.op.is_view and call.kind is Kind.MOVES))


def _is_overwritten(program: Program, call: Call) -> bool:
    """Whether a later call may change the ranked values or the indices."""
    later = program.calls[program.calls.index(call) :]
    dtypes = {slot.dtype for slot in (*call.operands, *call.results) if slot}
    return any(slot.dtype in dtypes for one in later if one.written for slot in one.results if slot)


def pick_of(program: Program, output: Slot) -> Pick | None:
    """None unless the output holds such indices, which were at most moved or cast, and ties can tip them."""
    producers = {slot: call for call in program.calls for slot in call.results}
    indices, moves = output, list[Call]()
    while (call := producers.get(indices)) and _only_moves(call):
        indices = call.operands[0]
        moves.insert(0, call)
    if call is None or not traits.picks_by_value(call.op) or not call.decides or is_inexact(indices.dtype):
        return None
    ranked = call.arguments["self"]
    if not is_inexact(ranked.dtype) or not ranked.shape or _is_overwritten(program, call):
        return None
    numbered = torch.arange(torch.Size(indices.shape).numel()).view(indices.shape)
    only_moves = replace(program, calls=moves, given={indices: numbered}, inputs={}, outputs={"places": output})
    places = Rerun(only_moves).outputs()["places"].numpy(force=True)
    axis = call.arguments.get("dim", None if traits.name_of(call.op).startswith("arg") else -1)
    return Pick(ranked, axis, places, indices.shape)
