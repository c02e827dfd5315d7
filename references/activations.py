"""Activation functions."""

from __future__ import annotations

import math

from opdiff import Exact, Leeway

from ._base import Tensor, torch


def _gated(x: Tensor, gate: Tensor, scale: Tensor) -> Exact:
    """x times a gate in [0, 1]. At -inf the formula gives NaN and its limit is 0; either is right."""
    return Exact(x * gate, scale, leeway=(Leeway(x == -math.inf, 0.0),))


def gelu(x: Tensor, approximate: str) -> Exact:
    # erfc and sigmoid keep the left tail exact. Kernels use 1 + erf and 1 + tanh, which cancel: hence the scale.
    if approximate == "tanh":
        return _gated(x, torch.sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)), x.abs())
    return _gated(x, torch.erfc(-x / math.sqrt(2)) / 2, x.abs())
