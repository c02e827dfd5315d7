"""Other shapes for a user's examples: on a tile's boundary, past it, and far past it, in each size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from .axes import IsDefined, Size, resized
from .sample import Arguments

Measure = Callable[[Arguments], float | None]
"""The work of one run of the reference, or None if the reference or the kernel does not take the arguments."""

_NEAR = (1, 33, 80, 128, 129, 256, 257)
_FAR = (1024, 2179, 4224, 73856)
"""Some are multiples of 128, so that a kernel that takes only those is tried there too.

The longer ones lie at least a tile past a power of two, so that a fault which starts there reaches many rows.
"""
_PAST_A_TILE = (131, 197, 163)
_MULTIPLES = (1, 2, 8, 32, 128)
_SHORTEST_SEQUENCE = 16
_SHORTEST_HEAD = 64
_LARGEST_BATCH = 8
_USUAL_WORK = 2e6
_MOST_WORK_PAST_A_TILE = 8e6
_MOST_WORK = 6e7


@dataclass(frozen=True)
class Resized:
    arguments: Arguments
    work: float
    is_far: bool = False


class Resizer:
    def __init__(self, examples: Arguments, sizes: list[Size], measure: Measure, is_supported: IsDefined) -> None:
        self.examples = examples
        self.sizes = sizes
        self.measure = measure
        self.is_supported = is_supported
        """It calls the kernel, so it is asked only about the shapes on which every input class is tried."""
        self.missed: list[Arguments] = []
        """The rungs of the ladders that were not taken, at any round length."""

    def _rank(self, size: Size) -> int:
        return max(self.examples.tensors[axis.argument].ndim for axis in size.axes if axis.index is not None)

    def _is_last(self, size: Size) -> bool:
        """Whether it is the last axis of its tensor with the most axes."""
        rank = self._rank(size)
        return any(axis.index == -1 and self.examples.values[axis.argument].ndim == rank for axis in size.axes)

    def _is_a_batch(self, size: Size) -> bool:
        return not self._is_last(size) and not self._goes_far(size) and all(axis.index != -2 for axis in size.axes)

    def _goes_far(self, size: Size) -> bool:
        """False for batches, heads and the size of a head, which are never in the thousands."""
        if size.is_packed:
            return True
        if self._rank(size) <= 2 or self._is_last(size):
            return self._rank(size) <= 3
        others = [other for other in self.sizes if not self._is_last(other)]
        is_a_sequence = (
            any(axis.index == -2 for axis in size.axes) and size.length_in(self.examples) >= _SHORTEST_SEQUENCE
        )
        return is_a_sequence or size.length_in(self.examples) == max(one.length_in(self.examples) for one in others)

    def _shortest(self, size: Size) -> int:
        if self._is_a_batch(size):
            return 1
        return _SHORTEST_HEAD if self._is_last(size) and self._rank(size) >= 3 else _SHORTEST_SEQUENCE

    def _at(self, start: Arguments, size: Size, length: int) -> Resized | None:
        arguments = resized(start, size, length)
        work = None if arguments is None else self.measure(arguments)
        return None if arguments is None or work is None else Resized(arguments, work, length >= _FAR[0])

    def _at_round_lengths(self, start: Arguments, size: Size, length: int) -> Iterator[Resized]:
        """The arguments at this length and at the next round ones, where those are taken."""
        lengths = dict.fromkeys(math.ceil(length / multiple) * multiple for multiple in _MULTIPLES)
        return filter(None, (self._at(start, size, one) for one in lengths))

    def _halved(self, start: Arguments, most_work: float) -> Arguments:
        """The longest sizes are halved until the work is small enough."""
        work, sizes = self.measure(start) or 0.0, list(self.sizes)
        while work > most_work and sizes:
            size = max(sizes, key=lambda one: one.length_in(start) / self._shortest(one))
            half = size.length_in(start) // 2
            smaller = self._at(start, size, half) if half >= self._shortest(size) else None
            if smaller and self.is_supported(smaller.arguments):
                start, work = smaller.arguments, smaller.work
            else:
                sizes.remove(size)
        return start

    @cached_property
    def usual(self) -> Arguments:
        """The examples, made small enough to try every input class on."""
        return self._halved(self.examples, _USUAL_WORK)

    @cached_property
    def _thin(self) -> Arguments:
        return self._halved(self.usual, 0.0)

    def past_a_tile(self) -> Arguments:
        """Odd lengths past a tile in all rows and sequences at once, with more than one of each batch and head."""
        arguments, odd_lengths = self._thin, iter(_PAST_A_TILE)
        for size in sorted(self.sizes, key=self._is_a_batch, reverse=True):
            if self._is_a_batch(size):
                length = min(max(size.length_in(self.usual), 2), _LARGEST_BATCH)
            elif self._goes_far(size):
                length = next(odd_lengths, _PAST_A_TILE[0])
            else:
                length = size.length_in(self.usual)
            options = self._at_round_lengths(arguments, size, length)
            light = (one.arguments for one in options if one.work <= _MOST_WORK_PAST_A_TILE)
            arguments = next(filter(self.is_supported, light), arguments)
        return arguments

    def ladder(self, size: Size) -> Iterator[Resized]:
        """Ever longer in one size and short in the others, for as long as the work stays within bounds."""
        measured: dict[int, float] = {}
        for length in (*_NEAR, *(_FAR if self._goes_far(size) else ())):
            if _predicted_work(measured, length) > 2 * _MOST_WORK:
                return
            rung = next(self._at_round_lengths(self._thin, size, length), None)
            if rung is None and (refused := resized(self._thin, size, length)):
                self.missed.append(refused)
            if rung is None or size.length_in(rung.arguments) in measured:
                continue
            if rung.work > _MOST_WORK:
                return
            measured[size.length_in(rung.arguments)] = rung.work
            yield rung


def _predicted_work(measured: dict[int, float], length: int) -> float:
    """By the power law through the last measurement and one at about half its length, or less."""
    last = max(measured, default=0)
    earlier = max((one for one in measured if one < 0.6 * last), default=0)
    if not earlier:
        return 0.0
    exponent = math.log(measured[last] / measured[earlier]) / math.log(last / earlier)
    return float(measured[last] * (length / last) ** max(exponent, 1.0))
