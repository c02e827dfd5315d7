"""What all references share. torch loads on first use, so that importing a case imports no runtime."""

from __future__ import annotations

import math
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opdiff import Leeway, dtypes

__all__ = ["Tensor", "exp_underflow", "finite", "growth", "open_nan", "repeats", "rounded", "smallest_normal", "torch"]

if TYPE_CHECKING:
    import torch
    from torch import Tensor
else:

    class _Torch:
        def __getattr__(self, name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            found = vars(self)[name] = getattr(import_module("torch"), name)
            return found

    torch, Tensor = _Torch(), Any


def growth(terms: int) -> float:
    """How the error of a sum grows with its length, beside its largest partial sum: roundings add up like a walk."""
    return math.sqrt(terms) / 8


def repeats(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    """More growth for the terms that equal another: they all round the same way, so their errors add up in full."""
    if not dims:
        return torch.zeros(())
    ends = tuple(range(-len(dims), 0))
    rows = x.movedim(dims, ends).flatten(ends[0])
    return (rows.sort().values.diff() == 0).sum(-1).reshape(x.sum(dims, keepdim=True).shape).double() / 128


def finite(x: Tensor) -> Tensor:
    """The magnitudes, with 0 for NaN and infinities, which would otherwise spread through a scale."""
    return x.abs().nan_to_num_(0.0, 0.0)


def open_nan(x: Tensor) -> Leeway:
    """ONNX does not say what a maximum or a minimum makes of NaN."""
    return Leeway(x.isnan(), under=("onnx",))


def exp_underflow(dtype: str) -> float:
    """A scale for the bottom of exp's range, where vector kernels flush terms of twice the least normal number."""
    limits = dtypes.limits("float64" if dtype == "float64" else "float32")
    return limits.smallest_normal / limits.eps / 8


def smallest_normal(dtype: str) -> float:
    """Below it a rounding costs as much as at it, so it is the least that a stored intermediate counts for."""
    return dtypes.limits(dtype).smallest_normal


def rounded(x: Tensor, dtype: str) -> Tensor:
    """The nearest value of the dtype, as float64 or int64."""
    return torch.from_numpy(dtypes.rounded(x.numpy(), dtype))
