"""Matrix products."""

from __future__ import annotations

from opdiff import Exact

from ._base import Tensor, finite, growth


def dot_scale(magnitudes: Tensor, value: Tensor, terms: int) -> Tensor:
    """The scale of a sum of products, given the same sum over their magnitudes."""
    return magnitudes / 8 + growth(terms) * finite(value)


def matmul(a: Tensor, b: Tensor) -> Exact:
    value = a @ b
    if not value.is_floating_point():
        return Exact(value)
    return Exact(value, dot_scale(finite(a) @ finite(b), value, a.shape[-1]))
