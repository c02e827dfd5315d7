"""Cuts a large tensor into pieces of bounded size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .tensor import Array

Piece = tuple[int, tuple[Any, ...]]
"""A flat index, and the subscript of the elements that follow from there."""


def pieces(shape: Sequence[int], most: int) -> Iterator[Piece]:
    """Pieces of at most `most` elements, in row-major order. Each is a view, whatever the strides."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    inner = math.prod(shape[axis + 1 :])
    step = most // inner
    for count, outer in enumerate(np.ndindex(*shape[:axis])):
        for start in range(0, shape[axis], step):
            flat_index = (count * shape[axis] + start) * inner
            yield flat_index, (*outer, slice(start, start + step))


def coordinates(flat: Array, shape: Sequence[int]) -> tuple[Array, ...]:
    """`np.unravel_index`, which in numpy 2.4 is wrong for a long array of indices whose last axis is 1."""
    return tuple(index.reshape(flat.shape) for index in np.unravel_index(flat.ravel(), shape))
