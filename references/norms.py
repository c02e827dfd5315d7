"""Normalization layers."""

from __future__ import annotations

import math

from opdiff import Exact

from ._base import Tensor, growth, repeats, torch


def standardized(x: Tensor, dims: tuple[int, ...], weight: Tensor, bias: Tensor | None, eps: float) -> Exact:
    """Zero mean and unit variance over `dims`, then the weight and the bias."""
    centred = x - x.mean(dims, keepdim=True)
    gain = weight * torch.rsqrt(centred.square().mean(dims, keepdim=True) + eps)
    scaled = centred * gain
    terms = math.prod(x.shape[dim] for dim in dims)
    sums = (growth(terms) + repeats(x, dims)) * (x.mean(dims, keepdim=True).abs() + centred.abs())
    scale = (x.abs() + x.abs().mean(dims, keepdim=True) + sums) * gain.abs()
    # ONNX's definition, like most models' code, rounds the normalized value before it applies the weight.
    return Exact(scaled if bias is None else scaled + bias, scale, stored=scaled)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Exact:
    return standardized(x, (-1,), weight, bias, eps)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Exact:
    y = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight
    return Exact(y, y * (1 + growth(x.shape[-1]) + repeats(x, (-1,))), stored=y / 2)
