"""Softmax and its relatives."""

from __future__ import annotations

import math

from opdiff import Exact, Leeway

from ._base import Tensor, exp_underflow, finite, growth, torch
from ._device import Sums, error_of_log_near_one, function_error, relative_error_of_exp, sum_error
from ._effort import wants_values_only


def _sum_growth(x: Tensor, dim: int) -> float:
    return growth(x.shape[dim]) * (1 + sum_error(Sums.REDUCTIONS))


def softmax(x: Tensor, dim: int, dtype: str) -> Exact:
    y = torch.softmax(x, dim)
    if not x.numel() or wants_values_only():
        return Exact(y)
    # The rounding of x - max x is an absolute error in the exponent, and so a relative one in y.
    shifted = x - x.amax(dim, keepdim=True)
    scale = y * (1 + finite(shifted) + _sum_growth(x, dim) + relative_error_of_exp(shifted))
    scale = scale + function_error("div", 1 / y.amax(dim, keepdim=True), y)
    # Beside +inf, ONNX's formula gives 0, and the same formula with the maximum taken out gives NaN.
    beside_inf = (x.amax(dim, keepdim=True) == math.inf) & (x < math.inf)
    return Exact(y, scale + exp_underflow(dtype), leeway=(Leeway(beside_inf, 0.0, under=("onnx",)),))


def log_softmax(x: Tensor, dim: int) -> Exact:
    y = torch.log_softmax(x, dim)
    if not x.numel() or wants_values_only():
        return Exact(y)
    # As x - logsumexp(x), it rounds at the size of x, however small the result.
    sizes = finite(x) + finite(x.amax(dim, keepdim=True)) + finite(y)
    return Exact(y, sizes / 8 + 1 + _sum_growth(x, dim) + error_of_log_near_one())
