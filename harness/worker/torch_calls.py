"""One call of a user's torch model, made in the same way where it is recorded and where a backend runs it."""

from __future__ import annotations

import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from .returned import leaves_of
from .torch_devices import copied_to, tensors_in

Function: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class ModelCall:
    positional: tuple[Any, ...]
    keywords: Mapping[str, Any]
    names: tuple[str, ...]
    """The names of its tensors, in their order."""
    changed: tuple[str, ...] = ()
    """The arguments and buffers that the model changes, which are outputs too."""
    gradients: tuple[str, ...] = ()
    """The arguments and parameters whose gradients are outputs too."""
    on_the_host: frozenset[str] = frozenset()
    """The tensors that stay on the CPU wherever the model runs."""
    shared: frozenset[tuple[str, str]] = frozenset()
    """Each output that lies in an argument's memory in eager mode, with that argument."""

    @property
    def tensors(self) -> dict[str, Tensor]:
        return dict(zip(self.names, tensors_in((self.positional, self.keywords)), strict=True))

    def with_tensors(self, tensors: Mapping[str, Tensor]) -> ModelCall:
        """The same call with these tensors. It keeps its own for the other names."""
        replaced = iter([tensors.get(name, own) for name, own in self.tensors.items()])
        positional, keywords = tree_map_only(Tensor, lambda _: next(replaced), (self.positional, self.keywords))
        return replace(self, positional=positional, keywords=keywords)

    def to(self, device: torch.device) -> ModelCall:
        """The same call, with copies on the device of the tensors that are elsewhere."""
        tensors = self.tensors
        elsewhere = {name: x for name, x in tensors.items() if x.device != device and name not in self.on_the_host}
        on_the_host = {name: tensors[name].cpu() for name in self.on_the_host}
        return self.with_tensors((copied_to(elsewhere, device) if elsewhere else {}) | on_the_host)


def changed_label(name: str) -> str:
    """The label of an input that is changed in place, which makes it an output too."""
    return f"changed {name}"


def gradient_label(name: str) -> str:
    return f"gradient of {name}"


def real_view(tensor: Tensor) -> Tensor:
    """A complex tensor as pairs of reals, and any other as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def upstream_for(label: str, output: Tensor, seed: int) -> Tensor:
    """Random gradients, which depend only on the seed and on the output's label, shape and dtype."""
    values = np.random.default_rng([seed, zlib.crc32(label.encode())]).standard_normal(output.shape, np.float32)
    with _disable_current_modes():  # to a recording they are a constant, which is rounded already
        return torch.from_numpy(np.asarray(values)).to(output.device, output.dtype)


def same_bits(first: Tensor, second: Tensor) -> bool:
    if first.is_meta:  # it has none
        return True
    first, second = (one.detach().clone(memory_format=torch.contiguous_format).view(-1) for one in (first, second))
    return torch.equal(real_view(first).view(torch.uint8), real_view(second).view(torch.uint8))


def storage_of(tensor: Tensor) -> int:
    """What its views share. It is no address, since a gradient that is known to be zero has none."""
    return int(tensor.untyped_storage()._cdata)


def wraps_others(tensor: Tensor | type) -> bool:
    """Whether its subclass promises to compute only by ops on the tensors inside it, as torchao's do."""
    return hasattr(tensor, "__tensor_flatten__")


def bytes_of(storage: torch.UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def sharing_memory(outputs: Mapping[str, Tensor], arguments: Mapping[str, Tensor]) -> frozenset[tuple[str, str]]:
    return frozenset(
        (label, name)
        for label, output in outputs.items()
        for name, argument in arguments.items()
        if output.numel() and storage_of(output) == storage_of(argument)
    )


def module_of(model: Function) -> Module:
    """The module that holds a model's weights; an empty one for a plain function."""
    owner = getattr(model, "__self__", model)
    return owner if isinstance(owner, Module) else Module()


def state_of(model: Function) -> dict[str, Tensor]:
    module = module_of(model)
    return {f"self.{name}": tensor for name, tensor in (*module.named_parameters(), *module.named_buffers())}


@contextmanager
def attributes_restored(model: Function) -> Iterator[None]:
    """Afterwards each module has the attributes, buffers, parameters and hooks that it had, whatever the call did."""
    modules = module_of(model).modules()
    tables = [
        table for one in modules for table in (vars(one), *vars(one).values()) if type(table) in (dict, OrderedDict)
    ]
    before = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, entries in zip(tables, before):
            table.clear()
            table.update(entries)


def _returned_tensors(returned: Any) -> dict[str, Tensor]:
    """A Python number counts as a tensor."""
    return {f"output {index}": torch.as_tensor(leaf.value) for index, leaf in enumerate(leaves_of(returned))}


def _with_gradients(runnable: Function, model: Function, call: ModelCall) -> tuple[ModelCall, dict[str, Tensor]]:
    """Also gives the call with the tensors that the model got. It may change only copies of autograd's leaves."""
    tracked = {name: x.detach().requires_grad_() for name, x in call.tensors.items() if name in call.gradients}
    call = call.with_tensors({name: x.clone() if name in call.changed else x for name, x in tracked.items()})
    outputs = _returned_tensors(runnable(*call.positional, **call.keywords))
    leaves = {name: tensor for name, tensor in (state_of(model) | tracked).items() if name in call.gradients}
    ends = {label: real_view(output) for label, output in outputs.items() if output.requires_grad}
    upstream = [upstream_for(label, end, seed=0) for label, end in ends.items()]
    found = torch.autograd.grad(list(ends.values()), list(leaves.values()), upstream, materialize_grads=True)
    return call, outputs | dict(zip(map(gradient_label, leaves), found))


def model_outputs(runnable: Function, model: Function, call: ModelCall) -> dict[str, Tensor]:
    """`runnable` is the model, or a compiled form of it. It gets the call's own tensors."""
    with torch.set_grad_enabled(bool(call.gradients)):
        if call.gradients:
            call, outputs = _with_gradients(runnable, model, call)
        else:
            outputs = _returned_tensors(runnable(*call.positional, **call.keywords))
    afterwards = call.tensors | state_of(model) if call.changed else {}
    return outputs | {changed_label(name): afterwards[name] for name in call.changed}


class Functional(Module):
    """A call as an exporter wants it: tensors in, tensors out, and nothing changed in place."""

    def __init__(self, model: Function, call: ModelCall) -> None:
        super().__init__()
        self.owner = module_of(model)
        self.training = False
        self._given = model, call

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        model, call = self._given
        call = call.with_tensors(
            {name: x.clone() if name in call.changed else x for name, x in zip(call.names, tensors)}
        )
        with attributes_restored(model):
            for name, tensor in state_of(model).items():
                if name in call.changed:
                    path, _, buffer = name.removeprefix("self").rpartition(".")
                    self.owner.get_submodule(path.removeprefix("."))._buffers[buffer] = tensor.clone()
            outputs = _returned_tensors(model(*call.positional, **call.keywords))
            afterwards = call.tensors | state_of(model)
        return tuple(map(real_view, (*outputs.values(), *(afterwards[name] for name in call.changed))))
