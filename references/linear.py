"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable

from opdiff import Exact, Leeway, dtypes
from opdiff.core.arithmetic import assumed

from ._base import Tensor, finite, growth, torch
from ._device import Sums, sum_error, underflow
from ._effort import wants_thorough_scales, wants_values_only

_CUTS = 4


def _largest_partial_sums(apply: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, value: Tensor) -> Tensor:
    """How large each sum gets on its way, if its terms are taken in order along any one axis of b."""
    largest = finite(value)
    for axis, length in enumerate(b.shape):
        for count in {length * cut // _CUTS for cut in range(1, _CUTS)} - {0}:
            start = b.index_fill(axis, torch.arange(count, length), 0.0)
            largest = torch.maximum(largest, finite(apply(a, start)))
    return largest


def dot_scale(magnitudes: Tensor, value: Tensor, terms: int) -> Tensor:
    """The scale of a sum of products, given the same sum over their magnitudes."""
    return magnitudes / 8 + growth(terms) * finite(value)


def coherence(sums: Tensor, magnitudes: Tensor) -> Tensor:
    """It is 1 where all the terms of a sum have one sign, and near 0 where they cancel."""
    return finite(sums / magnitudes).clamp_(max=1.0)


def product_scale(apply: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, value: Tensor, terms: int) -> Tensor:
    """Where a few large terms cancel, all the small ones between them are rounded at the size of those."""
    if wants_values_only():
        return value.new_zeros(()).expand(value.shape)
    if wants_thorough_scales():  # trained weights have runs of one sign, so a sum can climb and come back
        value = _largest_partial_sums(apply, a, b, value)
    a, b = finite(a), finite(b)
    magnitudes = apply(a, b)
    partial_sums = finite(apply(a.square_(), b.square_())).sqrt_()
    scale = dot_scale(torch.maximum(magnitudes, 4 * growth(terms) * partial_sums), value, terms)
    device = assumed()
    if narrow := sum_error(Sums.PRODUCTS):  # the roundings can lean one way only as far as the terms do
        scale *= 1 + narrow * (1.0 if device.counts_scatter else coherence(finite(value) + partial_sums, magnitudes))
    if core := device.tensor_core:
        share = coherence(finite(value) + partial_sums, magnitudes)
        scale += core.lean(terms, share) * finite(value)
        if device.counts_scatter:
            scale += core.scatter(terms, share) * partial_sums
    if device.factor_error:  # the terms' errors add up like a walk, apart from the bias of a cut that truncates
        scale += 2 * device.factor_error * torch.minimum(magnitudes, 1.5 * partial_sums + finite(value))
    if underflow():
        scale += magnitudes.clamp(max=2 * math.sqrt(terms) * underflow())
    return scale


def overflowed_sums(
    apply: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, value: Tensor
) -> tuple[Leeway, ...]:
    """Where the terms of one sign add up to more than a device's accumulator holds, its sum need not be finite."""
    accumulator = dict(assumed().sums_in).get(Sums.PRODUCTS)
    if accumulator is None or wants_values_only():
        return ()
    may_overflow = (apply(finite(a), finite(b)) + finite(value)) / 2 > dtypes.limits(accumulator).max
    return tuple(Leeway(may_overflow, result) for result in (math.inf, -math.inf, math.nan))


def products_error(magnitudes: Tensor) -> Tensor:
    """A bound on what a device's arithmetic adds to sums of products, given the same sums over their magnitudes."""
    return magnitudes * (sum_error(Sums.PRODUCTS) / 8 + 2 * assumed().factor_error)


def start_scale(start: Tensor, terms: int) -> Tensor:
    """What a bias adds to the scale of a sum of products that starts from it."""
    return (1 / 8 + growth(terms)) * finite(start) * (1 + sum_error(Sums.PRODUCTS))


def matmul(a: Tensor, b: Tensor) -> Exact:
    value = a @ b
    if not value.is_floating_point():
        return Exact(value)
    scale = product_scale(torch.matmul, a, b, value, a.shape[-1])
    return Exact(value, scale, leeway=overflowed_sums(torch.matmul, a, b, value))


def gemm(a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float, trans_a: bool, trans_b: bool) -> Exact:
    a, b = a.mT if trans_a else a, b.mT if trans_b else b
    product = matmul(a, b)
    y, scale = alpha * product.value, abs(alpha) * product.scale
    if c is None:
        return Exact(y, scale, stored=y / 2 * (alpha != 1), leeway=product.leeway)
    # The sum may start from c, or be rounded before c is added.
    scale = scale + start_scale(beta * c, a.shape[-1])
    return Exact(y + beta * c, scale, stored=y * (1 if alpha == 1 else 1.5), leeway=product.leeway)
