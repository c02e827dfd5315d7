"""The exact run of a program, and what it shows of each call: overflow, underflow, and casts that round nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...core import dtypes
from ...core.arithmetic import Arithmetic, eps_of
from ...core.errors import OutsideDomain
from ...graphs.aten import traits
from ...graphs.aten.program import Call, Slot, Untraceable, is_float8
from ...graphs.aten.replay import OtherPath, ReplayHooks, writes_a_place_twice
from ...graphs.aten.traits import Kind
from ...worker.torch_calls import real_view

_FIRST_FEW = 16
_HEADROOM = 16
"""A kernel that narrows the reference's steps may also scale at another point than it does."""


def held_in(dtype: torch.dtype, arithmetic: Arithmetic) -> str:
    """The type in which a kernel may hold a value that the reference holds in this one."""
    name = str(dtype.to_real()).removeprefix("torch.")
    if name == "float64" and arithmetic.dtype != "float64":
        name = "float32"
    return max(name, arithmetic.computes_in or name, key=eps_of)


def _largest_in(dtype: torch.dtype, arithmetic: Arithmetic) -> float:
    """The largest magnitude that stays finite."""
    name = held_in(dtype, arithmetic)
    limits = dtypes.limits(name)
    if name == arithmetic.computes_in and dtype.itemsize > 2:
        return limits.max / _HEADROOM
    return limits.max * (1 + limits.eps / 4)


def _is_a_mask(values: Tensor) -> bool:
    """Whether it holds only zeros and ones. An error in those would be multiplied by the likes of 1e38."""
    if values.is_complex() or not values.numel():
        return False
    first_few = values[(0,) * (values.ndim - 1)].reshape(-1)[:_FIRST_FEW]
    return all(bool(((part == 0) | (part == 1)).all()) for part in (first_few, values))


class Survey(ReplayHooks):
    """Watches the exact run."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic
        self.overflows = False
        self.differentiates_a_softmax = False
        self.smallest: dict[Slot, float] = {}
        """The least magnitude in each result, zeros apart."""
        self.held_exactly: set[Slot] = set()
        """The results of casts and factories whose dtype holds all their values."""
        self.masks: set[tuple[Call, str]] = set()

    def arguments(self, call: Call, arguments: dict[str, Any]) -> dict[str, Any]:
        self.differentiates_a_softmax |= traits.differentiates_a_softmax(call.op)
        if traits.overwrites_by_index(call.op, arguments) and writes_a_place_twice(call.op, arguments):
            raise OutsideDomain("the reference writes to one index twice")
        if call.kind is not Kind.COMPUTES:
            return arguments
        for name, value in arguments.items():
            if isinstance(value, Tensor) and name not in call.rounded and _is_a_mask(value):
                self.masks.add((call, name))
        return arguments

    def result(self, call: Call, arguments: Mapping[str, Any], slot: Slot, value: Tensor) -> None:
        if call.kind not in (Kind.COMPUTES, Kind.STORES) or not value.numel():
            return
        sizes = real_view(value).abs().nan_to_num_(0.0, 0.0)
        self.overflows |= float(sizes.max()) > _largest_in(slot.dtype, self.arithmetic)
        self.smallest[slot] = float(sizes.masked_fill_(sizes == 0, math.inf).min())
        if call.kind is Kind.STORES and not call.rounded and torch.equal(value.to(slot.dtype).to(value.dtype), value):
            self.held_exactly.add(slot)

    def number(self, call: Call, value: Any) -> None:
        if isinstance(value, (float, complex)) and call.rounded:
            raise Untraceable("it takes a computed number out of a tensor, as item() does; keep it a tensor")
        if value != call.number and value == value:
            raise OtherPath("the branch that it takes depends on rounding")


class Overflowing(ReplayHooks):
    """Makes each value infinite that is too large for the dtype in which it is held."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic

    def result(self, call: Call, arguments: Mapping[str, Any], slot: Slot, value: Tensor) -> None:
        parts = real_view(value)
        parts.copy_(torch.where(parts.abs() > _largest_in(slot.dtype, self.arithmetic), parts * math.inf, parts))


class RoundedCalls(ReplayHooks):
    """The rounded run, which really rounds each result to its dtype. An overflow is no rounding, and is left out."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic

    def result(self, call: Call, arguments: Mapping[str, Any], slot: Slot, value: Tensor) -> None:
        if call.kind in (Kind.COMPUTES, Kind.STORES) and not is_float8(slot.dtype) and not value.is_conj():
            parts = real_view(value)
            rounded = parts.to(getattr(torch, held_in(slot.dtype, self.arithmetic))).to(parts.dtype)
            parts.copy_(torch.where(rounded.isinf(), parts, rounded))
