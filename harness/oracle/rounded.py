"""The rounded run: each node in float64, and its result then really rounded to its dtype.

It shares no kernel with any backend, so what it gives is honest, however its roundings lean.
"""

from __future__ import annotations

from collections.abc import Callable

from ..core import dtypes
from ..core.exact import Exact
from ..graphs.graph import Graph, Node, Value
from ..graphs.values import in_the_form_of, in_torch, is_float
from ..references._base import torch
from .interpreter import Hooks


class Rounded(Hooks):
    purpose = "the rounded run"

    def __init__(self, held_in: Callable[[str], str]) -> None:
        """`held_in` gives the type in which the device holds tensors of a dtype."""
        self.held_in = held_in

    def may_overflow(self, name: str) -> bool:
        """An overflow is no rounding, so by default a value that is too large stays as it is."""
        return False

    def output(self, graph: Graph, node: Node, name: str, exact: Exact) -> Value:
        value: Value = exact.value
        if exact.dtype not in dtypes.ALL_FLOATS or not (is_float(value) or torch.is_tensor(value)):
            return value
        values = in_torch(value)
        rounded = values.to(getattr(torch, self.held_in(exact.dtype))).double()
        return in_the_form_of(value, rounded if self.may_overflow(name) else values.where(rounded.isinf(), rounded))
