"""Reductions over some axes, and the running sum."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opdiff import Exact, Leeway, dtypes

from ._base import Tensor, finite, growth, open_nan, repeats, torch
from ._device import Sums, error_of_log_near_one, sum_error

_MOST_CANCELLATION = 1e4


def _dims(x: Tensor, axes: Sequence[int]) -> tuple[tuple[int, ...], int]:
    dims = tuple(axis % x.ndim for axis in axes)
    return dims, math.prod(x.shape[dim] for dim in dims)


def _accumulator_factor() -> float:
    """The factor on a sum's scale that adds the error of a device's accumulator."""
    return 1 + sum_error(Sums.REDUCTIONS)


def _growth(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    dims, terms = _dims(x, axes)
    more = repeats(x, dims)
    return (growth(terms) + (more if keepdims else more.squeeze(dims))) * _accumulator_factor()


def reduce_sum(x: Tensor, axes: Sequence[int], keepdims: bool) -> Exact:
    y = x.sum(tuple(axes), keepdims)
    if not x.is_floating_point():
        return Exact(y)
    magnitudes = finite(x).sum(tuple(axes), keepdims)
    return Exact(y, magnitudes / 8 * _accumulator_factor() + _growth(x, axes, keepdims) * finite(y))


def reduce_mean(x: Tensor, axes: Sequence[int], keepdims: bool) -> Exact:
    total, terms = reduce_sum(x, axes, keepdims), _dims(x, axes)[1]
    if not x.is_floating_point():
        y = torch.div(total.value, terms, rounding_mode="trunc")
        return Exact(y, leeway=(Leeway(True, total.value // terms, under=("onnx",)),))  # it names no rounding
    return Exact(total.value / terms, total.scale / terms, leeway=(Leeway(terms == 0, under=("onnx",)),))


def _leaves_the_range(product: Callable[[Tensor], Tensor], x: Tensor, dtype: str) -> tuple[Leeway, ...]:
    """A product is open if its factors above 1 overflow together, or those between 0 and 1 underflow."""
    sizes, limits = torch.where(x == 0, 1.0, x.abs()), dtypes.limits(dtype)
    most, least = product(sizes.clamp(min=1)), product(sizes.clamp(max=1))
    return (Leeway((most > limits.max) | (least < limits.smallest_normal)),)


def reduce_prod(x: Tensor, axes: Sequence[int], keepdims: bool, dtype: str) -> Exact:
    def product(factors: Tensor) -> Tensor:
        with np.errstate(all="ignore"):
            return torch.as_tensor(np.prod(factors.numpy(), tuple(axes), keepdims=keepdims))

    y = product(x)
    if not x.is_floating_point():
        return Exact(y)
    leeway = _leaves_the_range(product, x, dtype)
    return Exact(y, y * (1 + _growth(x, axes, keepdims)), leeway=leeway)


def reduce_l1(x: Tensor, axes: Sequence[int], keepdims: bool) -> Exact:
    return reduce_sum(x.abs(), axes, keepdims)


def reduce_sum_square(x: Tensor, axes: Sequence[int], keepdims: bool) -> Exact:
    total = reduce_sum(x.square(), axes, keepdims)
    return replace(total, stored=total.value / 2) if x.is_floating_point() else total  # each square may be rounded


def reduce_log_sum(x: Tensor, axes: Sequence[int], keepdims: bool) -> Exact:
    total = reduce_sum(x, axes, keepdims)
    y, share = total.value.log(), total.scale / total.value.abs()
    may_change_its_sign = share > _MOST_CANCELLATION
    return Exact(y, y.abs() + share + error_of_log_near_one(), stored=0.5, leeway=(Leeway(may_change_its_sign),))


def reduce_l2(x: Tensor, axes: Sequence[int], keepdims: bool) -> Exact:
    y = x.square().sum(tuple(axes), keepdims).sqrt()
    return Exact(y, y * (1 + _growth(x, axes, keepdims)) / 2)


def reduce_log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Exact:
    y = torch.logsumexp(x, tuple(axes), keepdims)
    return Exact(y, finite(y) / 4 + 1 + _growth(x, axes, keepdims) + error_of_log_near_one())


def _extreme(x: Tensor, axes: Sequence[int], keepdims: bool, dtype: str, largest: bool) -> Exact:
    if dtypes.is_float(dtype):
        start: float = -math.inf if largest else math.inf
    elif dtype == "bool":
        start = not largest
    else:
        start = np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    y = torch.as_tensor((np.max if largest else np.min)(x.numpy(), tuple(axes), keepdims=keepdims, initial=start))
    return Exact(y, leeway=(open_nan(y),))


def reduce_max(x: Tensor, axes: Sequence[int], keepdims: bool, dtype: str) -> Exact:
    return _extreme(x, axes, keepdims, dtype, largest=True)


def reduce_min(x: Tensor, axes: Sequence[int], keepdims: bool, dtype: str) -> Exact:
    return _extreme(x, axes, keepdims, dtype, largest=False)


def _scan(
    accumulate: Callable[[Tensor, int], Tensor], identity: int, axis: int, exclusive: bool, reverse: bool
) -> Callable[[Tensor], Tensor]:
    """A running sum or product along the axis. An exclusive one starts from the `identity`."""

    def running(x: Tensor) -> Tensor:
        y = accumulate(x.flip(axis) if reverse else x, axis)
        if exclusive and y.numel():
            y = y.roll(1, axis).index_fill(axis, torch.tensor([0]), identity)
        return y.flip(axis) if reverse else y

    return running


def cum_sum(x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Exact:
    running = _scan(torch.cumsum, 0, axis, exclusive, reverse)
    y = running(x)
    if not x.is_floating_point():
        return Exact(y)
    # Each partial sum is rounded once, and those roundings add up like a walk.
    scale = (running(finite(x)) + running(finite(y).square()).sqrt()) / 8 + finite(y) * repeats(x, (axis,))
    return Exact(y, scale * _accumulator_factor())


def cum_prod(x: Tensor, axis: int, exclusive: bool, reverse: bool, dtype: str) -> Exact:
    running = _scan(torch.cumprod, 1, axis, exclusive, reverse)
    y = running(x)
    if not x.is_floating_point():
        return Exact(y)
    leeway = _leaves_the_range(running, x, dtype)
    return Exact(y, y * (1 + growth(x.shape[axis])) * _accumulator_factor(), leeway=leeway)
