"""What a recording on a GPU needs: ops that have float64 forms, and no call that ends the CUDA context."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only

from ...worker.torch_devices import device_of, tensors_in, with_global_switches
from . import traits
from .traits import Op, split

_aten = torch.ops.aten
_ATTENTION = _aten.scaled_dot_product_attention.default
_FUSED_ON_A_GPU = (_aten.gru_cell.default, _aten.lstm_cell.default, _aten.rms_norm.default)
"""On a GPU these become kernels that the CPU lacks, or that take a default from the dtype."""
_RECURRENT = [
    overload for op in (_aten.gru, _aten.lstm, _aten.rnn_relu, _aten.rnn_tanh) for overload in (op.data, op.input)
]
_CHECKED_ARGUMENTS = (*traits.INDEX_ARGUMENTS, "repeats")
_CHECKING_OPS = ("_assert_async", "binary_cross_entropy", "masked_scatter")


def _on_the_cpu(op: Op, *args: Any, **kwargs: Any) -> Any:
    device = device_of(tensors_in((args, kwargs)))
    args, kwargs = tree_map_only(Tensor, Tensor.cpu, (args, kwargs))
    return tree_map_only(Tensor, lambda result: result.to(device), op(*args, **kwargs))


def _recurrent(op: Op, *args: Any) -> Any:
    """Autocast takes cuDNN's recurrent layers to float16, whatever its own dtype."""
    if torch.is_autocast_enabled("cuda"):
        args = tree_map_only(Tensor, lambda x: x.half() if x.is_floating_point() else x, args)
    return _on_the_cpu(op, *args)


def _opened_attention(*args: Any, **kwargs: Any) -> Any:
    with sdpa_kernel(SDPBackend.MATH):
        return _ATTENTION.decompose(*args, **kwargs)


def _whole_attention(*args: Any, **kwargs: Any) -> Any:
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):  # the user may have chosen a GPU's kernel
        return _on_the_cpu(_ATTENTION, *args, **kwargs)


@contextmanager
def calls_as_on_a_cpu(opens_attention: bool) -> Iterator[None]:
    """Inside it, the ops that a GPU would fuse make the CPU's calls, between copies to and from the host.

    With `opens_attention`, attention stays on the GPU, as its plain formula.
    The ops are replaced below autocast and above autograd. The backward pass stays in the caller's thread.
    """
    kernels = {op: partial(_on_the_cpu, op) for op in _FUSED_ON_A_GPU}
    kernels |= {op: partial(_recurrent, op) for op in _RECURRENT}
    kernels[_ATTENTION] = partial(_opened_attention if opens_attention else _whole_attention)
    had_cudnn = torch.backends.cudnn.enabled
    with with_global_switches():
        torch.backends.cudnn.enabled = False
    try:
        with torch.library._scoped_library("aten", "IMPL") as library, torch.autograd.set_multithreading_enabled(False):
            for op, kernel in kernels.items():
                library.impl(op, kernel, "AutogradCUDA")
            yield
    finally:
        with with_global_switches():
            torch.backends.cudnn.enabled = had_cudnn


def try_on_the_cpu(op: Op, arguments: Mapping[str, Any]) -> None:
    """Raises what the CPU raises for an index or a value out of range. On a GPU that would end the context."""
    checks_floats = traits.name_of(op) in _CHECKING_OPS
    if not checks_floats and arguments.keys().isdisjoint(_CHECKED_ARGUMENTS):
        return
    places = tensors_in([arguments[name] for name in _CHECKED_ARGUMENTS if name in arguments])
    if op.namespace != "aten" or not (checks_floats or any(not one.is_floating_point() for one in places)):
        return

    def on_the_cpu(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point() and not checks_floats:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
        return tensor.to("cpu", copy=True)

    if any(tensor.is_cuda for tensor in tensors_in(dict(arguments))):
        positional, keywords = split(op, tree_map_only(Tensor, on_the_cpu, dict(arguments)))
        with suppress(NotImplementedError):
            op(*positional, **keywords)
