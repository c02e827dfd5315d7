"""Normalization layers."""

from __future__ import annotations

import math

from opdiff import Exact

from ._base import Tensor, finite, growth, repeats, smallest_normal, torch
from ._device import Sums, function_error, sum_error, underflow
from ._effort import wants_values_only


def standardized(
    x: Tensor, dims: tuple[int, ...], weight: Tensor, bias: Tensor | None, eps: float, dtype: str
) -> Exact:
    """Zero mean and unit variance over `dims`, then the weight and the bias."""
    centred = x - x.mean(dims, keepdim=True)
    gain = weight * torch.rsqrt(centred.square().mean(dims, keepdim=True) + eps)
    scaled = centred * gain
    y = scaled if bias is None else scaled + bias
    if wants_values_only():
        return Exact(y)
    terms = math.prod(x.shape[dim] for dim in dims)
    sums = (growth(terms) + repeats(x, dims)) * (x.mean(dims, keepdim=True).abs() + centred.abs())
    sums *= 1 + sum_error(Sums.NORMS)
    scale = (x.abs() + x.abs().mean(dims, keepdim=True) + sums) * gain.abs() + (0 if bias is None else bias.abs() / 8)
    # ONNX's definition, like most models' code, rounds the normalized value before it applies the weight.
    return Exact(y, scale, stored=scaled.abs() + smallest_normal(dtype) * weight.abs())


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float, dtype: str) -> Exact:
    return standardized(x, (-1,), weight, bias, eps, dtype)


def rms_norm(x: Tensor, weight: Tensor, eps: float, dtype: str) -> Exact:
    y = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight
    sums = (growth(x.shape[-1]) + repeats(x, (-1,))) * (1 + sum_error(Sums.NORMS))
    return Exact(y, y * (1 + sums), stored=(y.abs() + smallest_normal(dtype) * weight.abs()) / 2)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float, dtype: str) -> tuple[Exact, Exact]:
    """The norm of the sum, and the sum. The norm may read the sum before or after it is rounded."""
    total = x + residual
    norm = rms_norm(total, weight, eps, dtype)
    gain = torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * weight.abs()
    scale = norm.scale.abs() + underflow() * finite(gain)  # a device may flush the sum
    return Exact(norm.value, scale, stored=norm.stored + norm.value.abs()), Exact(total)


def group_norm(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float, dtype: str) -> Exact:
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, -1)
    exact = standardized(grouped, (2, 3), weight.reshape(groups, -1, 1), bias.reshape(groups, -1, 1), eps, dtype)
    if wants_values_only():
        return Exact(exact.value.reshape(x.shape))
    return Exact(*(part.reshape(x.shape) for part in (exact.value, exact.scale, exact.stored)))


def instance_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float, dtype: str) -> Exact:
    return group_norm(x, weight, bias, x.shape[1], eps, dtype)


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Exact:
    """For inference, with the running statistics."""
    vectors = weight * torch.rsqrt(variance + eps), bias, mean, variance + eps
    gain, bias, mean, radicand = (vector.reshape(-1, *[1] * (x.ndim - 2)) for vector in vectors)
    scaled = (x - mean) * gain
    device_error = function_error("sqrt", radicand, scaled) + function_error("div", radicand.sqrt(), scaled)
    terms = (finite(x) + mean.abs()) * gain.abs() + bias.abs()
    return Exact(scaled + bias, terms / 2 + device_error, step_scale=1.5 * terms)  # step by step, it rounds six times


def mean_variance_norm(x: Tensor, dims: tuple[int, ...], eps: float, dtype: str) -> Exact:
    """Its epsilon is added after the root."""
    deviation = x.std(dims, correction=0, keepdim=True)
    return standardized(x, dims, deviation / (deviation + eps), None, smallest_normal("float64"), dtype)


def lp_norm(x: Tensor, axis: int, p: int) -> Exact:
    """A row of zeros stays zero."""
    length = torch.linalg.vector_norm(x, p, axis, keepdim=True)
    y = torch.where(length == 0, 0.0, x / length)
    sums = (growth(x.shape[axis]) + repeats(x, (axis,))) * (1 + sum_error(Sums.NORMS))
    return Exact(y, y.abs() * (1 + sums), stored=y)


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Exact:
    squares = torch.nn.functional.pad(x.square().movedim(1, -1), ((size - 1) // 2, size // 2))
    sums = squares.unfold(-1, size, 1).sum(-1).movedim(-1, 1)
    y = x / (bias + alpha / size * sums) ** beta
    return Exact(y, y.abs() * (1 + growth(size)), stored=y)
