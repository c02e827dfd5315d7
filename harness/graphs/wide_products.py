"""A product with a large matrix, a few columns at a time, so that the matrix gets no whole float64 copy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from ..core.exact import Exact
from ..core.tensor import Array
from .graph import Value
from .values import is_array, is_float

_BLOCK = 1 << 21


def is_a_large_matrix(weight: Value) -> TypeGuard[Array]:
    return is_float(weight) and weight.ndim == 2 and weight.size > 2 * _BLOCK


def column_blocks(weight: Array, biases: Sequence[Value]) -> Iterator[tuple[Array, list[Value]]]:
    """Some columns of the weight, with the same columns of each bias that has them."""
    terms, columns = weight.shape
    step = max(_BLOCK // terms, 1)
    for start in range(0, columns, step):
        some = slice(start, start + step)
        yield weight[:, some], [c[..., some] if is_array(c) and c.shape[-1:] == (columns,) else c for c in biases]


def joined(blocks: Sequence[Exact]) -> Exact:
    def side_by_side(parts: Iterable[Any]) -> Array:
        return np.concatenate([np.broadcast_to(part, one.value.shape) for part, one in zip(parts, blocks)], -1)

    values, scales, stored = zip(*((block.value, block.scale, block.stored) for block in blocks))
    alike = zip(*(block.leeway for block in blocks))
    leeway = tuple(replace(parts[0], where=side_by_side(one.where for one in parts)) for parts in alike)
    return Exact(side_by_side(values), side_by_side(scales), side_by_side(stored), leeway=leeway)
