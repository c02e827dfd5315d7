"""Finds the sizes in a call's arguments: the sets of axes that must keep one length."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .sample import Arguments
from .segments import is_index, segments_in, stretched

IsDefined = Callable[[Arguments], bool]

_SHORT = 8
"""A last axis below this length is taken for a part of the op, as a window's or a box's is."""
_LONG = 256
"""To see whether a size this long can change, it is halved and not doubled."""
_LARGEST_RATIO = 128
_MOST_JOINED = 3


@dataclass(frozen=True)
class Axis:
    argument: str
    index: int | None
    """Counted from the end, so -1 is the last. None for an argument that is the length itself, as an int."""
    divisor: int = 1
    """Its length is the size's over this, as a rotary table's is half the head's."""


@dataclass(frozen=True)
class Size:
    axes: tuple[Axis, ...]
    is_packed: bool = False
    """Whether other arguments cut it into segments."""
    integers: tuple[str, ...] = ()
    """The tensors that hold places or lengths along it."""

    def length_in(self, arguments: Arguments) -> int:
        return _length(self.axes[0], arguments)

    def __str__(self) -> str:
        return f"{self.axes[0].argument}.shape[{self.axes[0].index}]"


def _length(axis: Axis, arguments: Arguments) -> int:
    value = arguments.values[axis.argument]
    return int(value if axis.index is None else value.shape[axis.index])


def counts_up(values: Tensor, index: int = -1) -> bool:
    """Whether it goes up by one along the axis, as positions do."""
    if not values.ndim or values.shape[index] < 2 or values.is_complex() or values.dtype is torch.bool:
        return False
    return bool((values.double().diff(dim=index) == 1).all())


def _with_length(values: Tensor, index: int, length: int) -> Tensor:
    """The tensor cut, or continued: by counting on if it counts, and by repeating itself otherwise."""
    places = torch.arange(length)
    if counts_up(values, index):
        steps = places.view(length, *[1] * (-index - 1))
        return (values.narrow(index, 0, 1).double() + steps).to(values.dtype)
    return values.index_select(index, places % values.shape[index])


def _integers_within(arguments: Arguments, length: int) -> dict[str, int]:
    """The largest value of each tensor that may hold places or lengths along an axis of this length."""
    segments = [one.name for one in segments_in(arguments)]
    integers = {name: x for name, x in arguments.tensors.items() if is_index(x) and name not in segments}
    return {name: int(x.max()) for name, x in integers.items() if not counts_up(x) and int(x.max()) <= length}


def with_its_integers(size: Size, arguments: Arguments) -> Size:
    """Integers belong to a size if they reach past its middle, and past that of no other."""
    length = size.length_in(arguments)
    own = {replace(axis, divisor=1) for axis in size.axes}
    other_lengths = [_length(axis, arguments) for axis in _axes_of(arguments) if axis not in own]
    integers = [
        name
        for name, largest in _integers_within(arguments, length).items()
        if _SHORT <= length <= 2 * largest and not any(largest <= other <= 2 * largest for other in other_lengths)
    ]
    return replace(size, integers=tuple(integers))


