"""Linear quantization, and integer matrix products."""

from __future__ import annotations

import numpy as np

from opdiff import Exact, Leeway, dtypes

from ._base import Tensor, torch


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point for the whole tensor, for each index along the axis, or for each block along it."""
    if block_size:
        return parameter.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return (
        parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if parameter.numel() > 1 else parameter.reshape(())
    )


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
