"""Mathematical functions of one value."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opdiff import Exact, Leeway, dtypes

from ._base import Tensor, exp_underflow, finite, rounded, torch
from .activations import open_nan


def _in_numpy(function: np.ufunc, x: Tensor) -> Tensor:
    with np.errstate(all="ignore"):
        return torch.as_tensor(function(x.numpy()))


def _relative(function: np.ufunc) -> Callable[[Tensor], Exact]:
    """A function that math libraries get right to a few ulps of its value, on the whole range.

    numpy computes it: torch's vector kernels overflow early on some, also in float64.
    """

    def reference(x: Tensor) -> Exact:
        y = _in_numpy(function, x)
        return Exact(y, y)

    return reference


log, sqrt, reciprocal, tanh = map(_relative, (np.log, np.sqrt, np.reciprocal, np.tanh))
acosh, asinh, atanh = map(_relative, (np.arccosh, np.arcsinh, np.arctanh))


def erf(x: Tensor) -> Exact:
    # Vector kernels use 1 - p(t) * exp(-x^2), which cancels near zero: its error is a few ulps of 1 everywhere.
    return Exact(torch.erf(x), torch.erf(x).abs() + 1 / 3)


def exp(x: Tensor, dtype: str) -> Exact:
    y = torch.exp(x)
    # Computed as 2^(x / ln 2), the rounding of that product is a relative error of |x| ulps.
    return Exact(y, y * (1 + finite(x) / 16) + exp_underflow(dtype))


def _periodic(y: Tensor, x: Tensor) -> Exact:
    return Exact(y, y.abs() + finite(x).clamp(max=1) / 4)  # near a zero, the reduced argument's error remains


def sin(x: Tensor) -> Exact:
    return _periodic(_in_numpy(np.sin, x), x)


def cos(x: Tensor) -> Exact:
    return _periodic(_in_numpy(np.cos, x), x)


def neg(x: Tensor) -> Exact:
    return Exact(-x)


def absolute(x: Tensor) -> Exact:
    return Exact(x.abs())


def floor(x: Tensor) -> Exact:
    return Exact(x.floor())


def round_half_even(x: Tensor) -> Exact:
    return Exact(x.round())


def clip(x: Tensor, low: float | None, high: float | None, dtype: str) -> Exact:
    """If low is above high, high wins."""
    y = x if low is None else torch.maximum(x, rounded(torch.as_tensor(np.asarray(low)), dtype))
    y = y if high is None else torch.minimum(y, rounded(torch.as_tensor(np.asarray(high)), dtype))
    if not dtypes.is_float(dtype):
        return Exact(y)
    top = dtypes.limits(dtype).max  # in ONNX, a bound that is left out is the largest finite value
    return Exact(y, leeway=(open_nan(x), Leeway(y.isinf(), y.clamp(-top, top), under=("onnx",))))


def cast(x: Tensor, to: str) -> Exact:
    """A float becomes an integer by truncation, and no format says what one out of range becomes."""
    if x.is_floating_point() and np.issubdtype(dtypes.numpy_dtype(to), np.integer):
        limits = np.iinfo(to)
        inside = (x.trunc() >= limits.min) & (x.trunc() < limits.max + 1.0)
        return Exact(torch.where(inside, x, 0.0).long(), dtype=to, leeway=(Leeway(~inside),))
    return Exact(rounded(x, to), dtype=to)


def cast_pair(x: Tensor, through: str, dtype: str) -> Exact:
    there = cast(x, through)
    return Exact(cast(there.value, dtype).value, leeway=there.leeway)
