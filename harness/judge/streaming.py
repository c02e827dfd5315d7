"""The rule for a large float tensor and its expected values: on every core, and with no copy of either."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from ..core import dtypes
from ..core.numerics import Piece, coordinates, magnitudes, pieces
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from . import _compiled, histogram
from .elements import HARD, Tally

T = TypeVar("T")
_PIECE = 1 << 19
_THREADS = 8


def _shared_out(shape: Sequence[int], work: Callable[[Sequence[Piece]], T]) -> list[T]:
    """The results of `work` on each thread's share of the pieces, in the pieces' order."""
    every = list(pieces(shape, _PIECE))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    each = math.ceil(len(every) / min(cores, _THREADS))
    with ThreadPoolExecutor(_THREADS) as threads:
        others = [threads.submit(work, every[start : start + each]) for start in range(each, len(every), each)]
        return [work(every[:each]), *(other.result() for other in others)]


def _bytes_of(piece: Array) -> Array:
    """The piece as one run of bytes. It is always read-only, so that one compiled signature serves."""
    flat = np.ascontiguousarray(piece.view(f"u{piece.itemsize}")).reshape(-1).view("u1")
    flat.flags.writeable = False
    return flat


def _as_tally(counts: Array, records: Array) -> Tally:
    """Reads the two arrays that `_compiled.tally` fills."""
    hard = {
        symptom: (int(count), int(first))
        for symptom, count, first in zip(HARD, counts[_compiled.HARD :], counts[_compiled.FIRST_HARD :])
        if count
    }
    return Tally(
        wrong=int(counts[_compiled.WRONG]),
        hard=hard,
        worst=int(counts[_compiled.WORST]),
        used=float(records[_compiled.USED]),
        max_error=float(records[_compiled.ERROR]),
        max_ulps=float(records[_compiled.ULPS]),
    )


class Streamed:
    def __init__(self, got: Array, wanted: Array) -> None:
        self.got, self.wanted = got, wanted
        self._kinds = tuple(_compiled.KINDS.index(side.dtype.name) for side in (got, wanted))

    def take(self, flat: Array) -> tuple[Array, Array]:
        where = coordinates(flat, self.got.shape)
        return self.got[where], self.wanted[where]

    def counts(self) -> Array:
        """How many expected values lie in each binade."""

        def work(some: Sequence[Piece]) -> Array:
            counts, room = np.zeros((_compiled.LANES, histogram.BINADES), np.int64), np.empty(_compiled.BLOCK)
            for _, index in some:
                _compiled.count_binades(_bytes_of(self.wanted[index]), self._kinds[1], room, counts)
            return counts

        return np.asarray(np.sum(_shared_out(self.wanted.shape, work), (0, 1)))

    def places_below(self, size: float) -> Array:
        """The flat indices of the expected values that are smaller than this, and not 0."""

        def work(some: Sequence[Piece]) -> list[Array]:
            found = []
            for start, index in some:
                sizes = np.abs(self.wanted[index].astype(f"f{max(self.wanted.itemsize, 4)}", copy=False))
                found.append(start + np.flatnonzero((sizes < size) & (sizes > 0)))
            return found

        return np.concatenate([places for found in _shared_out(self.got.shape, work) for places in found])

    def _rule(self, tolerance: Tolerance, typical: float) -> tuple[float, ...]:
        dtype, limits = self.got.dtype.name, dtypes.limits(self.got.dtype.name)
        terms = (tolerance.atol, tolerance.rtol, tolerance.stol, typical)
        return tuple(map(float, (*terms, limits.eps, limits.smallest_normal, limits.max, dtypes.overflow(dtype))))

    def _room(self) -> Array:
        return np.empty((2, _compiled.BLOCK), f"f{max(self.wanted.itemsize, 4)}")

    def passes_at_its_own_size(self, tolerance: Tolerance) -> bool:
        rule, has_failed = self._rule(tolerance, typical=0.0), threading.Event()

        def work(some: Sequence[Piece]) -> None:
            room = self._room()
            for _, index in some:
                got, wanted = _bytes_of(self.got[index]), _bytes_of(self.wanted[index])
                if has_failed.is_set() or not _compiled.all_pass(got, wanted, self._kinds, rule, room):
                    has_failed.set()
                    break

        _shared_out(self.got.shape, work)
        return not has_failed.is_set()

    def _scale_of(self, index: tuple[Any, ...], least_scales: Array, scale: Array | None) -> Array:
        """The scale of a piece. It is empty where the compiled loop can guess it from one typical value."""
        if scale is not None:
            return magnitudes(np.broadcast_to(scale, self.got.shape)[index]).ravel()
        return (
            histogram.guessed_scale(self.wanted[index], least_scales).ravel() if np.ptp(least_scales) else np.zeros(0)
        )

    def tally(self, tolerance: Tolerance, least_scales: Array, scale: Array | None) -> Tally:
        rule = self._rule(tolerance, least_scales[0])

        def work(some: Sequence[Piece]) -> Tally:
            counts, records = np.zeros(_compiled.FIRST_HARD + len(HARD), np.int64), np.zeros(3)
            room = self._room()
            for start, index in some:
                own = self._scale_of(index, least_scales, scale)
                got, wanted = _bytes_of(self.got[index]), _bytes_of(self.wanted[index])
                _compiled.tally(got, wanted, self._kinds, own, start, rule, room, counts, records)
            return _as_tally(counts, records)

        return Tally.of_parts(_shared_out(self.got.shape, work))
