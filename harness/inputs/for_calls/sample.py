"""The arguments of one call of a kernel, and the name of the check that they make."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, keystr, tree_any, tree_flatten_with_path, tree_unflatten

from ...core.errors import unknown
from ...worker.layouts import Layout, Order, laid_out, values_under

Shapes = Mapping[str, Sequence[int]]
"""The shapes of some tensors, by their names."""

NORMAL = "normal"
"""The input class of ordinary values."""


def _holds_no_tensor(value: Any) -> bool:
    return not tree_any(lambda leaf: isinstance(leaf, Tensor), value)


def check_known(kind: str, names: Iterable[str], valid: Collection[str]) -> None:
    if misspelt := sorted(set(names).difference(valid)):
        raise unknown(kind, misspelt[0], valid)


def as_id(name: str) -> str:
    """A name, such as `fc.weight` or `xs[0]`, as it can stand in a check's id."""
    return re.sub(r"[^\w-]+", "_", name).strip("_")


@dataclass(frozen=True)
class _Parameter:
    structure: TreeSpec
    leaves: tuple[str, ...]
    is_positional: bool


@dataclass(frozen=True)
class Arguments:
    """Each tensor has a name of its own, also inside a list or a dictionary. The tensors are never changed."""

    values: Mapping[str, Any]
    parameters: Mapping[str, _Parameter]
    weights: tuple[str, ...] = ()
    """The values that are no arguments, but stand in for a module's parameters of the same names."""
    orders: Mapping[str, Order] = field(default_factory=dict)
    """For the tensors whose examples are not contiguous, the order in which a call gets their axes in memory."""
    on_the_host: frozenset[str] = frozenset()
    """The tensors whose examples are on the CPU beside others on an accelerator, as lengths often are."""

    @classmethod
    def of(cls, positional: Mapping[str, Any], keywords: Mapping[str, Any]) -> Arguments:
        values: dict[str, Any] = {}
        parameters = {}
        for name, value in {**positional, **keywords}.items():
            leaves, structure = tree_flatten_with_path(value, _holds_no_tensor)
            named = {name + keystr(path): leaf for path, leaf in leaves}
            values |= named
            parameters[name] = _Parameter(structure, tuple(named), name in positional)
        return cls(values, parameters)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.values.items() if isinstance(value, Tensor)}

    @property
    def given_tensors(self) -> dict[str, Tensor]:
        """The tensors that a caller passes, which leaves out a module's weights."""
        return {name: values for name, values in self.tensors.items() if name not in self.weights}

    def changed(self, values: Mapping[str, Any]) -> Arguments:
        return replace(self, values={**self.values, **values})

    def to(self, device: torch.device) -> Arguments:
        return self.changed({name: x.to(device) for name, x in self.tensors.items() if name not in self.on_the_host})

    def placed(self, name: str, values: Tensor, layout: Layout | None = None) -> tuple[Tensor, Tensor]:
        """The tensor that a call gets for these values of the named argument, and the buffer of which it is a view."""
        return laid_out(values, layout.kind if layout and layout.tensor == name else None, self.orders.get(name))

    def in_layout(self, layout: Layout | None = None) -> Arguments:
        """Copies of the tensors, as they lie in memory for a call."""
        return self.changed({name: self.placed(name, values, layout)[0] for name, values in self.tensors.items()})

    def unpacked(self) -> tuple[list[Any], dict[str, Any]]:
        """The positional arguments and the keywords."""
        positional, keywords = [], {}
        for name, parameter in self.parameters.items():
            value = tree_unflatten([self.values[leaf] for leaf in parameter.leaves], parameter.structure)
            if parameter.is_positional:
                positional.append(value)
            else:
                keywords[name] = value
        return positional, keywords

    def __str__(self) -> str:
        def shown(value: Any) -> str:
            return str(list(value.shape)) if isinstance(value, Tensor) else repr(value)

        return ", ".join(f"{name}={shown(value)}" for name, value in self.values.items())


class Role(Enum):
    USUAL = auto()
    BASE = auto()
    """The checks of layouts and of state start from it."""
    SIZE = auto()
    """It is there for its shapes, and may be large."""
    VARIED = auto()
    """It was made from another sample."""


@dataclass(frozen=True)
class Sample:
    variant: str
    input_class: str
    dtype: str
    arguments: Arguments
    role: Role = Role.USUAL
    layout: Layout | None = None
    optional: tuple[str, ...] = ()
    """Those of its tensors that other samples do without."""

    @property
    def part(self) -> str:
        """Its part of a check's id."""
        return self.variant if self.variant == self.input_class else f"{self.variant}.{self.input_class}"

    @property
    def seen_tensors(self) -> dict[str, Tensor]:
        """The values that the kernel sees in each tensor. Only a broadcast layout changes them."""
        return {name: values_under(self.layout, name, values) for name, values in self.arguments.tensors.items()}

    def varied(self, name: str, values: Mapping[str, Any], layout: Layout | None = None) -> Sample:
        arguments = self.arguments.changed(values)
        return replace(self, input_class=as_id(name), arguments=arguments, role=Role.VARIED, layout=layout)
