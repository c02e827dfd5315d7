"""The loops that judge a large tensor without temporaries. numba compiles them once and keeps the code on disk.

There is no fast-math here. The inner loops have no branches and no float reductions, so they vectorize as they are.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

KINDS = ("float64", "float32", "float16", "bfloat16")
_ITEMSIZES = (8, 4, 2, 2)
WRONG, WORST, HARD, FIRST_HARD = 0, 1, 2, 6
"""Places in `counts`; each of the last two starts a run of four: NaN, infinite, lost NaN and lost infinity."""
USED, ERROR, ULPS = 0, 1, 2
"""Places in `records`."""

BLOCK = 1024
LANES = 4
DOUBT = 1e-6
"""More than the screen's own rounding. Counts are exact, and a record may be this much short of the true one."""
_ORDINARY = 1e30
_LARGEST = sys.float_info.max
F = TypeVar("F")
_compiled: Callable[[F], F] = numba.njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def _widen(data: Any, kind: int, out: Any) -> None:
    """Reads the bytes in `data` as floats of the type `KINDS[kind]`, and writes those to `out`."""
    if kind == 0:
        doubles = data.view(np.float64)
        for i in range(len(doubles)):
            out[i] = doubles[i]
    elif kind == 1:
        singles = data.view(np.float32)
        for i in range(len(singles)):
            out[i] = singles[i]
    elif kind == 2:  # by arithmetic on the bits, which needs neither a half-precision unit nor subnormals
        halves = data.view(np.uint16)
        for i in range(len(halves)):
            size, sign = np.int32(halves[i] & 0x7FFF), np.int32(halves[i] & 0x8000)
            normal = np.int32((size << 13) + ((224 << 23) if size >= 0x7C00 else (112 << 23)))
            small = np.float32(np.float32(size) * np.float32(2.0**-24)).view(np.int32)
            out[i] = np.int32((small if size < 0x400 else normal) | (sign << 16)).view(np.float32)
    else:
        halves = data.view(np.uint16)
        for i in range(len(halves)):
            out[i] = np.uint32(np.uint32(halves[i]) << 16).view(np.float32)


@_compiled
def _binade(size: Any, smallest: Any) -> Any:
    """The power of two at or below `size`, or at or below `smallest` if that is larger."""
    size = size if size > smallest else smallest
    if isinstance(size, np.float32):
        return np.int32(np.float32(size).view(np.int32) & 0x7F800000).view(np.float32)
    return np.int64(np.float64(size).view(np.int64) & 0x7FF0000000000000).view(np.float64)


@_compiled
def _judge_in_float64(got: Any, exact: Any, scale: Any, start: int, rule: Any, counts: Any, records: Any) -> None:
    """Adds a block to the counts and records by the rule itself. `start` is the flat index of its first element."""
    atol, rtol, stol, typical, eps, smallest, largest, overflow = rule
    for i in range(len(got)):
        g, e = np.float64(got[i]), np.float64(exact[i])
        rounded = np.copysign(np.inf, e) if abs(e) >= overflow else e
        if np.isfinite(g) and np.isfinite(rounded):
            error, own_scale = min(abs(g - e), _LARGEST), scale[i] if len(scale) else max(abs(e), typical)
            used = min(error / min(atol + rtol * abs(e) + stol * own_scale, _LARGEST), _LARGEST) if error else 0.0
            counts[WRONG] += used > 1
            if used > records[USED]:
                records[USED], counts[WORST] = used, start + i
            records[ERROR] = max(records[ERROR], error)
            ulp = eps * _binade(min(abs(e), largest), smallest)
            records[ULPS] = max(records[ULPS], min(error / ulp, _LARGEST))
        elif not (g == rounded or (np.isnan(g) and np.isnan(e))):
            symptom = 0 if np.isnan(g) else 2 if np.isnan(e) else 3 if np.isinf(rounded) else 1
            if not counts[HARD + symptom]:
                counts[FIRST_HARD + symptom] = start + i
            counts[HARD + symptom] += 1


