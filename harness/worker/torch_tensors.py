"""To and from torch's tensors. torch loads on first use."""

from __future__ import annotations

from typing import Any

from ..core.tensor import Tensor, storage
from .backend import Spec

_SCALAR_TYPES = {"float16": "Half", "bfloat16": "BFloat16", "float32": "Float", "float64": "Double"}
_SCALAR_TYPES |= {"int8": "Char", "uint8": "Byte", "int16": "Short", "int32": "Int", "int64": "Long"}


def scalar_type(dtype: str) -> str:
    """The name by which the error messages of torch and ExecuTorch call a dtype."""
    return _SCALAR_TYPES.get(dtype, dtype)


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def zeros_for(spec: Spec, device: str | None = None) -> Any:
    """An example of an input, for a tracer or an exporter."""
    import torch

    return torch.zeros(spec.shape, dtype=getattr(torch, spec.dtype), device=device)


def to_torch(tensor: Tensor, device: str = "cpu") -> Any:
    import torch

    dtype = getattr(torch, tensor.dtype)
    if not tensor.array.size:  # numpy gives it strides of 0, which ExecuTorch does not take
        return torch.empty(tensor.array.shape, dtype=dtype, device=device)
    # A copy, so that a kernel that works in place cannot change what the reference sees.
    return torch.from_numpy(tensor.array.copy()).view(dtype).to(device)


def from_torch(tensor: Any) -> Tensor:
    import torch

    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"an output is a {type(tensor).__name__}, not a torch tensor")
    name = dtype_name(tensor)
    return Tensor(name, tensor.detach().cpu().resolve_neg().view(getattr(torch, storage(name))).numpy(force=True))
