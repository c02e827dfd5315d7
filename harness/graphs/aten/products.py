"""The float64 forms of the products that torch has only for narrow factors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from . import traits
from .traits import Op

SCALED = ("_scaled_mm", "_scaled_mm_v2")
_BLOCK = 128
_BY_TENSOR_OR_ROW = ([0], [1])
"""The recipes of `_scaled_mm_v2` whose scales broadcast."""


def _times_its_scale(factor: Tensor, scale: Tensor) -> Tensor:
    """Along each axis there is one scale, one for each element, or one for each block."""
    if scale.numel() == 1:
        return factor * scale.reshape(())
    if scale.ndim != factor.ndim:
        raise NotImplementedError("scales in a swizzled layout")
    for axis, (length, count) in enumerate(zip(factor.shape, scale.shape)):
        if count not in (1, length, math.ceil(length / _BLOCK)):
            raise NotImplementedError(f"scales in other blocks than {_BLOCK}")
        if count not in (1, length):
            scale = scale.repeat_interleave(_BLOCK, axis).narrow(axis, 0, length)
    return factor * scale


def scaled_factors(given: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """The two factors of a scaled product, each times its scale. Raises NotImplementedError for other forms."""
    scales = given["scale_a"], given["scale_b"]
    if given.get("scale_result") is not None:
        raise NotImplementedError("a scale of the result, which devices apply differently")
    if "recipe_a" in given:
        if given.get("contraction_dim") or any(
            given[name] not in _BY_TENSOR_OR_ROW for name in ("recipe_a", "recipe_b")
        ):
            raise NotImplementedError("scales in blocks")
        scales = scales[0][0], scales[1][0]
    return _times_its_scale(given["self"], scales[0]), _times_its_scale(given["mat2"], scales[1])


def _scaled_product(given: Mapping[str, Any]) -> Tensor:
    a, b = scaled_factors(given)
    return a @ b if given.get("bias") is None else torch.addmm(given["bias"], a, b)


def grouped_product(offsets: Tensor | None, a: Tensor, b: Tensor) -> Tensor:
    """A factor of three axes has a matrix for each group. One of two is cut into groups at the offsets."""
    if offsets is None:
        return torch.bmm(a, b)
    sizes = torch.diff(offsets, prepend=offsets.new_zeros(1)).tolist()
    if a.ndim == b.ndim:
        terms = sum(sizes)
        return torch.stack(list(map(torch.mm, a[:, :terms].split(sizes, 1), b[:terms].split(sizes))))
    if sum(sizes) != (len(a) if a.ndim == 2 else b.shape[1]):
        raise NotImplementedError("offsets that leave a part of the result unwritten")
    if a.ndim == 2:
        return torch.cat(list(map(torch.mm, a.split(sizes), b)))
    return torch.cat(list(map(torch.mm, a, b.split(sizes, 1))), 1)


def _in_its_factors_dtype(op: Op, given: Mapping[str, Any]) -> Any:
    positional, keywords = traits.split(op, {name: value for name, value in given.items() if name != "out_dtype"})
    return op(*positional, **keywords)


def float64_form(op: Op) -> Callable[[Mapping[str, Any]], Any] | None:
    """What takes the op's arguments in its place, if it takes none in float64."""
    if traits.name_of(op) in SCALED:
        return _scaled_product
    if traits.name_of(op) == "_grouped_mm":
        return lambda given: grouped_product(given.get("offs"), given["self"], given["mat2"])
    if traits.factors_of(op) and op._overloadname == "dtype":
        return lambda given: _in_its_factors_dtype(op.overloadpacket.default, given)
    return None
