"""One call of a torch function as a builder. It reaches a worker as a pickle."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .torch_calls import real_view


@dataclass(frozen=True)
class Place:
    """Stands for a tensor among a call's arguments."""

    index: int
    is_on_the_host: bool = False
    """Whether the op wants it there, wherever the other tensors are."""

    def __repr__(self) -> str:
        return f"x{self.index}"


class SameDevice:
    """Stands for the device of the call's first tensor."""


def _filled(template: Any, tensors: Sequence[Tensor]) -> Any:
    if isinstance(template, Place):
        return tensors[template.index].cpu() if template.is_on_the_host else tensors[template.index]
    if template is SameDevice:
        return tensors[0].device
    if type(template) in (list, tuple):
        return type(template)([_filled(item, tensors) for item in template])
    return template


def _real_tensors(returned: Any) -> list[Tensor]:
    if isinstance(returned, Tensor):
        return [real_view(returned)]
    if isinstance(returned, (list, tuple)):
        return [tensor for item in returned for tensor in _real_tensors(item)]
    return []


@dataclass(frozen=True)
class TorchCall:
    function: Callable[..., Any]
    positional: tuple[Any, ...]
    keywords: Mapping[str, Any]
    wanted: tuple[int, ...] | None = None
    """The places of the results that count, if not all do."""

    def __str__(self) -> str:
        arguments = [*map(repr, self.positional), *(f"{name}={value!r}" for name, value in self.keywords.items())]
        return f"({', '.join(arguments)})"

    def outputs(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        keywords = {name: _filled(value, tensors) for name, value in self.keywords.items()}
        returned = self.function(*_filled(self.positional, tensors), **keywords)
        if self.wanted and isinstance(returned, (list, tuple)):
            returned = [returned[place] for place in self.wanted]
        return _real_tensors(returned)

    def __call__(self, library: object, *tensors: Tensor) -> list[Tensor]:
        return self.outputs(tensors)


@dataclass(frozen=True)
class GradientCall:
    """It takes the call's tensors and then a gradient for each of `of_outputs`, and gives those for `of_inputs`."""

    call: TorchCall
    of_inputs: tuple[int, ...]
    of_outputs: tuple[int, ...]

    def __str__(self) -> str:
        return f"the gradients of {self.call}"

    def forward(self, tensors: Sequence[Tensor], varied: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """`varied` take the places of the tensors that get a gradient."""
        replaced = dict(zip(self.of_inputs, varied))
        outputs = self.call.outputs([replaced.get(index, tensor) for index, tensor in enumerate(tensors)])
        return tuple(outputs[index] for index in self.of_outputs)

    def outputs(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        upstream = tuple(tensors[-len(self.of_outputs) :])
        varied = [tensors[index] for index in self.of_inputs]
        if torch.compiler.is_compiling():  # it does not trace autograd.grad
            _, backward = torch.func.vjp(lambda *moved: self.forward(tensors, moved), *varied)[:2]
            return list(backward(upstream))
        with torch.enable_grad():
            leaves = [tensor.detach().requires_grad_() for tensor in varied]
            return list(torch.autograd.grad(self.forward(tensors, leaves), leaves, upstream, materialize_grads=True))

    def __call__(self, library: object, *tensors: Tensor) -> list[Tensor]:
        return self.outputs(tensors)
