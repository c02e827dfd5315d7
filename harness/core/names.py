"""Pairs the outputs, or the inputs, of two sides."""

from __future__ import annotations

from collections.abc import Sequence


def places_among(names: Sequence[str], others: Sequence[str]) -> list[int]:
    """For each name, the place of its counterpart. The names that both sides have go first, and the rest go in order.

    It is shorter than `names` if `others` is. Reproductions hold a copy of this function, so it imports nothing.
    """
    shared = {name for name in names if name and names.count(name) == others.count(name) == 1}
    stems = [{name.rstrip("0123456789").rstrip("_:") for name in side} for side in (names, others)]
    if set(names) != set(others) and all(len(side) == 1 for side in stems):
        shared = set()  # such names only count, and one side may start at output_0 and the other at output_1
    rest = iter([place for place, name in enumerate(others) if name not in shared])
    places = [others.index(name) if name in shared else next(rest, None) for name in names]
    return [place for place in places if place is not None]
