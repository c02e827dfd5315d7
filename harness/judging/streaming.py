"""The rule for a large float tensor and its expected values: on every core, and with no copy of either."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from ..core import dtypes
from ..core.numerics import magnitudes
from ..core.pieces import Piece, coordinates, pieces
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from . import _compiled
from .elements import HARD, Tally

T = TypeVar("T")
_PIECE = 1 << 19
_SAMPLE = 1 << 14
_THREADS = 8


def _shared_out(shape: Sequence[int], work: Callable[[Sequence[Piece]], T]) -> list[T]:
    """The results of `work` on each thread's share of the pieces, in the pieces' order."""
    every = list(pieces(shape, _PIECE))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    each = math.ceil(len(every) / min(cores, _THREADS))
    with ThreadPoolExecutor(_THREADS) as threads:
        others = [threads.submit(work, every[start : start + each]) for start in range(each, len(every), each)]
        return [work(every[:each]), *(other.result() for other in others)]


def _flat(piece: Array, dtype: str) -> Array:
    """Read-only always, so that one compiled signature serves."""
    flat = np.ascontiguousarray(piece.view(f"u{piece.itemsize}")).reshape(-1).view(dtype)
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

    def _ranked(self, rank: int, low: int, high: int) -> int | None:
        """The bits of the magnitude that has this rank, if it is between these two."""
        word = f"i{self.wanted.itemsize}"
        infinity = int(dtypes.cast(np.inf, self.wanted.dtype.name).view(word))

        def work(some: Sequence[Piece]) -> tuple[Array, list[Array]]:
            counts, found, room = np.zeros(4, np.int64), [], np.empty(_PIECE, word)
            for _, index in some:
                bits = _flat(self.wanted[index], word)
                sifted = _compiled.sift(bits, np.iinfo(word).max, infinity, low, high, room)
                counts += sifted
                _, _, written, _ = sifted
                found.append(room[:written].copy())
            return counts, found

        counts, found = zip(*_shared_out(self.wanted.shape, work))
        below, up_to_low, between, up_to_high = np.sum(counts, 0)
        if not below <= rank < up_to_high:
            return None
        if not up_to_low <= rank < up_to_low + between:
            return low if rank < up_to_low else high
        inside = np.concatenate([part for parts in found for part in parts])
        inside.partition(rank - up_to_low)
        return int(inside[rank - up_to_low])

    def magnitude_at(self, share: float) -> float:
        """That quantile of the expected magnitudes, exactly. A sample says between which two values to look."""
        wanted, word = self.wanted, f"i{self.wanted.itemsize}"
        places = np.random.default_rng(0).integers(0, wanted.size, _SAMPLE)
        sampled = magnitudes(wanted[np.unravel_index(places, wanted.shape)])
        sample = np.sort(dtypes.cast(sampled, wanted.dtype.name).view(word))
        middle, doubt = int(share * _SAMPLE), int(2 * math.sqrt(_SAMPLE))
        rank = math.floor(share * (wanted.size - 1))
        bits = self._ranked(rank, int(sample[middle - doubt]), int(sample[middle + doubt]))
        if bits is None:  # the sample misled
            bits = self._ranked(rank, 0, np.iinfo(word).max)
        return float(np.array(bits, word).view(wanted.dtype))

    def _rule(self, tolerance: Tolerance, typical: float) -> tuple[float, ...]:
        dtype, limits = self.got.dtype.name, dtypes.limits(self.got.dtype.name)
        terms = (tolerance.atol, tolerance.rtol, tolerance.stol, typical)
        return tuple(map(float, (*terms, limits.eps, limits.smallest_normal, limits.max, dtypes.overflow(dtype))))

    def _room(self) -> Array:
        return np.empty((2, _compiled.BLOCK), f"f{max(self.wanted.itemsize, 4)}")

    def passes_with(self, tolerance: Tolerance, typical: float, share: float) -> bool:
        """Whether every element passes with this typical magnitude, and that is at most the quantile of the share."""
        rule, has_failed = self._rule(tolerance, typical), threading.Event()

        def work(some: Sequence[Piece]) -> int:
            below, room = 0, self._room()
            for _, index in some:
                if has_failed.is_set():
                    break
                got, wanted = _flat(self.got[index], "u1"), _flat(self.wanted[index], "u1")
                count = _compiled.count_below_if_all_pass(got, wanted, self._kinds, rule, room)
                if count < 0:
                    has_failed.set()
                    break
                below += count
            return below

        below = sum(_shared_out(self.got.shape, work))
        return not has_failed.is_set() and below <= math.floor(share * (self.wanted.size - 1))

    def tally(self, tolerance: Tolerance, typical: float, scale: Array | None) -> Tally:
        rule = self._rule(tolerance, typical)
        spread = None if scale is None else np.broadcast_to(scale, self.got.shape)

        def work(some: Sequence[Piece]) -> Tally:
            counts, records = np.zeros(_compiled.FIRST_HARD + len(HARD), np.int64), np.zeros(3)
            room = self._room()
            for start, index in some:
                own = np.zeros(0) if spread is None else magnitudes(spread[index]).ravel()
                got, wanted = _flat(self.got[index], "u1"), _flat(self.wanted[index], "u1")
                _compiled.tally(got, wanted, self._kinds, own, start, rule, room, counts, records)
            return _as_tally(counts, records)

        return Tally.of_parts(_shared_out(self.got.shape, work))
