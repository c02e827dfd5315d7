"""Linear quantization, and matrix products of quantized tensors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opdiff import Exact, Leeway, dtypes

from ._base import Tensor, finite, torch
from .linear import matmul


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point for the whole tensor, for each index along the axis, or for each block along it."""
    if block_size:
        return parameter.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    if parameter.numel() > 1:
        later_axes = x.ndim - 1 - axis % x.ndim
        return parameter.reshape(-1, *[1] * later_axes)
    return parameter.reshape(())


def quantize_linear(
    x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, block_size: int, to: str, dtype: str
) -> Exact:
    """Halves round to even. The division rounds too, unless the scale is a power of two: near a half, either side."""
    scale, zero_point = (_spread(parameter, x, axis, block_size) for parameter in (scale, zero_point))
    limits = np.iinfo(to)

    def quantized(steps: Tensor) -> Tensor:
        return (steps.nan_to_num().round() + zero_point).clamp(limits.min, limits.max).long()

    slack = dtypes.limits(dtype).eps * (torch.frexp(scale).mantissa.abs() != 0.5).double()
    either_side = [Leeway(True, quantized(x / scale * (1 + share * slack))) for share in (-1, -0.5, 0.5, 1)]
    return Exact(quantized(x / scale), dtype=to, leeway=(*either_side, Leeway(x.isnan())))


def dequantize_linear(x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, block_size: int, to: str) -> Exact:
    scale, zero_point = (_spread(parameter, x, axis, block_size) for parameter in (scale, zero_point))
    # As x * scale - zero_point * scale, it rounds at the size of those two.
    return Exact((x - zero_point) * scale, (x.abs() + zero_point.abs()) * scale / 16, dtype=to)


def matmul_integer(a: Tensor, b: Tensor, a_zero_point: Tensor | None, b_zero_point: Tensor | None) -> Exact:
    if a_zero_point is not None:
        a = a - (a_zero_point[:, None] if a_zero_point.ndim == 1 else a_zero_point)
    return Exact(a @ (b if b_zero_point is None else b - b_zero_point), dtype="int32")


def _of_dequantized(a: Tensor, b: Tensor) -> Exact:
    """Each factor may be rounded to the dtype before the product. Those errors add up like a walk."""
    product = matmul(a, b)
    return replace(product, stored=2 * (finite(a).square() @ finite(b).square()).sqrt())


def int4_matmul(x: Tensor, weight: Tensor, scales: Tensor, group_size: int, **_: object) -> Exact:
    """The weight is [K, N], from -8 to 7. Each `group_size` rows of a column share a scale."""
    return _of_dequantized(x, weight * _spread(scales, weight, 0, group_size))


def float8_block_matmul(a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, block_size: int) -> Exact:
    """a and b hold values of float8 e4m3. A row of a has a scale for each block, and b one for each square block."""
    of_each_column = _spread(b_scales, b, 1, block_size)
    return _of_dequantized(a * _spread(a_scales, a, 1, block_size), b * _spread(of_each_column, b, 0, block_size))
