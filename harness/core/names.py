"""Pairs the outputs, or the inputs, of two sides."""

from __future__ import annotations

from collections.abc import Sequence


def places_among(names: Sequence[str], others: Sequence[str]) -> list[int]:
    """For each name, the place of its counterpart among as many others.

    The names that both sides have are paired first, and the rest in their order. Reproductions hold a copy of this
    function, so it imports nothing.
    """

    def only_count(side: Sequence[str]) -> bool:
        stems = {name.rstrip("0123456789").rstrip("_:") for name in side}
        numbers = {int(name[len(name.rstrip("0123456789")) :] or 0) for name in side}
        return len(stems) == 1 and max(numbers) <= len(side)

    shared = {name for name in names if name and names.count(name) == others.count(name) == 1}
    if set(names) != set(others):
        # A tracer numbers its tensors, and one side may start at output_0 where the other starts at output_1.
        both_count = only_count(names) and only_count(others)
        shared = {name for name in shared if not (both_count or name.isdecimal())}
    rest = iter([place for place, name in enumerate(others) if name not in shared])
    return [others.index(name) if name in shared else next(rest) for name in names]
