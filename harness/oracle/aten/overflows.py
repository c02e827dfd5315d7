"""The types in which a kernel may hold the values of its reference, and the values that are too large for them."""

from __future__ import annotations

import math

import torch

from ...core import dtypes
from ...core.arithmetic import Arithmetic, eps_of
from ...core.exact import Exact
from ...graphs.graph import Graph, Node, Value
from ...references._base import finite
from ..interpreter import Hooks

_HEADROOM = 16
"""A kernel that narrows the reference's steps may also scale at another point than it does."""


def held_in(dtype: str, arithmetic: Arithmetic) -> str:
    """A float64 reference asks no more than float32 of a kernel."""
    if dtype == "float64" and arithmetic.dtype != "float64":
        dtype = "float32"
    return max(dtype, arithmetic.computes_in or dtype, key=eps_of)


def _largest_in(dtype: str, arithmetic: Arithmetic) -> float:
    """The largest magnitude that stays finite."""
    name = held_in(dtype, arithmetic)
    limits = dtypes.limits(name)
    if name == arithmetic.computes_in and dtype in ("float32", "float64"):
        return limits.max / _HEADROOM
    return limits.max * (1 + limits.eps / 4)


class Overflows(Hooks):
    """Notes whether a value is too large for the dtype in which it is held. With `are_real`, it becomes infinite."""

    def __init__(self, arithmetic: Arithmetic, are_real: bool = False) -> None:
        self.arithmetic = arithmetic
        self.are_real = are_real
        self.has_seen_one = False

    def output(self, graph: Graph, node: Node, name: str, exact: Exact) -> Value:
        value: torch.Tensor = exact.value
        if not node.computation or exact.dtype not in dtypes.ALL_FLOATS or not value.numel():
            return value
        largest = _largest_in(exact.dtype, self.arithmetic)
        if self.are_real:
            return torch.where(value.abs() > largest, value * math.inf, value)
        self.has_seen_one |= float(finite(value).max()) > largest
        return value
