"""Softmax and its relatives."""

from __future__ import annotations

from opdiff import Exact

from ._base import Tensor, exp_underflow, finite, growth, torch


def softmax(x: Tensor, dim: int, dtype: str) -> Exact:
    y = torch.softmax(x, dim)
    if not x.numel():
        return Exact(y)
    # The rounding of x - max x is an absolute error in the exponent, and so a relative one in y.
    scale = y * (1 + finite(x - x.amax(dim, keepdim=True)) + growth(x.shape[dim]))
    return Exact(y, scale, leeway=(exp_underflow(y, dtype),))
