"""What a reference returns: the exact value, the scale of its rounding error, and what the formats leave open."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from .tensor import Array

INDEX = "index"
"""As an output's dtype: int32 or int64, since formats differ and both are right."""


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

    def holds_under(self, *formats: str) -> bool:
        return not self.under or any(name in self.under for name in formats)


@dataclass(frozen=True)
class Implied:
    """What a selection implies in numbers, beside what they should be. The ordinary rule then judges the two."""

    what: str
    got: Array
    exact: Array
    scale: Array
    stored: Array | None = None
    slack: Array | float = 0.0


Review = Callable[[Array, str], str | Implied | None]
"""Judges a selection by meaning, given the answer and the format: an objection, numbers to compare, or None."""


@dataclass(frozen=True)
class Exact:
    """One output in float64 or int64.

    `scale` is the size of the terms that the op adds up. `stored` is the size of the intermediates that the op's
    definition rounds to the dtype, as they reach the output: each costs as much as rounding a result of that size.
    While a device's arithmetic is `assumed`, a reference adds that device's errors to `scale` as they are. The oracle
    takes them out again, as the `slack`.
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
    step_scale: Any = None
    """The size of the steps of the op's formula, as they reach the output, where `scale` is not that."""
    is_whole: bool = False
    """The values are whole by their definition. One that the dtype holds exactly has no rounding to be off by."""
    slack: Array | float = 0.0
    """What a derivation, or a device's arithmetic, adds to the allowance. The oracle sets this and the fields below."""
    lean: Array | float = 0.0
    """The part of a device's slack that may move all the values one way."""
    scatter: Array | float = 0.0
    """The rest of it. It comes from the errors of a narrow sum that have no side."""
    shared_error: float = 0.0
    """The standard deviation of an error that honest rounding can give all the values at once, as their share."""
    narrowed_to: str | None = None
    """The narrower type in which the device computes this output, and as which it is judged."""
    caveat: str = ""
    """What a failure should add about how its allowance came about."""
    is_outside_domain: bool = False
    """The inputs hold NaN or infinity, which the device's arithmetic does not have."""


AMOUNTS = ("scale", "stored", "slack", "lean", "scatter")
"""The fields of `Exact` that hold a size for each element."""
