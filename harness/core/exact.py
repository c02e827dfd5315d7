"""What a reference returns: the exact value, the scale of its rounding error, and what the formats leave open."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from .tensor import Array

INDEX = "index"
"""As an output's dtype: int32 or int64, since formats differ and both are right."""

FLUSH_TO_ZERO = "flush-to-zero"
"""A convention, like a format's name: that of backends which read subnormal inputs as zero."""


class Effort(Enum):
    """How much work a reference puts into its scales."""

    NONE = auto()
    """Only the values are wanted."""
    USUAL = auto()
    THOROUGH = auto()
    """It also follows the partial sums of a product. That takes several more products, so it is for failures."""


@dataclass(frozen=True)
class Leeway:
    """Another right answer for the elements in `where`: `value`, or anything at all if that is None.

    It holds under the named formats only, or everywhere if `under` is empty.
    """

    where: Any
    value: Any = None
    under: tuple[str, ...] = ()
    scale: Any = 0.0


@dataclass(frozen=True)
class Implied:
    """What a selection implies in numbers, beside what they should be. The ordinary rule then judges the two."""

    what: str
    got: Array
    exact: Array
    scale: Array
    stored: Array | None = None


Review = Callable[[Array, str], str | Implied | None]
"""Judges a selection by meaning, given the answer and the format: an objection, numbers to compare, or None."""


@dataclass(frozen=True)
class Exact:
    """One output in float64 or int64.

    `scale` is the size of the terms that the op adds up. `stored` is the size of the intermediates that the op's
    definition rounds to the dtype, as they reach the output: each costs as much as rounding a result of that size.
    `dtype` is the output's, where it is not the one under test. With a `review`, `value` is one right answer.
    """

    value: Any
    scale: Any = 0.0
    stored: Any = 0.0
    dtype: str | None = None
    leeway: tuple[Leeway, ...] = ()
    review: Review | None = None
    saturated: int = 0
    """In a quantized check, the elements beyond the calibrated range."""


def sizes(amounts: Any) -> Array:
    """As magnitudes. One that is not finite, such as inf * 0 in a masked row, must not excuse everything: it is 0."""
    array = np.asarray(np.abs(np.asarray(amounts, np.float64)))
    return array if array.max(initial=0.0) < np.inf else np.where(np.isfinite(array), array, 0.0)


def spread_over(values: Any, shape: tuple[int, ...]) -> Array:
    """`np.broadcast_to`, which is slow where there is nothing to do."""
    array = np.asarray(values)
    if array.ndim:
        return array if array.shape == shape else np.broadcast_to(array, shape)
    view: Array = np.ndarray(shape, array.dtype, array, 0, (0,) * len(shape))
    view.flags.writeable = False
    return view


def rms(values: Any) -> float:
    """The root mean square, in which a value that is not finite counts as 0."""
    finite = sizes(values)
    top = float(finite.max(initial=0.0))
    return top * float(np.sqrt(np.mean(np.square(finite / top)))) if top else 0.0


def relative_error(got: Array, exact: Array) -> float:
    """The error's root mean square over that of the exact value; at least 1 if a shape or a finite value is lost."""
    if got.shape != exact.shape:
        return 1.0
    if got.dtype.kind in "OU":
        return 0.0
    with np.errstate(all="ignore"):
        got, exact = got.astype(np.float64), exact.astype(np.float64)
        loses_a_value = bool((np.isfinite(exact) & ~np.isfinite(got)).any())
        return max(min(rms(got - exact) / (rms(exact) or 1.0), 1e30), float(loses_a_value))
