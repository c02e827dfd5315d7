"""Calls a kernel or a reference, and names what it gives: its outputs, and the gradients of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core import dtypes
from ..core.names import places_among
from ..graphs.aten.arrays import as_torch
from ..inputs.for_calls.sample import Arguments
from ..worker.returned import Leaf, leaves_of
from ..worker.torch_calls import Function, changed_label, gradient_label, real_view, upstream_for
from ..worker.torch_tensors import dtype_name

Place = Callable[[str, Tensor], Tensor]
"""Gives the tensor that a function gets for these named values."""

UPSTREAM = "upstream"
"""The name of the gradients that flow into a function's outputs."""


@dataclass(frozen=True)
class Gradients:
    """The inputs whose gradients are checked."""

    inputs: tuple[str, ...]
    optional: frozenset[str]
    """Those for which a kernel need not give one."""
    changed: frozenset[str]
    """Those that may be changed in place, which autograd allows only on a copy."""
    updated: frozenset[str]
    """Those of them that are outputs too."""
    seed: int


def _leaves_from(function: Function, arguments: Arguments) -> list[Leaf]:
    positional, keywords = arguments.unpacked()
    if not arguments.weights:
        return leaves_of(function(*positional, **keywords))
    assert isinstance(function, torch.nn.Module)
    weights = {name: arguments.values[name] for name in arguments.weights}
    return leaves_of(torch.func.functional_call(function, weights, tuple(positional), keywords))


def output_names_of(function: Function, arguments: Arguments) -> list[str]:
    return [leaf.name for leaf in _leaves_from(function, arguments)]


def outputs_of(function: Function, arguments: Arguments, names: Sequence[str] = ()) -> dict[str, Tensor]:
    """A kernel's outputs come in the order of the reference's, which have these `names`."""
    leaves = _leaves_from(function, arguments)
    if len(names) == len(leaves):
        leaves = [leaves[place] for place in places_among(names, [leaf.name for leaf in leaves])]
    return {
        f"output {index}": leaf.value if isinstance(leaf.value, Tensor) else as_torch(leaf.value)
        for index, leaf in enumerate(leaves)
    }


def with_gradients(
    function: Function, arguments: Arguments, gradients: Gradients, place: Place, names: Sequence[str] = ()
) -> dict[str, Tensor]:
    """An optional gradient that the function does not give is left out, and any other is zeros."""
    with torch.enable_grad():
        leaves = {name: arguments.values[name].detach().requires_grad_() for name in gradients.inputs}
        tracked = arguments.changed(leaves)
        copies = {name: tracked.values[name].clone() for name in gradients.changed & tracked.tensors.keys()}
        outputs = outputs_of(function, tracked.changed(copies), names)
        ends = {label: real_view(output) for label, output in outputs.items() if output.requires_grad}
        if not ends:
            raise RuntimeError("no output has a gradient; wrap the kernel in a torch.autograd.Function")
        upstream = [place(UPSTREAM, upstream_for(label, end, gradients.seed)) for label, end in ends.items()]
        # A backward pass may reuse the memory of an output that it saved.
        outputs = {label: output.detach().clone() for label, output in outputs.items()}
        outputs |= {changed_label(name): copies[name].detach().clone() for name in sorted(gradients.updated)}
        found = torch.autograd.grad(list(ends.values()), list(leaves.values()), upstream, allow_unused=True)
    for (name, leaf), gradient in zip(leaves.items(), found):
        if gradient is not None:
            outputs[gradient_label(name)] = gradient
        elif name not in gradients.optional:
            outputs[gradient_label(name)] = torch.zeros_like(leaf)
    return outputs


def differentiable_inputs(function: Function, arguments: Arguments, changed: Collection[str]) -> Iterator[str]:
    """The float inputs that the function's outputs depend on, as far as autograd can follow."""
    for name, values in arguments.tensors.items():
        if dtype_name(values) not in dtypes.ALL_FLOATS:
            continue
        alone = Gradients((name,), frozenset([name]), frozenset(changed), updated=frozenset(), seed=0)
        try:
            outputs = with_gradients(function, arguments, alone, lambda _, upstream: upstream)
        except RuntimeError:  # torch has no derivative for it, or no output depends on it
            continue
        if gradient_label(name) in outputs:
            yield name