@_compiled
def _screen(got: Any, exact: Any, scale: Any, rule: Any, records: Any) -> int:
    """The number of wrong elements; or -1 if any is special, sets a record, or is within `DOUBT` of its limit."""
    real = got.dtype.type
    atol, rtol, stol, typical = real(rule[0]), real(rule[1]), real(rule[2]), real(rule[3])
    smallest, largest, below, above = real(rule[5]), real(rule[6]), real(1 - DOUBT), real(1 + DOUBT)
    used_record, error_record = real(min(records[USED] * above, _ORDINARY)), real(min(records[ERROR] * above, largest))
    ulps_record = real(min(records[ULPS] * rule[4] * above, _ORDINARY))
    wrong, notable, has_scale = np.int32(0), np.int32(0), len(scale) > 0
    for i in range(len(got)):
        size, error = abs(exact[i]), abs(got[i] - exact[i])
        allowed = atol + rtol * size + stol * (real(scale[i]) if has_scale else size if size > typical else typical)
        is_wrong = error > allowed * above
        is_plain = (
            (error <= used_record * allowed)
            & (error <= error_record)
            & (error <= ulps_record * _binade(size, smallest))
        )
        is_plain &= (is_wrong | (error <= allowed * below)) & (size <= largest)
        is_plain &= (allowed > real(1 / _ORDINARY)) & (allowed < real(_ORDINARY))
        wrong, notable = np.int32(wrong + is_wrong), np.int32(notable + (not (is_plain | (got[i] == exact[i]))))
    return -1 if notable else int(wrong)


@_compiled
def tally(
    got: Any, exact: Any, kinds: Any, scale: Any, start: int, rule: Any, room: Any, counts: Any, records: Any
) -> None:
    """Adds a run of elements, given as bytes, to the counts and records. An empty `scale` stands for the guessed one.

    `room` has two rows of `BLOCK`, in a type that holds both sides. Most blocks need only be screened, in that type.
    """
    got_itemsize, exact_itemsize = _ITEMSIZES[kinds[0]], _ITEMSIZES[kinds[1]]
    total = len(got) // got_itemsize
    for first in range(0, total, BLOCK):
        last = min(first + BLOCK, total)
        got_block, exact_block = room[0, : last - first], room[1, : last - first]
        _widen(got[first * got_itemsize : last * got_itemsize], kinds[0], got_block)
        _widen(exact[first * exact_itemsize : last * exact_itemsize], kinds[1], exact_block)
        wrong = _screen(got_block, exact_block, scale[first:last], rule, records)
        if wrong < 0:
            _judge_in_float64(got_block, exact_block, scale[first:last], start + first, rule, counts, records)
        else:
            counts[WRONG] += wrong


@_compiled
def all_pass(got: Any, exact: Any, kinds: Any, rule: Any, room: Any) -> bool:
    """Whether every element plainly passes with its own size as its scale.

    It takes the arguments of `tally`, and is faster since it keeps no records.
    """
    got_itemsize, exact_itemsize = _ITEMSIZES[kinds[0]], _ITEMSIZES[kinds[1]]
    total, real = len(got) // got_itemsize, room.dtype.type
    atol, share, largest, margin = real(rule[0]), real(rule[1] + rule[2]), real(rule[6]), real(1 - DOUBT)
    for first in range(0, total, BLOCK):
        last = min(first + BLOCK, total)
        got_block, exact_block = room[0, : last - first], room[1, : last - first]
        _widen(got[first * got_itemsize : last * got_itemsize], kinds[0], got_block)
        _widen(exact[first * exact_itemsize : last * exact_itemsize], kinds[1], exact_block)
        passing = np.int32(0)
        for i in range(len(got_block)):
            size, error = abs(exact_block[i]), abs(got_block[i] - exact_block[i])
            allowed = atol + share * size
            is_within = (error <= allowed * margin) & (allowed > real(1 / _ORDINARY)) & (allowed < real(_ORDINARY))
            passing = np.int32(passing + ((is_within | (got_block[i] == exact_block[i])) & (size <= largest)))
        if passing < len(got_block):
            return False
    return True


@_compiled
def count_binades(data: Any, kind: int, room: Any, counts: Any) -> None:
    """Counts values, given as bytes, by their exponents. `room` is a `BLOCK` of float64.

    Neighbours go to different rows of `counts`, so that one need not wait for the other.
    """
    itemsize, bits = _ITEMSIZES[kind], room.view(np.uint64)
    total = len(data) // itemsize
    for first in range(0, total, BLOCK):
        last = min(first + BLOCK, total)
        _widen(data[first * itemsize : last * itemsize], kind, room[: last - first])
        for i in range(np.uint64(last - first)):
            counts[np.uint64(i) % np.uint64(LANES), (bits[i] >> np.uint64(52)) & np.uint64(0x7FF)] += 1
