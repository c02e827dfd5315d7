"""Activation functions."""

from __future__ import annotations

import math
from dataclasses import replace

from opdiff import Exact, Leeway

from ._base import Tensor, open_nan, rounded, smallest_normal, torch
from ._device import function_error, underflow

# Formulas such as (1 + tanh(x / 2)) / 2 and log(1 + exp(x)) pass through 1, and so err by a few ulps of 1.
_NEAR_ONE = 1 / 3


def _gated(x: Tensor, gate: Tensor) -> Exact:
    """x times a gate in [0, 1], whose error is absolute. At -inf its formula gives NaN and its limit 0: both pass."""
    return Exact(x * gate, x.abs(), leeway=(Leeway(x == -math.inf, 0.0),))


def gelu(x: Tensor, approximate: str) -> Exact:
    # erfc and sigmoid keep the left tail exact, where the kernels' 1 + erf and 1 + tanh cancel.
    if approximate == "tanh":
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
        gate, device_error = torch.sigmoid(2 * inner), function_error("tanh", inner, inner.tanh())
    else:
        gate, device_error = torch.erfc(-x / math.sqrt(2)) / 2, 0.0
    half = x.abs() / 2  # the factor on 1 + erf and on 1 + tanh
    exact = _gated(x, gate)
    return replace(exact, scale=exact.scale + half * device_error, step_scale=half)


def silu(x: Tensor) -> Exact:
    """ONNX has it as two nodes up to opset 23, so the gate may be rounded."""
    exact = _gated(x, torch.sigmoid(x))
    return Exact(exact.value, exact.scale, stored=exact.value / 2, leeway=exact.leeway)


def mish(x: Tensor) -> Exact:
    return _gated(x, torch.tanh(softplus(x).value))


def hard_swish(x: Tensor) -> Exact:
    exact = _gated(x, ((x + 3) / 6).clamp(0, 1))
    return replace(exact, scale=exact.scale + 1.5 * underflow())  # x / 6 may be taken first, and tripled


def relu(x: Tensor) -> Exact:
    return Exact(x.clamp(min=0), leeway=(open_nan(x),))


def leaky_relu(x: Tensor, alpha: float) -> Exact:
    y = torch.where(x < 0, alpha * x, x)
    return Exact(y, y / 8, stored=torch.where(x < 0, y / 2, 0.0))  # alpha may be held in the dtype


def elu(x: Tensor, alpha: float) -> Exact:
    y = torch.where(x < 0, alpha * torch.expm1(x), x)
    return Exact(y, y.abs() + (x < 0) * abs(alpha) * _NEAR_ONE)  # it is defined by exp(x) - 1


def celu(x: Tensor, alpha: float) -> Exact:
    y = x.clamp(min=0) + (alpha * torch.expm1(x / alpha)).clamp(max=0)
    return Exact(y, y.abs() + (x < 0) * abs(alpha) * _NEAR_ONE, leeway=(open_nan(x),))


def selu(x: Tensor, alpha: float, gamma: float) -> Exact:
    unscaled = elu(x, alpha)
    y = gamma * unscaled.value
    return Exact(y, abs(gamma) * unscaled.scale, stored=y)  # the constants may be held in the dtype


def prelu(x: Tensor, slope: Tensor) -> Exact:
    return Exact(torch.where(x < 0, slope * x, x))


def hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Exact:
    terms = (alpha * x).abs().clamp(max=1 + abs(beta)) + abs(beta)
    return Exact((alpha * x + beta).clamp(0, 1), terms / 4, stored=terms, leeway=(open_nan(x),))


def softsign(x: Tensor) -> Exact:
    divisor = 1 + x.abs()
    y = x / divisor
    return Exact(y, y.abs() + function_error("div", divisor, y), stored=y / 2, leeway=(Leeway(x.isinf(), x.sign()),))


def _at_a_threshold(x: Tensor, threshold: float, dtype: str) -> Leeway:
    """A kernel may hold the threshold in the dtype, and then judges the one value between the two otherwise."""
    held = rounded(torch.tensor(threshold, dtype=torch.float64), dtype)
    return Leeway((x == held) & (held != threshold))


def thresholded_relu(x: Tensor, alpha: float, dtype: str) -> Exact:
    return Exact(torch.where(x > alpha, x, 0.0), leeway=(open_nan(x), _at_a_threshold(x, alpha, dtype)))


def shrink(x: Tensor, threshold: float, bias: float, dtype: str) -> Exact:
    y = torch.where(x < -threshold, x + bias, torch.where(x > threshold, x - bias, 0.0))
    leeway = (open_nan(x), _at_a_threshold(x.abs(), threshold, dtype))
    return Exact(y, stored=(x.abs() > threshold) * abs(bias) / 2, leeway=leeway)


def sigmoid(x: Tensor) -> Exact:
    y = torch.sigmoid(x)
    quotient = torch.maximum(y, 1 - y)  # a stable formula takes the smaller side as 1 minus the larger
    return Exact(y, y + _NEAR_ONE + function_error("div", 1 / quotient, quotient))


def softplus(x: Tensor) -> Exact:
    y = x.clamp(min=0) + torch.log1p(torch.exp(-x.abs()))
    return Exact(y, y + _NEAR_ONE + function_error("log", y.exp(), y))


def swiglu(x: Tensor, dtype: str) -> Exact:
    """SiLU of the first half of the last axis, times the second half."""
    gate, up = x.chunk(2, -1)
    y = gate * torch.sigmoid(gate) * up
    return Exact(y, gate * up, stored=y.abs() + smallest_normal(dtype) * (1 + gate.abs()) * up.abs())
