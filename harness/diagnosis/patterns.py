"""What the wrong values of one output have in common, read from the tensors alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core import dtypes
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..core.tolerance import Tolerance
from ..core.verdicts import Pattern
from ..judge.assessment import number
from ..judge.elements import Errors, distance

_ENOUGH = 4
"""Fewer elements fit a pattern by chance."""
_NARROWER = {
    "float64": ("bfloat16", "float16", "float32"),
    "float32": ("bfloat16", "float16"),
    "float16": ("bfloat16",),
    "int64": ("int32", "float32", "float64"),
    "int32": ("int16", "float32"),
}


@dataclass(frozen=True)
class Clue:
    """A sentence that was tested on the tensors. It has a `pattern` if it accounts for the wrong values."""

    text: str
    pattern: str | None = None


@dataclass(frozen=True)
class Mismatch:
    """An output of the right shape. `input` is the op's first one, where that has the same shape."""

    errors: Errors
    tolerance: Tolerance
    input: Array | None = None

    @cached_property
    def bad(self) -> Array:
        return np.asarray(self.errors.used(self.tolerance) > 1)

    @cached_property
    def allowed(self) -> Array:
        return self.errors.allowance(self.tolerance)

    def equals(self, other: Array, slack: Array | float = 0.0) -> bool:
        """Whether the output is `other`, in every element, as closely as it should have been the exact value."""
        if not dtypes.is_float(self.errors.dtype):
            return bool((self.errors.got == other).all())
        rtol = max(self.tolerance.rtol, 2 * dtypes.limits(self.errors.dtype).eps)  # an op that only selects has none
        own_rounding = rtol * magnitudes(other)
        residual = distance(self.errors.got, other, self.errors.dtype)
        is_close = (residual <= self.allowed + own_rounding + slack).all()
        # An output that is barely outside the tolerance is also close to much that has nothing to do with it.
        is_closer = residual[self.bad].sum() <= self.errors.error[self.bad].sum() / 2
        return bool(is_close and is_closer)


def constant_output(got: Array, exact: Array, dtype: str) -> Clue | None:
    """The clue that a wrong output, of any shape, is all zeros, or is one value where the exact ones differ."""
    if not got.any() and exact.any():
        return Clue(f"every value of the output is {number(got.flat[0], dtype)}", Pattern.ZEROS)
    if got.size >= _ENOUGH and len(np.unique(got)) == 1 and len(np.unique(exact)) > 1:
        pattern = Pattern.CONSTANT if np.isfinite(got.flat[0]) else None  # the symptom says the rest
        return Clue(f"every value of the output is {number(got.flat[0], dtype)}", pattern)
    return None


def _constant(m: Mismatch) -> Clue | None:
    got = m.errors.got
    if m.input is not None and got.size >= _ENOUGH and np.array_equal(got, m.input, equal_nan=True):
        return Clue("the output is the input, unchanged: the op has no effect", Pattern.INPUT_UNCHANGED)
    return constant_output(got, m.errors.exact, m.errors.dtype)


def _special_values(m: Mismatch) -> Clue | None:
    got, exact = m.errors.got[m.bad], m.errors.exact[m.bad]
    results = np.unique(got)
    if len(results) == 1:
        became = number(results[0], m.errors.dtype)
    else:
        became = "a number" if np.isfinite(got).all() else "something else"
    if np.isnan(exact).all():
        return Clue(f"NaN is lost: it becomes {became}, and every other value is right", Pattern.LOST_NAN)
    if m.input is not None and not np.isfinite(m.input[m.bad]).any():
        return Clue("it is wrong only where the input is NaN or infinite", Pattern.SPECIAL_INPUTS)
    return None


def _flushed(m: Mismatch) -> Clue | None:
    if dtypes.is_float(m.errors.dtype):
        tiny = np.abs(m.errors.exact[m.bad]) < dtypes.limits(m.errors.dtype).smallest_normal
        if tiny.all() and not m.errors.got[m.bad].any():
            return Clue("subnormal results are flushed to zero, and every other value is right", Pattern.SUBNORMALS)
    return None


def _saturated(m: Mismatch) -> Clue | None:
    got, exact = m.errors.got, m.errors.exact
    finite = got[np.isfinite(got)]
    if not finite.size or not np.isfinite(got[m.bad]).all():
        return None
    low, high = finite.min(), finite.max()
    limits = [limit for limit in dict.fromkeys((low, high)) if (got[m.bad] == limit).any()]
    # One wrong extreme is not a limit: different exact values must meet at it, or it must be the dtype's own.
    at_the_end = dtypes.is_float(m.errors.dtype) and max(-low, high) == dtypes.limits(m.errors.dtype).max
    flat = len(np.unique(exact[m.bad])) > len(limits) + 1
    all_at_a_limit = np.isin(got[m.bad], limits).all()
    if all_at_a_limit and (at_the_end or (flat and low < high)) and m.equals(np.clip(exact, low, high)):
        written = " and ".join(number(limit, m.errors.dtype) for limit in limits)
        return Clue(f"the output saturates at {written}", Pattern.SATURATED)
    return None


def _rounded_to(values: Array, narrow: str) -> Array:
    return dtypes.cast(dtypes.rounded(values, narrow), values.dtype.name)


