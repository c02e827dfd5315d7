"""Whether a converted model's constant is the original's, rounded or clamped to its type, or how it differs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core import dtypes
from ...core.tensor import Array
from ...graphs.values import is_float, widened_array
from ...judge.elements import distance

_BLOCK = 1 << 22


def transposes(weight: Array) -> Iterator[Array]:
    """The arrays of the weight's own shape that mixing up two of its axes can give."""
    if weight.ndim < 2:
        return
    for first, second in dict.fromkeys([(0, 1), (weight.ndim - 2, weight.ndim - 1)]):
        if min(weight.shape[first], weight.shape[second]) > 1:
            swapped = weight.swapaxes(first, second)
            yield swapped.reshape(weight.shape)
            if swapped.shape != weight.shape:
                yield weight.reshape(swapped.shape).swapaxes(first, second)


@dataclass(frozen=True, eq=False)
class ConstantPair:
    name: str
    value: Array
    original: Array
    precision: str
    """The narrowest float type that either has passed through."""
    smallest_clamp: float
    is_an_upper_bound: bool = False
    """A bound that is too large for float16 must stay as large as it can, or it cuts values that float16 holds."""

    @property
    def is_comparable(self) -> bool:
        return self.value.shape == self.original.shape and is_float(self.value) == is_float(self.original)

    def _is_clamped(self, value: Array, original: Array) -> Array:
        """Converters replace what float16 cannot hold by a tiny or a huge number of the same sign."""
        if self.precision != "float16":
            return np.zeros(value.shape, bool)
        info = dtypes.limits("float16")
        is_tiny = np.maximum(abs(value), abs(original)) <= 2 * info.smallest_subnormal
        is_huge = (abs(original) > info.max) & (abs(value) >= self.smallest_clamp)
        if self.is_an_upper_bound:
            is_huge &= (value < 0) | (value >= info.max)
        return np.asarray((is_tiny | is_huge) & (np.sign(value) * np.sign(original) >= 0))

    @cached_property
    def changed(self) -> Array:
        """The flat indices that are neither rounded nor clamped. It goes block by block."""
        changed = [np.zeros(0, int)]
        for start in range(0, self.value.size, _BLOCK):
            value, original = (array.reshape(-1)[start : start + _BLOCK] for array in (self.value, self.original))
            suspects = np.flatnonzero(value != (dtypes.cast(original, self.precision) if is_float(value) else original))
            if is_float(value):
                value, original = widened_array(value[suspects]), widened_array(original[suspects])
                is_rounded = distance(value, original, "float64") < dtypes.ulp(original, self.precision)
                suspects = suspects[~(is_rounded | self._is_clamped(value, original))]
            changed.append(start + suspects)
        return np.concatenate(changed)

    @property
    def is_kept(self) -> bool:
        """Whether it is the original, apart from rounding and clamping."""
        return self.is_comparable and not self.changed.size

    @property
    def is_mostly_kept(self) -> bool:
        return self.is_comparable and 2 * self.changed.size < self.value.size

    @cached_property
    def is_clamped(self) -> bool:
        """Whether a value that float16 cannot hold has become another. Among weights, tiny ones are no matter."""
        if not self.is_kept or self.precision != "float16" or not is_float(self.value):
            return False
        if self.value.size == 1:
            value, original = dtypes.widen(self.value), dtypes.widen(self.original)
            return bool(value != original and self._is_clamped(value, original))
        return bool(np.abs(self.original).max(initial=0) > dtypes.limits("float16").max)

    def restored(self) -> Array:
        """The original, with the changed elements of the converted constant."""
        if self.is_kept:
            return self.original
        restored = np.array(widened_array(self.original), order="C")
        restored.flat[self.changed] = widened_array(self.value.flat[self.changed])
        return restored

    def describe(self) -> str:
        name, value, original = self.name, self.value, self.original
        if not self.is_comparable:
            return f"the constant {name} has the shape {list(value.shape)}, and the reference's {list(original.shape)}"
        if value.size == 1 or (not is_float(value) and value.size <= 8):
            now, before = (", ".join(f"{float(one):.6g}" for one in array.flat) for array in (value, original))
            return f"the constant {name} is {now}, and the reference has {before}"
        where = self.changed if self.changed.size else np.flatnonzero(np.abs(original) > np.abs(value))
        with np.errstate(all="ignore"):
            ratios = dtypes.cast(value.flat[where], "float64") / dtypes.cast(original.flat[where], "float64")
            factor = float(np.median(ratios))
            is_scaled = 2 * where.size > value.size and np.mean(abs(ratios - factor) <= abs(factor - 1) / 16) > 0.9
        if is_scaled:
            return f"the weight {name} is {factor:.4g} times the reference's"
        rows = np.unique(where // max(value.size // len(value), 1))
        in_rows = f", all in row {rows[0]}" if len(rows) == 1 and value.ndim > 1 else ""
        place = [int(index) for index in np.unravel_index(where[0], value.shape)]
        now, before = (f"{float(array.flat[where[0]]):.6g}" for array in (value, original))
        return (
            f"the weight {name} differs in {where.size} of {value.size} values{in_rows}: "
            f"at {place} it is {now}, and the reference has {before}"
        )
