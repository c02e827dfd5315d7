"""Mathematical functions of one value."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opdiff import Exact, Leeway, dtypes
from opdiff.core.arithmetic import assumed

from ._base import Tensor, exp_underflow, finite, open_nan, rounded, torch
from ._device import function_error, undocumented, uses_formula, working_eps


def _in_numpy(function: np.ufunc, x: Tensor) -> Tensor:
    with np.errstate(all="ignore"):
        return torch.as_tensor(function(x.numpy()))


def _of_a_library(
    function: np.ufunc, name: str, scale: Callable[[Tensor, Tensor], Tensor] = lambda x, y: y.abs()
) -> Callable[[Tensor], Exact]:
    """A function that math libraries get right to a few ulps of its `scale`, by default of its value.

    numpy computes it: torch's vector kernels overflow early on some, also in float64.
    """

    def reference(x: Tensor) -> Exact:
        y = _in_numpy(function, x)
        return Exact(y, scale(x, y) + function_error(name, x, y))

    return reference


log, sqrt = _of_a_library(np.log, "log"), _of_a_library(np.sqrt, "sqrt")
reciprocal, tanh = _of_a_library(np.reciprocal, "div"), _of_a_library(np.tanh, "tanh")
asin, atan = _of_a_library(np.arcsin, "asin"), _of_a_library(np.arctan, "atan")
expm1, log1p = _of_a_library(np.expm1, "expm1"), _of_a_library(np.log1p, "log1p")
acos = _of_a_library(np.arccos, "acos", lambda x, y: y.abs() + 1 / 3)  # as pi / 2 - asin(x), it cancels near 1


def _of_an_exponential(x: Tensor, y: Tensor) -> Tensor:
    """Computed as 2^(x / ln 2), the rounding of that product is a relative error of |x| ulps."""
    return y.abs() * (1 + finite(x) / 16)


sinh, cosh = _of_a_library(np.sinh, "sinh", _of_an_exponential), _of_a_library(np.cosh, "cosh", _of_an_exponential)


def _as_log_of_root(name: str, x: Tensor, y: Tensor, shift: float) -> Exact:
    """On a device that defines the function as log(x + sqrt(x * x + shift)), it has the errors of those steps."""
    if not uses_formula(name):
        return Exact(y, y)
    radicand, argument = x * x + shift, y.exp()
    root = radicand.sqrt()
    moved_root = (radicand + working_eps() * (x * x + radicand)).sqrt() - root + function_error("sqrt", radicand, root)
    share = (moved_root + working_eps() * argument) / argument
    largest = dtypes.limits(assumed().working_dtype).max
    is_lost = ~(share < 1) | (radicand > largest)  # the sum cancels to nothing, or the square overflows
    return Exact(y, y.abs() - torch.log1p(-share) + function_error("log", argument, y), leeway=(Leeway(is_lost),))


def asinh(x: Tensor) -> Exact:
    return _as_log_of_root("asinh", x, _in_numpy(np.arcsinh, x), 1.0)


def acosh(x: Tensor) -> Exact:
    return _as_log_of_root("acosh", x, _in_numpy(np.arccosh, x), -1.0)


def atanh(x: Tensor) -> Exact:
    y = _in_numpy(np.arctanh, x)
    if not uses_formula("atanh"):
        return Exact(y, y)
    ratio = (1 + x) / (1 - x)  # of which it is half the logarithm
    error = 2 * working_eps() + function_error("div", 1 - x, torch.ones_like(x)) + function_error("log", ratio, 2 * y)
    return Exact(y, y.abs() + error / 2)


def erf(x: Tensor) -> Exact:
    # Vector kernels use 1 - p(t) * exp(-x^2), which cancels near zero: its error is a few ulps of 1 everywhere.
    return Exact(torch.erf(x), torch.erf(x).abs() + 1 / 3)


def exp(x: Tensor, dtype: str) -> Exact:
    y = torch.exp(x)
    return Exact(y, _of_an_exponential(x, y) + exp_underflow(dtype) + function_error("exp", x, y))


def _periodic(function: np.ufunc, name: str) -> Callable[[Tensor], Exact]:
    def reference(x: Tensor) -> Exact:
        y = _in_numpy(function, x)
        scale = y.abs() + finite(x).clamp(max=1) / 4  # near a zero, the reduced argument's error remains
        return Exact(y, scale + function_error(name, x, y), leeway=undocumented(name, x))

    return reference


sin, cos = _periodic(np.sin, "sin"), _periodic(np.cos, "cos")


def tan(x: Tensor) -> Exact:
    y = _in_numpy(np.tan, x)
    # An error of the reduced argument is multiplied by the slope.
    return Exact(y, y.abs() + finite(x).clamp(max=1) / 4 * (1 + y * y), leeway=undocumented("sin", x))


def sign(x: Tensor) -> Exact:
    return Exact(x.sign(), leeway=(open_nan(x),))


def ceil(x: Tensor) -> Exact:
    return Exact(x.ceil())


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
        as_in_torch = x.to(getattr(torch, to)).long()  # so that an export's exact run is its original's
        return Exact(as_in_torch, dtype=to, leeway=(Leeway(~inside),))
    nearest = rounded(x, to)
    if assumed().casts_to_nearest or not dtypes.is_float(to):
        return Exact(nearest, dtype=to)
    towards_x = torch.where(x > nearest, np.inf, -np.inf)
    with np.errstate(all="ignore"):
        other = np.nextafter(dtypes.cast(nearest.numpy(), to), dtypes.cast(towards_x.numpy(), to))
    return Exact(nearest, dtype=to, leeway=(Leeway(x != nearest, dtypes.widen(np.asarray(other))),))


def cast_pair(x: Tensor, through: str, dtype: str) -> Exact:
    there = cast(x, through)
    return Exact(cast(there.value, dtype).value, leeway=there.leeway)
