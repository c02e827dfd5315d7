"""Deletes slices of a failing check's tensors for as long as it goes on failing in the same way."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..core.tensor import Array

Tensors = Mapping[str, Array]
Axes = tuple[tuple[str, int], ...]
_SMALL_ENOUGH = 4


def size(tensors: Tensors) -> int:
    return sum(array.size for array in tensors.values())


@dataclass(frozen=True)
class _Axis:
    tensor: str
    index: int
    index_from_end: int


def _together(axes: Iterable[_Axis]) -> Axes:
    return tuple((axis.tensor, axis.index) for axis in axes)


def _groups(tensors: Tensors) -> list[Axes]:
    """Axes to cut together, longest first. Equal lengths often must stay equal, so each length is tried as a whole."""
    by_length: dict[int, list[_Axis]] = {}
    for name, array in tensors.items():
        for index, length in enumerate(array.shape):
            if length > 1:
                by_length.setdefault(length, []).append(_Axis(name, index, index - array.ndim))
    groups: list[Axes] = []
    for length in sorted(by_length, reverse=True):
        same = by_length[length]
        groups.append(_together(same))
        for axis in same:  # the axes that broadcasting aligns with this one
            groups.append(_together(other for other in same if other.index_from_end == axis.index_from_end))
        groups += [_together([axis]) for axis in same]
    return list(dict.fromkeys(groups))


def _common_length(tensors: Tensors, axes: Axes) -> int:
    """The length that all these axes have, or 0 if earlier cuts have left them unequal."""
    lengths = {tensors[name].shape[axis] for name, axis in axes}
    return lengths.pop() if len(lengths) == 1 else 0


def _without(tensors: Tensors, axes: Axes, part: slice) -> Tensors:
    cut = dict(tensors)
    for name, axis in axes:
        cut[name] = np.delete(cut[name], part, axis)
    return cut


def shrink(
    tensors: Tensors, is_valid: Callable[[Tensors], bool], fails: Callable[[Tensors], bool], seconds: float
) -> Tensors:
    """Deletes large slices first, across all the axes, and then ever smaller ones."""
    deadline = time.monotonic() + seconds
    parts = 2
    while size(tensors) > _SMALL_ENOUGH and time.monotonic() < deadline:
        before = size(tensors)
        for axes in _groups(tensors):
            while (length := _common_length(tensors, axes)) > 1:
                step = math.ceil(length / parts)
                if parts > 2 and step == math.ceil(length / (parts // 2)):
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
