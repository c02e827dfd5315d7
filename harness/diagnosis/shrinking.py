"""Deletes slices of a failing check's tensors for as long as it goes on failing in the same way."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import numpy as np

from ..core.tensor import Array

Tensors = Mapping[str, Array]
Axes = tuple[tuple[str, int], ...]
_SMALL_ENOUGH = 4


def size(tensors: Tensors) -> int:
    return sum(array.size for array in tensors.values())


def _groups(tensors: Tensors) -> list[Axes]:
    """Axes to cut together, longest first. Equal lengths often must stay equal, so each length is tried as a whole."""
    axes = [
        (array.shape[axis], name, axis, axis - array.ndim)
        for name, array in tensors.items()
        for axis in range(array.ndim)
    ]
    groups: dict[Axes, None] = {}
    for length in sorted({length for length, *_ in axes if length > 1}, reverse=True):
        same = [(name, axis, from_end) for n, name, axis, from_end in axes if n == length]
        groups[tuple((name, axis) for name, axis, _ in same)] = None
        groups |= {tuple((name, axis) for name, axis, end in same if end == wanted): None for _, _, wanted in same}
        groups |= {((name, axis),): None for name, axis, _ in same}
    return list(groups)


def _without(tensors: Tensors, axes: Axes, part: slice) -> Tensors:
    cut = dict(tensors)
    for name, axis in axes:
        cut[name] = np.delete(cut[name], part, axis)
    return cut


def shrink(
    tensors: Tensors, is_valid: Callable[[Tensors], bool], fails: Callable[[Tensors], bool], seconds: float
) -> Tensors:
    """Large slices first, across all the axes, and then ever smaller ones."""
    deadline = time.monotonic() + seconds
    parts = 2
    while size(tensors) > _SMALL_ENOUGH and time.monotonic() < deadline:
        before = size(tensors)
        for axes in _groups(tensors):
            while (
                len(lengths := {tensors[name].shape[axis] for name, axis in axes}) == 1 and (length := min(lengths)) > 1
            ):
                step = -(-length // parts)
                if parts > 2 and step == -(-length // (parts // 2)):
                    break  # the coarser pass tried these very slices
                candidates = (_without(tensors, axes, slice(s, s + step)) for s in reversed(range(0, length, step)))
                in_time = (one for one in candidates if time.monotonic() < deadline)
                smaller = next((one for one in in_time if is_valid(one) and fails(one)), None)
                if smaller is None:
                    break
                tensors = smaller
        if size(tensors) == before and parts >= max(max(array.shape, default=1) for array in tensors.values()):
            break
        parts = 2 if size(tensors) < before else parts * 2
    return tensors