def _fills(values: Array, narrow: str) -> bool:
    """Whether the values use the last bit of that type. What a cancellation leaves fits any type, and does not."""
    distinct = np.unique(values[np.isfinite(values) & (values != 0)])
    is_odd = np.abs(distinct) / dtypes.ulp(distinct, narrow) % 2 == 1
    return len(distinct) >= 2 * _ENOUGH and bool(is_odd.mean() > 1 / 3)


def _narrower(m: Mismatch) -> Clue | None:
    got, exact = m.errors.got, m.errors.exact
    for narrow in _NARROWER.get(m.errors.dtype, ()):
        # Overflow alone does not show which type overflowed.
        shows_rounding = not dtypes.is_float(narrow) or (m.bad & np.isfinite(got)).sum() > 1
        if shows_rounding and np.array_equal(got, _rounded_to(exact, narrow), equal_nan=True):
            return Clue(f"the result is narrowed to {narrow}: it is the exact value, cast to that", Pattern.NARROWED)
        if not (dtypes.is_float(narrow) and dtypes.is_float(m.errors.dtype) and _fills(got[m.bad], narrow)):
            continue
        slack = 16 * dtypes.limits(narrow).eps * (m.errors.magnitude + m.errors.scale)
        is_close = (m.errors.error <= m.allowed + slack).all()
        if is_close and np.array_equal(_rounded_to(got, narrow), got, equal_nan=True):
            text = f"it was computed in {narrow}: every value is a {narrow} number, and as close as that type allows"
            return Clue(text, Pattern.NARROWED)
    return None


def _factor_or_offset(m: Mismatch) -> Clue | None:
    got, exact = (values.astype("float64") for values in (m.errors.got, m.errors.exact))
    usable = m.bad & np.isfinite(got) & np.isfinite(exact) & (exact != 0)
    if len(np.unique(exact[usable])) < _ENOUGH or m.bad.sum() < (exact != 0).sum() / 2:
        return None
    factor, offset = np.median(got[usable] / exact[usable]), np.median(got[usable] - exact[usable])
    as_factor = factor != 0 and m.equals(exact * factor, m.allowed * abs(factor))
    as_offset = m.equals(exact + offset, m.allowed)
    if as_factor == as_offset:  # values that lie close together fit both
        return None
    if as_factor:
        return Clue(f"the output is the exact value times {factor:.6g}", f"{Pattern.FACTOR}:{factor:.2g}")
    return Clue(f"the output is off by a constant {offset:+.6g}", Pattern.OFFSET)


def _tail(m: Mismatch) -> Clue | None:
    for rows, of in (
        (m.bad.reshape(-1, m.bad.shape[-1] if m.bad.ndim else 1), "of each row"),
        (m.bad.reshape(1, -1), "of the tensor"),
    ):
        length = rows.shape[1]
        for width in (4, 8, 16, 32, 64):
            body = length - length % width
            if 0 < body < length and not rows[:, :body].any() and rows[:, body:].mean() > 0.5:
                by_chance = (1 - body / length) ** rows.sum()
                if by_chance < 0.01:
                    return Clue(
                        f"only the tail is wrong: the last {length - body} {of}, past a multiple of {width}",
                        Pattern.TAIL,
                    )
    return None


def _range(m: Mismatch) -> Clue | None:
    values, name = (m.errors.exact, "exact value") if m.input is None else (m.input, "input")
    known = np.isfinite(values)
    if (m.bad & ~known).any() or not m.bad.any():
        return None
    sizes = np.abs(values.astype("float64"))
    low, high = sizes[m.bad].min(), sizes[m.bad].max()
    overflows = np.isinf(m.errors.got[m.bad]).all()
    answerable = known & ~np.isnan(m.errors.exact)
    for inside, text in (
        (sizes >= low, f"the {name}'s magnitude is about {low:.3g} or more"),
        (values < 0, f"the {name} is negative"),
        (sizes <= high, f"the {name}'s magnitude is about {high:.3g} or less" if high else f"the {name} is zero"),
    ):
        wrong_inside = m.bad[inside & answerable]
        is_mostly_wrong = wrong_inside.size > 0 and wrong_inside.mean() > 0.8
        # An error that merely shrinks with the values also leaves the smallest of them right.
        enough_outside = (~inside & known).sum() >= max(_ENOUGH, 0 if overflows else known.sum() / 4)
        if not (m.bad & ~inside).any() and is_mostly_wrong and m.bad.sum() >= _ENOUGH and enough_outside:
            return Clue(f"it {'overflows' if overflows else 'is wrong'} only where {text}")
    return None


# Each of these accounts for every wrong value, so one is enough.
_COMPLETE: tuple[Callable[[Mismatch], Clue | None], ...] = (
    _flushed,
    _constant,
    _special_values,
    _narrower,
    _saturated,
    _factor_or_offset,
)


def by_value(mismatch: Mismatch) -> Clue | None:
    """What holds wherever the elements lie, and so can be read from a sample."""
    with np.errstate(all="ignore"):
        return next(filter(None, (pattern(mismatch) for pattern in _COMPLETE)), None) or _range(mismatch)


def clues(mismatch: Mismatch) -> Iterator[Clue]:
    yield from filter(None, (_tail(mismatch), by_value(mismatch)))
