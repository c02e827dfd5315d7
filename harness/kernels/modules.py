"""Prepares a reference or a kernel that is a torch module."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import filterfalse

import torch
from torch.nn import Module

from ..core.errors import UsageError
from ..inputs.for_calls.sample import Arguments
from ..worker.torch_calls import Function, wraps_others


def with_shared_weights(examples: Arguments, reference: Function, kernel: Function) -> Arguments:
    """Where both are modules with the same parameters, those are inputs too: they get other values, and gradients."""
    if not isinstance(reference, Module) or not isinstance(kernel, Module):
        return examples
    weights, kernels_weights = dict(reference.named_parameters()), dict(kernel.named_parameters())
    if weights.keys() != kernels_weights.keys() or weights.keys() & examples.values.keys():
        return examples
    if any(map(wraps_others, (*weights.values(), *kernels_weights.values()))):
        return examples
    pairs = ((weight, kernels_weights[name]) for name, weight in weights.items())
    if not all(torch.equal(own.cpu().double(), other.cpu().double()) for own, other in pairs):
        return examples
    return replace(examples.changed(weights), weights=tuple(weights))


@contextmanager
def moved_to(functions: Iterable[Function], dtype: str, device: torch.device) -> Iterator[None]:
    """For a while, the modules among these are on the device, with their parameters in the dtype under test.

    It changes the tensors themselves, so that a kernel which reads the reference's weights sees the same ones.
    """
    modules = [function for function in functions if isinstance(function, Module)]
    tensors = [tensor for module in modules for tensor in (*module.parameters(), *module.buffers())]
    before = {tensor: tensor.data for tensor in tensors if not wraps_others(tensor)}
    wanted = getattr(torch, dtype)
    try:
        for module in modules:
            is_cast = wanted.is_floating_point and all(weight.dtype != wanted for weight in module.parameters())
            for weight in filter(wraps_others, module.parameters()):
                if is_cast or weight.device.type != device.type:
                    kind = type(weight).__name__
                    raise UsageError(f"a {kind} cannot be cast or moved; build its module in {dtype} on {device}")
            for weight in filterfalse(wraps_others, module.parameters()):
                weight.data = weight.data.to(device, wanted if is_cast and weight.is_floating_point() else None)
            for buffer in filterfalse(wraps_others, module.buffers()):
                is_a_statistic = is_cast and buffer.is_floating_point() and _has_weights_beside(module, buffer)
                buffer.data = buffer.data.to(device, wanted if is_a_statistic else None, copy=True)
        yield
    finally:
        for tensor, data in before.items():
            tensor.data = data


def _has_weights_beside(module: Module, buffer: torch.Tensor) -> bool:
    """A norm's statistics must have its weights' dtype, while a table of frequencies should stay precise."""
    owners = [one for one in module.modules() if any(own is buffer for own in one.buffers(recurse=False))]
    return any(True for owner in owners for _ in owner.parameters(recurse=False))
