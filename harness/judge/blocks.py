"""The rule for a large output, a block at a time, so that no array of errors is as large as the output."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.coverage import Coverage
from ..core.exact import AMOUNTS, Exact
from ..core.numerics import pieces, spread_over
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from .elements import Errors, Tally, measure
from .outputs import Comparison, Context, compare_one, defect_of_all

_BLOCK = 1 << 17
_LARGEST_DIAGNOSED_WHOLE = 32 * _BLOCK


def _block_of(exact: Exact, where: tuple[Any, ...]) -> Exact:
    def cut(part: Any) -> Any:
        return None if part is None else spread_over(part, exact.value.shape)[where]

    leeway = tuple(
        replace(one, where=cut(one.where), value=cut(one.value), scale=cut(one.scale)) for one in exact.leeway
    )
    amounts = {name: cut(getattr(exact, name)) for name in AMOUNTS}
    return replace(exact, value=cut(exact.value), leeway=leeway, **amounts)


class InBlocks:
    def __init__(self, got: Array, exact: Exact, formats: Collection[str]) -> None:
        self.got = got
        self.exact = exact
        self.formats = formats
        self.dtype = exact.narrowed_to or dtypes.name_of(got.dtype)
        self.shape = got.shape
        self._measured: dict[Tolerance, tuple[Tally, Coverage]] = {}

    def _errors(self, where: tuple[Any, ...]) -> Errors:
        return measure(np.asarray(self.got[where]), _block_of(self.exact, where), self.formats)

    def blocks(self) -> Iterator[Errors]:
        return (self._errors(where) for _, where in pieces(self.shape, _BLOCK))

    def _measure(self, tolerance: Tolerance) -> tuple[Tally, Coverage]:
        if tolerance not in self._measured:
            tallies, coverage = [], Coverage()
            for start, where in pieces(self.shape, _BLOCK):
                errors = self._errors(where)
                tally = errors.tally(tolerance)
                hard = {symptom: (count, start + first) for symptom, (count, first) in tally.hard.items()}
                tallies.append(replace(tally, hard=hard, worst=start + tally.worst))
                coverage += errors.coverage(tolerance, counts_nan=False)
            is_open = int(coverage.outputs_open > 0 and not coverage.elements_judged)
            self._measured[tolerance] = Tally.of_parts(tallies), replace(coverage, outputs=1, outputs_open=is_open)
        return self._measured[tolerance]

    def tally(self, tolerance: Tolerance) -> Tally:
        return self._measure(tolerance)[0]

    def coverage(self, tolerance: Tolerance, counts_nan: bool) -> Coverage:
        """A NaN never counts here: only the small tensors of the catalogue are meant to give one."""
        return self._measure(tolerance)[1]

    def at(self, flat: int) -> Errors:
        return self._errors(tuple(slice(index, index + 1) for index in np.unravel_index(flat, self.shape)))


def compare_in_blocks(got: Array, exact: Exact, context: Context, label: str = "") -> Comparison:
    is_plain = got.shape == exact.value.shape and got.dtype.name == exact.dtype and exact.review is None
    if got.size <= _BLOCK or not is_plain:
        return compare_one(got, exact, context, label)
    large = InBlocks(got, exact, context.formats)
    # One block shows how a kernel rounds. Narrow sums have allowances so wide that they rely on this test everywhere.
    can_lean = context.unbiased is not None and large.dtype in dtypes.HALVES
    tested = islice(large.blocks(), None if np.any(exact.scatter) else int(can_lean))
    defect = next(filter(None, (defect_of_all(Comparison("", errors=one), exact, context) for one in tested)), None)
    return Comparison(label, defect, large=large, is_outside_domain=exact.is_outside_domain)


def worst_block(got: Array, exact: Exact, context: Context) -> tuple[Array, Exact]:
    """The part of an output to diagnose: all of it, unless that would take much memory."""
    if got.size <= _LARGEST_DIAGNOSED_WHOLE or (large := compare_in_blocks(got, exact, context).large) is None:
        return got, exact
    tally = large.tally(context.tolerance_for(large.dtype))
    worst = min((first for _, first in tally.hard.values()), default=tally.worst)
    where = [where for start, where in pieces(got.shape, _BLOCK) if start <= worst][-1]
    return got[where], _block_of(exact, where)
