"""Other calls of a torch model, which show a branch, a size or a number that was baked in."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ... import inputs
from ...core.errors import UsageError
from ...graphs.aten.arrays import as_array, as_torch
from ...graphs.aten.file import CallLost, TorchModel
from ...graphs.aten.program import Program
from ...worker.torch_calls import ModelCall
from ..roles import is_named_as_a_mask, masks_beside
from .axes import Size, counts_up, resized, sizes_in, with_its_integers
from .edges import shifted
from .refilling import LOUD, Refiller
from .sample import Arguments
from .segments import is_index, segments_in

_OTHER_FLOATS = (3.0, 0.5, 0.25)
"""Factors. A compiler treats a number as a constant at first, as a variable once it has changed, and then caches."""
_BRANCHING_CLASSES = (inputs.negative, inputs.positive, inputs.tiny, LOUD)
_A_FEW_MORE = 3
_MANY_TIMES = 8
_LONG = 264
_LIGHT_WORK = 2e9

Lengths = Callable[[int], Sequence[int]]
"""The lengths to try in the place of one, best first."""


def _detached(arguments: Arguments) -> Arguments:
    return arguments.changed({name: x.detach() for name, x in arguments.tensors.items()})


def call_with(arguments: Arguments, gradients: Sequence[str] = ()) -> ModelCall:
    positional, keywords = _detached(arguments).unpacked()
    names, on_the_host = tuple(arguments.tensors), arguments.on_the_host
    return ModelCall(tuple(positional), keywords, names, gradients=tuple(gradients), on_the_host=on_the_host)


@dataclass(frozen=True)
class NamedCall:
    name: str
    arguments: Arguments


def _path_of(program: Program) -> tuple[object, ...]:
    return tuple(call.op for call in program.calls)


def _is_a_mask(name: str, values: Tensor) -> bool:
    return is_named_as_a_mask(name) and values.ndim > 0 and not values.is_floating_point()


def _padded(mask: Tensor) -> Tensor:
    padded, length = mask.clone(), mask.shape[-1]
    padding = length // 4
    padded[..., length - padding :] = 0
    return padded


def _growth(arguments: Arguments, examples: Arguments) -> float:
    """How many times as large the tensor that grew most has become."""
    return max(values.numel() / max(examples.tensors[name].numel(), 1) for name, values in arguments.tensors.items())


class LaterCalls:
    """Makes calls that the model's own code takes. Apart from other masks, they give NaN only if the examples do."""

    def __init__(self, model: TorchModel, examples: Arguments, first: Program, seed: int) -> None:
        self.model = model
        self.examples = examples
        self.first = first
        self.refiller = Refiller(_detached(examples), (), seed)

    def _tried(self, arguments: Arguments, may_give_nan: bool = False) -> Program | None:
        try:
            program = self.model.recorded(call_with(arguments)).program
        except CallLost as error:
            self.model.lost_calls.append(f"a call with generated inputs ({arguments}) was left out: {error}")
            return None
        except UsageError:
            return None
        return program if may_give_nan or self.first.gives_nan or not program.gives_nan else None

    def _takes(self, arguments: Arguments) -> bool:
        return self._tried(arguments) is not None

    def _free_integers(self) -> dict[str, Tensor]:
        """The integer tensors that are neither masks nor segments."""
        segments = {one.name for one in segments_in(self.examples)}
        return {
            name: values
            for name, values in self.examples.tensors.items()
            if is_index(values) and not _is_a_mask(name, values) and name not in segments
        }

    def _shuffled_integers(self) -> dict[str, Tensor]:
        return {name: shifted(values) for name, values in self._free_integers().items() if not counts_up(values)}

    def _refilled(self, input_class: inputs.InputClass, has_one_sign: bool = False) -> Arguments:
        refilled = self.refiller.refilled_with(self.examples, input_class, has_one_sign)
        return refilled.changed(self._shuffled_integers()).in_layout()

    def _smaller_integers(self) -> dict[str, Tensor]:
        """Halved, so that lengths are others and indices come twice. A single 0 or 1 grows instead."""
        smaller = {}
        for name, values in self._free_integers().items():
            are_positions = counts_up(values) and name not in self.first.indexing_inputs
            if not are_positions:
                halved = torch.where(values > 1, values // 2, values)
                smaller[name] = values + 1 if values.numel() == 1 and torch.equal(halved, values) else halved
        return smaller

    def _with_other_integers(self) -> NamedCall | None:
        """A padded mask, smaller integers, and the other value of each flag."""
        tensors = self.examples.tensors
        masks = {name: _padded(values) for name, values in tensors.items() if _is_a_mask(name, values)}
        flags = {
            name: ~values for name, values in tensors.items() if values.dtype is torch.bool and values.numel() == 1
        }
        for changes in (masks | flags | self._smaller_integers(), masks):
            if changes and self._takes(self.examples.changed(changes)):
                return NamedCall(f"another {', '.join(changes)}", self.examples.changed(changes))
        return None

    def _of_other_branches(self) -> Iterator[NamedCall]:
        floats = {name: values.detach() for name, values in self.examples.tensors.items() if values.is_floating_point()}
        if floats:
            yield NamedCall("negated values", self.examples.changed({name: -x for name, x in floats.items()}))
            yield from (NamedCall(f"{one.name} values", self._refilled(one)) for one in _BRANCHING_CLASSES)

    def with_other_values(self) -> Iterator[NamedCall]:
        """Ordinary floats, other integers, and a call for each other path through the model that some floats find."""
        paths = {_path_of(self.first)}
        for has_one_sign in (False, True):
            ordinary = self._refilled(inputs.normal, has_one_sign)
            if program := self._tried(ordinary):
                paths.add(_path_of(program))
                yield NamedCall("other values", ordinary)
                break
        if call := self._with_other_integers():
            yield call
        if not self.first.follows_its_floats:
            return
        for call in self._of_other_branches():
            program = self._tried(call.arguments)
            if program and _path_of(program) not in paths:
                paths.add(_path_of(program))
                yield call

    def with_other_masks(self) -> Iterator[NamedCall]:
        tensors = self.examples.tensors
        for name, masks in masks_beside({name: as_array(x) for name, x in tensors.items()}):
            changes = {name: as_torch(mask) for name, mask in masks.items()}
            if self._tried(self.examples.changed(changes), may_give_nan=True):
                yield NamedCall(name, self.examples.changed(changes))

    def with_other_numbers(self, names: Collection[str]) -> Iterator[NamedCall]:
        values = {name: self.examples.values[name] for name in names}
        floats = {name: value for name, value in values.items() if type(value) is float}
        changes: list[Mapping[str, Any]] = [
            *({name: (value or 0.25) * factor for name, value in floats.items()} for factor in _OTHER_FLOATS),
            *({name: value + more for name, value in values.items() if type(value) is int} for more in (1, 2)),
            {name: not value for name, value in values.items() if type(value) is bool},
        ]
        for change in filter(None, changes):
            arguments = self.examples.changed(change)
            if self._takes(arguments):
                yield NamedCall(", ".join(f"{name}={value!r}" for name, value in change.items()), arguments)

    def free_sizes(self) -> list[Size]:
        return sizes_in(self.examples, self._takes)[0]

    def _resized(self, sizes: Sequence[Size], lengths_for: Lengths, most_work: float) -> Arguments:
        arguments = self.examples
        for size in sizes:
            before = size.length_in(self.examples)
            for length in filter(None, lengths_for(before)):
                other = resized(arguments, with_its_integers(size, arguments), length)
                if other and self.first.work * _growth(other, self.examples) <= most_work and self._takes(other):
                    arguments = other
                    break
        return arguments

    def with_other_sizes(self, sizes: Sequence[Size], far_too: bool) -> Iterator[NamedCall]:
        """A little longer; with `far_too` also half as long and, for a small model, many times as long."""
        plans: list[tuple[Lengths, float]] = [(lambda n: (n + min(n, _A_FEW_MORE), 2 * n), math.inf)]
        if far_too:
            plans += [
                (lambda n: (n // 2,), math.inf),
                (lambda n: (max(_MANY_TIMES * n, _LONG), _MANY_TIMES * n), _LIGHT_WORK),
            ]
        for lengths_for, most_work in plans:
            arguments = self._resized(sizes, lengths_for, most_work)
            if arguments is not self.examples:
                shapes = ", ".join(f"{name} {list(values.shape)}" for name, values in arguments.tensors.items())
                yield NamedCall(shapes, arguments)
