"""An ATen call as a function of values, in which what it changes in place is a result, and its run in float64."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import cuda, products, traits
from .program import Call, Slot, leaves_of_kind
from .traits import Op, split


@dataclass(frozen=True)
class View:
    """One call on the way from a tensor to a view of it."""

    op: Op
    arguments: Mapping[str, Any]
    """Without the tensor, which is its first."""
    result: int | None
    """Which of its results, if it has several."""
    slot: Slot
    call: Call


@dataclass(frozen=True)
class StepOperand:
    """Stands for a tensor among a step's arguments."""

    place: int
    """Among the node's inputs."""
    views: tuple[View, ...] | None = None
    """If the call needs the tensor's memory, the input is its base, and these lead from there to the tensor."""


@dataclass(frozen=True, eq=False)
class Step:
    op: Op
    arguments: Mapping[str, Any]
    operands: Sequence[Slot]
    results: Sequence[Slot | None]
    """What the op returns. None stands for what is no new tensor."""
    written: Sequence[int]
    """The places of the operands that it changes. Their new values follow its results."""
    call: Call

    @property
    def outputs(self) -> list[Slot | None]:
        return [*self.results, *(self.operands[place] for place in self.written)]

    def places_of(self, name: str) -> list[int]:
        """The places, among the operands, of the tensors in this argument."""
        return [operand.place for operand in leaves_of_kind(self.arguments.get(name), StepOperand)]

    def argument_at(self, place: int) -> str:
        return next(name for name in self.arguments if place in self.places_of(name))


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """The argument with each leaf of this kind changed."""
    if isinstance(value, (list, tuple)):
        return [mapped(item, kind, change) for item in value]
    return change(value) if isinstance(value, kind) else value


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
    form = products.float64_form(op)
    try:
        cuda.try_on_the_cpu(op, arguments)
        returned = form(arguments) if form else op(*positional, **keywords)
    except (RuntimeError, IndexError, AssertionError) as error:  # an op that is written in Python asserts
        raise Refused(f"{op} fails in float64: {error}") from error
    if traits.name_of(op) == "_efficientzerotensor":  # it has no memory
        return torch.zeros(returned.shape, dtype=returned.dtype, device=returned.device)
    return returned.zero_() if traits.leaves_its_result_unwritten(op) else returned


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
