"""The arguments of one call, as the user gives them, and the name of the check that they make."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import (
    TreeSpec,
    keystr,
    tree_any,
    tree_flatten_with_path,
    tree_leaves,
    tree_map_only,
    tree_unflatten,
)

from ...core import dtypes
from ...core.errors import UsageError, unknown
from ...graphs.aten.arrays import as_torch
from ...worker.layouts import Layout, Order, laid_out, order_in_memory, values_under
from ...worker.torch_calls import Function, wraps_others
from ...worker.torch_tensors import dtype_name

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


def arguments_from(function: Function, examples: Any) -> Arguments:
    """The examples are a tuple of positional arguments, a dictionary of keywords, or one tensor."""
    examples = tree_map_only(np.ndarray, as_torch, examples)
    if isinstance(examples, Mapping):
        arguments = Arguments.of({}, examples)
    else:
        listed_examples = examples if isinstance(examples, (tuple, list)) else [examples]
        arguments = Arguments.of(dict(zip(_parameter_names(function, len(listed_examples)), listed_examples)), {})
    if not arguments.tensors:
        raise UsageError("inputs holds no tensor; give the arguments of one call, as in inputs=(q, k, v)")
    for name, values in arguments.tensors.items():
        if wraps_others(values):
            raise UsageError(f"{name} is a {type(values).__name__}; inputs takes only plain tensors")
    orders = {name: order for name, values in arguments.tensors.items() if (order := order_in_memory(values))}
    on_the_cpu = frozenset(name for name, values in arguments.tensors.items() if values.is_cpu)
    is_mixed = len(on_the_cpu) < len(arguments.tensors)
    return replace(arguments, orders=orders, on_the_host=on_the_cpu if is_mixed else frozenset())


def dtype_of_examples(examples: Any) -> str:
    names = (str(leaf.dtype).removeprefix("torch.") for leaf in tree_leaves(examples) if hasattr(leaf, "dtype"))
    return next((name for name in names if name in dtypes.ALL_FLOATS), "float32")


def _parameter_names(function: Function, count: int) -> list[str]:
    try:
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except ValueError:  # torch's builtins have none
        signature = inspect.Signature()
    names = [name for name, one in signature.parameters.items() if one.kind <= one.POSITIONAL_OR_KEYWORD]
    return [names[index] if index < len(names) else f"input{index}" for index in range(count)]


def in_dtype(examples: Arguments, dtype: str) -> Arguments:
    """The tensors on the CPU. The floats that have the first one's dtype get this one, unless one has it already.

    A module's weights are its parameters themselves, which are cast with the module.
    """
    tensors = {name: values.detach().cpu().contiguous() for name, values in examples.tensors.items()}
    given = {name: tensors[name] for name in examples.given_tensors}
    floats = [values.dtype for values in given.values() if dtype_name(values) in dtypes.ALL_FLOATS]
    wanted = getattr(torch, dtype)
    if floats and wanted not in floats and wanted.is_floating_point:
        tensors |= {name: values.to(wanted) for name, values in given.items() if values.dtype == floats[0]}
    return examples.changed(tensors)
