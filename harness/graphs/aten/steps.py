"""An ATen call as a function of values: what it changes in place is an operand, and then a result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import Any

from .program import Call, Slot, leaves_of_kind
from .traits import Op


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


@cache
def _positional_names(op: Op) -> list[str]:
    return [declared.name for declared in op._schema.arguments if not declared.kwarg_only]


def split(op: Op, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The positional arguments and the keywords. One that follows a default which is left out must be a keyword."""
    keywords = dict(arguments)
    return [keywords.pop(name) for name in takewhile(arguments.__contains__, _positional_names(op))], keywords
