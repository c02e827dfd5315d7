"""Runs a recorded program again in float64."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from . import cuda, traits
from .program import Call, Program, Slot, Untraceable, is_float8, is_inexact
from .steps import split
from .traits import Kind, Op


class OtherPath(Exception):
    """A replay takes another branch than the recorded run did, or gives a tensor another shape."""


class Refused(Exception):
    """torch refuses a call of a replay: it has no float64 kernel, or a value has left the op's domain."""


class ReplayHooks:
    """Sees each call of a replay, and may change its values. This one changes nothing."""

    may_change_shapes = False
    """Whether the replay goes on where the values give a tensor another shape, as those of `nonzero` can."""

    def arguments(self, call: Call, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments

    def result(self, call: Call, arguments: Mapping[str, Any], slot: Slot, value: Tensor) -> None:
        """It may change the value in place."""

    def number(self, call: Call, value: Any) -> None:
        """Sees what the function took out of a tensor, as `item()` does. The later calls hold the recorded number."""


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


def _laid_out(value: Tensor, slot: Slot) -> Tensor:
    """The value with its recorded strides, on which the recorded views rely."""
    if value.stride() == slot.strides or 0 in slot.strides or value.shape != slot.shape:
        return value
    return value.new_empty_strided(slot.shape, slot.strides).copy_(value)


def _argument(recorded: Any, values: Mapping[Slot, Tensor], in_own_dtype: bool) -> Any:
    if isinstance(recorded, Slot):
        return values[recorded].to(recorded.dtype) if in_own_dtype else values[recorded]
    if isinstance(recorded, (list, tuple)):
        return [_argument(item, values, in_own_dtype) for item in recorded]
    return wide(recorded) if isinstance(recorded, torch.dtype) and not in_own_dtype else recorded


def evaluate(op: Op, arguments: dict[str, Any]) -> Any:
    if "half_to_float" in arguments:
        arguments["half_to_float"] = False
    positional, keywords = split(op, arguments)
    try:
        cuda.try_on_the_cpu(op, arguments)
        returned = op(*positional, **keywords)
    except (RuntimeError, IndexError) as error:  # torch's two ways to refuse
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


def _step(call: Call, values: dict[Slot, Tensor], hooks: ReplayHooks, unused: Collection[Slot]) -> None:
    reads_bits = call.kind is Kind.READS_BITS
    arguments = {name: _argument(recorded, values, reads_bits) for name, recorded in call.arguments.items()}
    arguments = hooks.arguments(call, arguments)
    returned = evaluate(call.op, arguments)
    if call.number is not None and call.operands:
        hooks.number(call, returned)
    for slot, value in zip(call.results, tree_leaves(returned)):
        if slot is None or value is None or (slot in unused and not call.written):
            continue
        value = without_a_workspace(call.op, value, slot)
        if value.shape != slot.shape and not hooks.may_change_shapes:
            raise OtherPath(f"the shape that {call.op} gives depends on rounding")
        if reads_bits:
            value = value.to(wide(value.dtype))
        elif value.dtype != wide(slot.dtype):
            raise Untraceable(f"{call.op} gives {value.dtype} for float64 operands")
        if not call.op.is_view and not call.written:
            value = _laid_out(value, slot)
        if is_inexact(slot.dtype) and not call.op.is_view:
            hooks.result(call, arguments, slot, value)
            if is_float8(slot.dtype) or call.is_a_meant_cast:  # these are part of the function, as a quantizer is
                value.copy_(value.to(slot.dtype))
        values[slot] = value


def _check_shapes(values: Mapping[Slot, Tensor], slots: Iterable[Slot]) -> None:
    if any(values[slot].shape != slot.shape for slot in slots):
        raise OtherPath("a shape depends on rounding")


def widened(program: Program) -> dict[Slot, Tensor]:
    """The program's inputs and constants in float64."""
    return {slot: _laid_out(tensor.to(wide(slot.dtype)), slot) for slot, tensor in program.given.items()}


def replay(program: Program, given: Mapping[Slot, Tensor], hooks: ReplayHooks) -> dict[str, Tensor]:
    """The outputs for these float64 inputs and constants, which it leaves as they are."""
    changes_tensors = any(call.written for call in program.calls)
    values = {slot: _laid_out(tensor.clone(), slot) if changes_tensors else tensor for slot, tensor in given.items()}
    with torch.no_grad(), float64_by_default():
        for call in program.calls:
            try:
                _step(call, values, hooks, program.last_uses[call])
            except Refused:
                _check_shapes(values, call.operands)
                raise
            for slot in program.last_uses[call]:
                values.pop(slot, None)
    _check_shapes(values, program.outputs.values())
    return {name: values[slot] for name, slot in program.outputs.items()}
