"""An ATen call as a function of values: what it changes in place is an operand, and then a result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .program import Call, Slot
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


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """The argument with each leaf of this kind changed."""
    if isinstance(value, (list, tuple)):
        return [mapped(item, kind, change) for item in value]
    return change(value) if isinstance(value, kind) else value


def split(op: Op, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The positional arguments and the keywords. One that follows a default which is left out must be a keyword."""
    positional = []
    for declared in op._schema.arguments:
        if declared.kwarg_only or declared.name not in arguments:
            break
        positional.append(declared.name)
    return [arguments[name] for name in positional], {k: v for k, v in arguments.items() if k not in positional}
