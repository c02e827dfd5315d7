"""Softmax and its relatives."""

from __future__ import annotations

import math

from opdiff import Exact, Leeway

from ._base import Tensor, exp_underflow, finite, growth, torch


def softmax(x: Tensor, dim: int, dtype: str) -> Exact:
    y = torch.softmax(x, dim)
    if not x.numel():
        return Exact(y)
    # The rounding of x - max x is an absolute error in the exponent, and so a relative one in y.
    scale = y * (1 + finite(x - x.amax(dim, keepdim=True)) + growth(x.shape[dim]))
    # Beside +inf, ONNX's formula gives 0, and the same formula with the maximum taken out gives NaN.
    beside_inf = (x.amax(dim, keepdim=True) == math.inf) & (x < math.inf)
    return Exact(y, scale + exp_underflow(dtype), leeway=(Leeway(beside_inf, 0.0, under=("onnx",)),))


def log_softmax(x: Tensor, dim: int) -> Exact:
    y = torch.log_softmax(x, dim)
    if not x.numel():
        return Exact(y)
    # As x - logsumexp(x), it rounds at the size of x, however small the result.
    return Exact(y, (finite(x) + finite(x.amax(dim, keepdim=True)) + finite(y)) / 8 + 1 + growth(x.shape[dim]))
