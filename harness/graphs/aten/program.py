"""One run of a torch function, as a list of ATen calls on numbered tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from ...core.errors import UsageError
from ...core.model_details import Origin
from . import traits
from .traits import Kind, Op

Leaf = TypeVar("Leaf")

_ELEMENTS_PER_CALL = 10_000
"""A call's overhead takes about as long as computing so many elements."""
_PRODUCTS_PER_ELEMENT = 32


class Untraceable(UsageError):
    """A function cannot be run again in float64, so no allowance can be derived from it."""

    def __init__(self, reason: str, is_random: bool = False) -> None:
        super().__init__(f"no allowance can be derived from the reference: {reason}")
        self.reason = reason
        self.is_random = is_random


class RecordingFault(Exception):
    """A fault of opdiff's while it recorded a function. It must not be taken for an exception of the function's."""


def leaves_of_kind(argument: Any, kind: type[Leaf]) -> list[Leaf]:
    return [
        item for item in (argument if isinstance(argument, (list, tuple)) else [argument]) if isinstance(item, kind)
    ]


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor of the run, without its values."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_cpu: bool = True

    @classmethod
    def like(cls, tensor: Tensor) -> Slot:
        return cls(tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.is_cpu)


@dataclass(frozen=True, eq=False)
class Call:
    op: Op
    arguments: Mapping[str, Any]
    """By their names in the op's schema, with a `Slot` for each tensor."""
    results: Sequence[Slot | None]
    kind: Kind
    terms: int
    rounded: frozenset[str]
    """The arguments that hold results of arithmetic, and so have errors of their own."""
    compound: frozenset[str]
    """Those of them that are more than an input times a number."""
    number: Any = None
    """What it returned, if that is a Python number."""
    origin: Origin | None = None

    @cached_property
    def operands(self) -> list[Slot]:
        return [slot for name in self.arguments for slot in self.slots_of(name)]

    def slots_of(self, name: str) -> list[Slot]:
        return leaves_of_kind(self.arguments.get(name), Slot)

    @cached_property
    def written(self) -> list[str]:
        """The arguments that it changes in place."""
        return traits.written_by(self.op, self.arguments)

    @property
    def changed(self) -> list[Slot]:
        """The tensors in those arguments."""
        return [slot for name in self.written for slot in self.slots_of(name)]

    @property
    def is_a_meant_cast(self) -> bool:
        return self.kind is Kind.QUANTIZES and traits.name_of(self.op) == "_to_copy"

    @property
    def quantizes(self) -> bool:
        return self.kind is Kind.QUANTIZES or any(slot and is_float8(slot.dtype) for slot in self.results)

    @property
    def decides(self) -> bool:
        """Whether an error in an operand can tip its result."""
        gives_integers = any(slot and not is_inexact(slot.dtype) for slot in self.results)
        return self.kind is Kind.RANKS or (bool(self.rounded) and (gives_integers or self.quantizes))


def moving_call(op: Op, arguments: Mapping[str, object], result: Slot | None) -> Call:
    """A call that opdiff adds itself, and that only moves values."""
    return Call(op, arguments, [result], Kind.MOVES, 1, frozenset(), frozenset())


@dataclass(frozen=True)
class Program:
    calls: Sequence[Call]
    given: Mapping[Slot, Tensor]
    """The inputs and the constants, as they were before the run."""
    inputs: Mapping[str, Slot]
    outputs: Mapping[str, Slot]
    as_written: Mapping[str, Tensor]
    """The outputs that the function itself gave."""
    computed: frozenset[str]
    """The outputs that are results of arithmetic."""
    changed_inputs: frozenset[str]

    @cached_property
    def whole_numbers(self) -> frozenset[str]:
        """The outputs that are whole by their definition, as a floor is."""
        last_writers = {slot: call for call in self.calls for slot in call.results}
        is_changed = any(call.written for call in self.calls)
        writers = {label: last_writers.get(slot) for label, slot in self.outputs.items() if not is_changed}
        return frozenset(
            label for label, call in writers.items() if call and traits.gives_whole_numbers(call.op, call.arguments)
        )

    @cached_property
    def picks(self) -> bool:
        """Whether it uses the index of a value that rounding can put in another rank."""
        picking = (call for call in self.calls if traits.picks_by_value(call.op) and call.decides)
        used = {*self.outputs.values(), *(slot for call in self.calls for slot in call.operands)}
        return any(call.results[-1] in used for call in picking)

    @cached_property
    def has_steps(self) -> bool:
        """Whether a small error can tip a result by a whole step."""
        return self.picks or any(call.quantizes and call.decides for call in self.calls)

    @cached_property
    def follows_its_floats(self) -> bool:
        """Whether a float input decides a branch, a number or a shape, so that the calls hold for its values only."""
        reached = {slot for slot in self.inputs.values() if is_inexact(slot.dtype)}
        for call in self.calls:
            if reached.isdisjoint(call.operands):
                continue
            takes_a_mask = any(slot.dtype is torch.bool and slot in reached for slot in call.operands)
            has_such_a_shape = torch.Tag.dynamic_output_shape in call.op.tags
            if call.number is not None or (has_such_a_shape and (takes_a_mask or traits.name_of(call.op) != "index")):
                return True
            reached.update(slot for slot in call.results if slot)
        return False

    @cached_property
    def indexing_inputs(self) -> frozenset[str]:
        """The inputs whose values, as they are, serve as places in another tensor."""
        indices: set[Slot] = set()
        for call in reversed(self.calls):
            if call.kind in (Kind.MOVES, Kind.STORES) and indices.intersection(call.results):
                indices.update(call.operands)
            indices.update(slot for name in traits.INDEX_ARGUMENTS for slot in call.slots_of(name))
        return frozenset(name for name, slot in self.inputs.items() if slot in indices)

    @property
    def gives_nan(self) -> bool:
        return any(bool((output != output).any()) for output in self.as_written.values())

    @property
    def work(self) -> float:
        """A measure of the time that one run takes, in elements."""
        work = float(sum(tensor.numel() for tensor in self.given.values()))
        for call in self.calls:
            elements = 0 if call.op.is_view else sum(torch.Size(slot.shape).numel() for slot in call.results if slot)
            products = elements * call.terms if call.op.overloadpacket.__name__ != "convolution_backward" else elements
            work += _ELEMENTS_PER_CALL + elements
            if traits.factors_of(call.op):
                work += products / _PRODUCTS_PER_ELEMENT
        return work


def real_dtype(slot: Slot) -> str:
    """The name of its dtype; for a complex one, that of its parts."""
    return str(slot.dtype.to_real()).removeprefix("torch.")


def real_shape(slot: Slot) -> tuple[int, ...]:
    return (*slot.shape, 2) if slot.dtype.is_complex else slot.shape


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1
