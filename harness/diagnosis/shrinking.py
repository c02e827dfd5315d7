"""Cuts a failure down for as long as it goes on failing in the same way: an axis, or a graph's list of nodes."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from ..core.result import Result
from ..core.tensor import Array
from ..core.verdicts import Verdict
from ..judge import messages

T = TypeVar("T")
Tensors = Mapping[str, Array]
Axes = tuple[tuple[str, int], ...]
"""Each is a tensor's name, and the place of an axis from its end."""

_ONE_BY_ONE = 40
_SMALL_ENOUGH = 4


def fails_alike(smaller: Result, original: Result) -> bool:
    if smaller.verdict is not original.verdict:
        return False
    if original.verdict is Verdict.MISMATCH:
        return set(smaller.symptoms) <= set(original.symptoms)
    return messages.signature(smaller) == messages.signature(original)


def least(count: int, is_enough: Callable[[int], bool]) -> int:
    """The least number from 1 to `count` that is enough, given that `count` is. Small ones cost least, and go first."""
    low, high = 0, count
    while high - low > 1:
        tried = min(2 * low or 1, (low + high) // 2)
        if is_enough(tried):
            high = tried
        else:
            low = tried
    return high


def fewest(items: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> list[T]:
    """The shortest start that fails, the shortest end of that, and then without each item that is not needed."""
    start = items[: least(len(items), lambda count: fails(items[:count]))]
    kept = list(start[-least(len(start), lambda count: fails(start[-count:])) :])
    step = max(len(kept) // _ONE_BY_ONE, 1)
    while step:
        for first in reversed(range(0, len(kept), step)):
            rest = kept[:first] + kept[first + step :]
            if rest and fails(rest):
                kept = rest
        step = step // 2 if len(kept) <= _ONE_BY_ONE * step else 0
    return kept


def _size(tensors: Tensors) -> int:
    return sum(array.size for array in tensors.values())


def _groups(tensors: Tensors) -> list[Axes]:
    """Axes to cut together, longest first: all of one length, those that broadcasting aligns, and each alone."""
    lengths = {(name, axis): x.shape[axis] for name, x in tensors.items() for axis in range(-x.ndim, 0)}
    groups: list[Axes] = []
    for length in sorted(set(lengths.values()) - {0, 1}, reverse=True):
        same = tuple(axis for axis in lengths if lengths[axis] == length)
        aligned = (tuple(other for other in same if other[1] == place) for _, place in same)
        groups += [same, *aligned, *((axis,) for axis in same)]
    return list(dict.fromkeys(groups))


def _taken(tensors: Tensors, axes: Axes, places: Sequence[int]) -> Tensors:
    cut = dict(tensors)
    for name, axis in axes:
        cut[name] = cut[name].take(places, axis)
    return cut


def shrink(tensors: Tensors, fails: Callable[[Tensors], bool], seconds: float) -> Tensors:
    """Keeps the fewest places of each group of axes, again and again."""
    deadline = time.monotonic() + seconds

    def fails_at(axes: Axes, places: Sequence[int]) -> bool:
        return time.monotonic() < deadline and fails(_taken(tensors, axes, places))

    while True:
        before = _size(tensors)
        for axes in _groups(tensors):
            lengths = {tensors[name].shape[axis] for name, axis in axes}
            if len(lengths) == 1 and _size(tensors) > _SMALL_ENOUGH:  # earlier cuts may have left them unequal
                tensors = _taken(tensors, axes, fewest(range(lengths.pop()), partial(fails_at, axes)))
        if _size(tensors) == before:
            return tensors
