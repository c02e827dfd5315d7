"""Elementwise ops on two tensors, which broadcast."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from opdiff import Exact, Leeway

from ._base import Tensor, exp_underflow, finite, open_nan, torch
from ._device import function_error, relative_error_of_exp, uses_formula


def add(a: Tensor, b: Tensor) -> Exact:
    return Exact(a + b)


def total(terms: Sequence[Tensor], divisor: int = 1) -> Exact:
    """Each partial sum may be rounded to the dtype."""
    stacked = torch.stack(torch.broadcast_tensors(*terms))
    partial_sums = finite(stacked.cumsum(0)[1:]).sum(0) / divisor
    return Exact(stacked.sum(0) / divisor, finite(stacked).sum(0) / divisor / 8, stored=partial_sums / 2)


def sub(a: Tensor, b: Tensor) -> Exact:
    return Exact(a - b)


def mul(a: Tensor, b: Tensor) -> Exact:
    return Exact(a * b)


def div(a: Tensor, b: Tensor) -> Exact:
    """Integers truncate towards zero."""
    if not a.is_floating_point():
        return Exact(torch.div(a, b, rounding_mode="trunc"))
    y = a / b
    return Exact(y, y.abs() / 8 + function_error("div", b, y), stored=y / 2)  # it may be a times the reciprocal of b


def mod(a: Tensor, b: Tensor, fmod: bool) -> Exact:
    """With `fmod` the result has the sign of a, as in C, and otherwise that of b, as in Python."""
    with np.errstate(all="ignore"):  # torch's vector kernel gives NaN once a / b overflows
        return Exact(torch.as_tensor((np.fmod if fmod else np.remainder)(a.numpy(), b.numpy())))


def power(a: Tensor, b: Tensor, dtype: str) -> Exact:
    if not a.is_floating_point():
        overflows = (a.double() ** b.double()).abs() >= 2.0**63  # the wrapped value would not show it
        return Exact((a**b).long(), leeway=(Leeway(overflows, under=("onnx",)),))
    y = a**b
    # Runtimes turn the exponents 0.5 and -0.5 into roots, and IEEE 754 gives those other values at -inf and -0.
    as_root = Leeway((b.abs() == 0.5) & ((a == -math.inf) | (a == 0)), a.sqrt() ** b.sign())
    logarithm = a.abs().log()
    share = 1 + finite(b * logarithm) / 8
    if uses_formula("pow"):  # as exp(b * log(a))
        share = share + relative_error_of_exp(b * logarithm) + b.abs() * function_error("log", a.abs(), logarithm)
    return Exact(y, y.abs() * share + exp_underflow(dtype), leeway=(as_root,))


def maximum(a: Tensor, b: Tensor) -> Exact:
    y = torch.maximum(a, b)
    return Exact(y, leeway=(open_nan(y),))


def minimum(a: Tensor, b: Tensor) -> Exact:
    y = torch.minimum(a, b)
    return Exact(y, leeway=(open_nan(y),))