def _rescaled_integers(arguments: Arguments, size: Size, length: int) -> dict[str, Tensor]:
    """The size's own integers are stretched with it, and any others that might no longer fit."""
    before, rescaled = size.length_in(arguments), {}
    for name, largest in _integers_within(arguments, before).items():
        if name in size.integers or (length <= largest and length < before):
            values = arguments.values[name]
            scaled = (values.long() * length // before).clamp(min=1).to(values.dtype)
            rescaled[name] = torch.where(values > 0, scaled, values)
    return rescaled


def resized(arguments: Arguments, size: Size, length: int) -> Arguments | None:
    """The arguments with the size at this length, or None if its fractions or its segments cannot follow."""
    segments = stretched(arguments, size.length_in(arguments), length) if size.is_packed else {}
    if segments is None or any(length % axis.divisor for axis in size.axes):
        return None
    values = {**arguments.values, **_rescaled_integers(arguments, size, length), **segments}
    for axis in size.axes:
        own = length // axis.divisor
        values[axis.argument] = own if axis.index is None else _with_length(values[axis.argument], axis.index, own)
    return arguments.changed(values)


def _is_free(shape: Sequence[int], index: int) -> bool:
    """Whether a kernel that takes this shape should take another length there too."""
    if shape[index] <= 1:  # one query, or one row, may be all that it is written for
        return shape[index] == 1 and index == -len(shape) and len(shape) >= 3
    is_in_a_window = len(shape) >= 4 and index >= -2 and max(shape[-2:]) < _SHORT
    is_a_short_row = len(shape) > 1 and index == -1 and shape[-1] < _SHORT
    return not is_in_a_window and not is_a_short_row


def _axes_of(arguments: Arguments) -> list[Axis]:
    return [Axis(name, index) for name, values in arguments.given_tensors.items() for index in range(-values.ndim, 0)]


def _packed_axes(arguments: Arguments) -> tuple[list[Axis], list[Axis]]:
    """The axes that segments cut up, and those that have an entry for each segment."""
    segments = segments_in(arguments)
    totals = {one.total for one in segments}
    counts = {count for one in segments for count in (len(one.ends), len(one.values))}
    leading = [axis for axis in _axes_of(arguments) if _is_leading(axis, arguments)]
    first = [axis for axis in leading if axis.index == -arguments.values[axis.argument].ndim]
    cut_up = [axis for axis in leading if _length(axis, arguments) in totals]
    return cut_up, [axis for axis in first if _length(axis, arguments) in counts]


def _is_leading(axis: Axis, arguments: Arguments) -> bool:
    return all(length == 1 for length in arguments.values[axis.argument].shape[: axis.index])


def _alike(arguments: Arguments, axes: Sequence[Axis]) -> list[tuple[Axis, ...]]:
    """The axes that stay equal even where the reference would not mind, as the lengths of q and k do."""
    groups: dict[object, list[Axis]] = {}
    for axis in axes:
        shape = arguments.values[axis.argument].shape
        is_square = len(shape) == 2 and shape[0] == shape[1]
        if axis.index is not None and _is_free(shape, axis.index):
            place = (len(shape), axis.index, shape[axis.index], axis.argument if is_square else None)
            groups.setdefault(place, []).append(axis)
    numbers = [(Axis(name, None),) for name, value in arguments.values.items() if type(value) is int]
    return [*map(tuple, groups.values()), *numbers]


def _fractions(length: int, spare: Sequence[Axis], arguments: Arguments) -> Iterator[list[Axis]]:
    """The sets of axes that may be fractions of a length, as those of packed weights and of their scales are."""
    by_length: dict[int, list[Axis]] = {}
    for axis in spare:
        part = _length(axis, arguments)
        if 1 < part < length <= part * _LARGEST_RATIO and length % part == 0:
            by_length.setdefault(part, []).append(replace(axis, divisor=length // part))
    longest_first = [by_length[part] for part in sorted(by_length, reverse=True)]
    yield from longest_first
    for one, other in itertools.combinations(longest_first, 2):
        yield one + other


def _candidates(
    first: tuple[Axis, ...], others: Sequence[tuple[Axis, ...]], spare: Sequence[Axis], arguments: Arguments
) -> Iterator[Size]:
    """The sizes that `first` may belong to, with the fewest other axes first."""
    length = _length(first[0], arguments)
    equal = [group for group in others if _length(group[0], arguments) == length]
    for count in dict.fromkeys((*range(min(len(equal), _MOST_JOINED) + 1), len(equal))):
        for joined in itertools.combinations(equal, count):
            yield Size(tuple(itertools.chain(first, *joined)))
    for fractions in _fractions(length, spare, arguments):
        yield Size((*first, *itertools.chain(*equal), *fractions))


def _can_change(size: Size, arguments: Arguments, is_defined: IsDefined) -> bool:
    length = size.length_in(arguments)
    halves_evenly = length >= _LONG and length % 2 == 0
    other = resized(arguments, size, length // 2 if halves_evenly else 2 * length)
    return other is not None and is_defined(other)


def sizes_in(arguments: Arguments, is_defined: IsDefined) -> tuple[list[Size], list[Size]]:
    """The sizes that can change, and those for which no change was found that the reference takes."""
    free, fixed = list[Size](), list[Size]()
    cut_up, per_segment = _packed_axes(arguments)
    if cut_up:
        packed = Size(tuple(cut_up), is_packed=True)
        has_one_total = len({_length(axis, arguments) for axis in cut_up}) == 1
        if has_one_total and _can_change(packed, arguments, is_defined):
            free.append(packed)
        else:
            fixed.append(packed)
    spare = [axis for axis in _axes_of(arguments) if axis not in cut_up and axis not in per_segment]
    groups = sorted(_alike(arguments, spare), key=lambda group: -_length(group[0], arguments))
    while tensor_groups := [group for group in groups if group[0].index is not None]:
        first = tensor_groups[0]
        groups.remove(first)
        candidates = (with_its_integers(one, arguments) for one in _candidates(first, groups, spare, arguments))
        size = next((one for one in candidates if _can_change(one, arguments, is_defined)), None)
        if size is None:
            fixed.append(Size(first))
            continue
        free.append(size)
        taken = {replace(axis, divisor=1) for axis in size.axes}
        groups = [group for group in groups if group[0] not in taken]
        spare = [axis for axis in spare if axis not in taken]
    return free, fixed
