"""Makes a recorded call again in float64."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from . import cuda, traits
from .program import Slot
from .steps import split
from .traits import Op


class OtherPath(Exception):
    """The recorded calls give no one answer: a run branches otherwise, changes a shape or writes a place twice."""


class Refused(Exception):
    """torch refuses a call: it has no float64 kernel, or a value has left the op's domain."""


def wide(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


@contextmanager
def float64_by_default() -> Iterator[None]:
    """The default dtype is that of a quotient of integers, and of a factory that names none."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def evaluate(op: Op, arguments: dict[str, Any]) -> Any:
    if "half_to_float" in arguments:
        arguments["half_to_float"] = False
    positional, keywords = split(op, arguments)
    try:
        cuda.try_on_the_cpu(op, arguments)
        returned = op(*positional, **keywords)
    except (RuntimeError, IndexError, AssertionError) as error:  # an op that is written in Python asserts
        raise Refused(f"{op} fails in float64: {error}") from error
    if traits.name_of(op) == "_efficientzerotensor":  # it has no memory
        return torch.zeros(returned.shape, dtype=returned.dtype, device=returned.device)
    return returned.zero_() if "empty" in traits.name_of(op) else returned


def writes_a_place_twice(op: Op, arguments: Mapping[str, Any]) -> bool:
    """For a call that overwrites by index: whether fewer places change than it has values."""
    if traits.unpools(op):
        written = evaluate(op, {**arguments, "self": torch.ones_like(arguments["self"])})
        return bool(written.count_nonzero() < arguments["self"].numel())
    source = next((name for name in ("values", "source", "src") if name in arguments), None)
    if source is None or arguments[source].numel() <= 1:
        return False
    target = arguments["self"]
    marks = {"self": torch.zeros_like(target), source: torch.ones_like(arguments[source])}
    if source == "values":
        count = torch.ops.aten.index(target, arguments["indices"]).numel()
    else:
        count = arguments["index" if source == "src" else source].numel()
    return bool(evaluate(op, {**arguments, **marks}).count_nonzero() < count)


def without_a_workspace(op: Op, value: Tensor, slot: Slot) -> Tensor:
    """A result that the recorded kernel left empty stays so. Only its float64 kernel needs it, as a workspace."""
    is_a_workspace = 0 in slot.shape and value.numel() > 0 and torch.Tag.dynamic_output_shape not in op.tags
    return value.new_empty(slot.shape) if is_a_workspace else value
