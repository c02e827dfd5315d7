"""Named, seeded classes of input values, and the operands that they fill."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.tensor import Array


@dataclass(frozen=True)
class Draw:
    """What a fill knows about the operand that it makes. Its result is rounded to `dtype` afterwards."""

    rng: np.random.Generator
    shape: tuple[int, ...]
    dtype: str
    earlier: Mapping[str, Array] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def normal(self) -> Array:
        return np.asarray(self.rng.standard_normal(self.shape))

    def signs(self) -> Array:
        return np.asarray(self.rng.choice([-1, 1], self.shape))

    def log_uniform(self, low: float, high: float) -> Array:
        """Both signs, with magnitudes spread evenly over the exponents from low to high."""
        exponents = self.rng.uniform(math.log2(low), math.log2(high) - 1e-9, self.shape)
        return np.asarray(self.signs() * np.exp2(exponents))

    def plant(self, values: Array, planted: Sequence[float]) -> Array:
        """Put each planted value at a random place, as far as there is room."""
        count = min(len(planted), self.size)
        values.flat[self.rng.choice(self.size, count, replace=False)] = planted[:count]
        return values


Fill = Callable[[Draw], Any]


@dataclass(frozen=True)
class Operand:
    """One tensor argument. Without a `fill` the input class fills it; without a `dtype` it has the one under test."""

    shape: tuple[int, ...]
    fill: Fill | None = None
    dtype: str | None = None
    constant: bool = False


ABSENT = Operand(())
"""An optional operand that this variant leaves out: builders get None in its place."""


def tensor(*shape: int, fill: Fill | None = None, dtype: str | None = None) -> Operand:
    """An input of the graph."""
    return Operand(shape, fill, dtype)


def constant(*shape: int, fill: Fill | None = None, dtype: str | None = None) -> Operand:
    """A weight stored in the graph, where optimizers can see it. It is the same for every input class and seed."""
    return Operand(shape, fill or normal.fill, dtype, constant=True)


@dataclass(frozen=True)
class InputClass:
    """A kind of input. `fill` makes the first operand without a fill of its own, and `rest` the others."""

    name: str
    fill: Fill
    rest: Fill | None = None
    dtypes: tuple[str, ...] = dtypes.ALL_FLOATS
    by_operand: Mapping[str, Fill] = field(default_factory=dict)

    def but(self, name: str | None = None, /, **fills: Fill) -> InputClass:
        """This class with other fills for the named operands."""
        return replace(self, name=name or self.name, by_operand={**self.by_operand, **fills})

    def first_only(self) -> InputClass:
        """This class for the first operand and ordinary values for the others, so that products stay in range."""
        return replace(self, rest=normal.fill)


def drawn(
    operands: Mapping[str, Operand],
    input_class: InputClass,
    rng_for: Callable[[str], np.random.Generator],
    dtype: str = "float32",
    attributes: Mapping[str, Any] | None = None,
) -> dict[str, Array]:
    """Values for the operands, each from the generator for its name. `dtype` is for those that name none."""
    values: dict[str, Array] = {}
    usual = input_class.fill
    for name, operand in operands.items():
        fill = input_class.by_operand.get(name) or operand.fill or usual
        if operand.fill is None:
            usual = input_class.rest or input_class.fill
        draw = Draw(rng_for(name), operand.shape, operand.dtype or dtype, values, attributes or {})
        values[name] = np.array(dtypes.cast(fill(draw), draw.dtype), order="C")
        if values[name].shape != operand.shape:
            raise ValueError(f"the fill of {name} gave the shape {values[name].shape}, not {operand.shape}")
    return values


def uniform(low: float, high: float) -> Fill:
    return lambda draw: draw.rng.uniform(low, high, draw.shape)


def integers(low: int, high: int) -> Fill:
    """From low up to, not including, high."""
    return lambda draw: draw.rng.integers(low, high, draw.shape)


def gaussian(spread: float, mean: float | Array = 0.0) -> Fill:
    return lambda draw: mean + spread * draw.normal()


def given(values: Any) -> Fill:
    return lambda draw: np.broadcast_to(np.asarray(values), draw.shape)


def _offset(draw: Draw) -> Array:
    # As far from zero as the dtype allows while a spread of 1 still spans several of its values.
    return {"bfloat16": 20.0, "float16": 100.0}.get(draw.dtype, 1000.0) + draw.normal()


def _huge(draw: Draw) -> Array:
    top = dtypes.limits(draw.dtype).max
    return draw.plant(draw.log_uniform(math.sqrt(top) / 4, top), [top, -top, top / 1.5, -top / 1.5])


def _subnormal(draw: Draw) -> Array:
    info = dtypes.limits(draw.dtype)
    return draw.log_uniform(info.smallest_subnormal, info.smallest_normal * 8)


def _zeros(draw: Draw) -> Array:
    return np.where(draw.rng.random(draw.shape) < 0.7, draw.signs() * 0.0, draw.normal())


def _cancelling(draw: Draw) -> Array:
    values = (8 * draw.normal()).reshape(-1)
    pairs = values.size // 2
    values[1::2] = -values[: 2 * pairs : 2] + 0.01 * draw.rng.standard_normal(pairs)
    return values.reshape(draw.shape)


def first_middle_last(value: float, among: Fill = Draw.normal) -> Fill:
    """`value` at the start, the middle and the end of every axis; most rows stay clean."""

    def fill(draw: Draw) -> Array:
        values = np.array(among(draw))
        if draw.size:
            for place in (0.0, 0.5, 1.0):
                values[tuple(int(place * (length - 1)) for length in draw.shape)] = value
        return values

    return fill


def _peak_in_the_last_column(draw: Draw) -> Array:
    values = draw.normal()
    np.atleast_1d(values)[..., -1:] *= 100
    return values


def _peak_in_the_last_row(draw: Draw) -> Array:
    values = draw.normal()
    if values.ndim > 1:
        values[..., -1:, :] *= 100
    return values


def _full_range(draw: Draw) -> Array:
    info = np.iinfo(draw.dtype)
    values = np.asarray(draw.rng.integers(info.min, info.max, draw.shape, endpoint=True))
    return draw.plant(values, [info.max, info.min, info.max, 0])


def _small_integers(draw: Draw) -> Array:
    return np.asarray(draw.rng.integers(0 if draw.dtype.startswith("u") else -9, 10, draw.shape))


def _past(bits: int) -> Fill:
    # Close neighbours, which a float or a narrower integer cannot tell apart.
    return lambda draw: draw.signs() * (2**bits + draw.rng.integers(1, 64, draw.shape))


def _every_value(draw: Draw) -> Array:
    return np.arange(2**16, dtype=np.uint16).view(dtypes.numpy_dtype(draw.dtype)).reshape(draw.shape)


normal = InputClass("normal", Draw.normal)
positive = InputClass("positive", lambda draw: np.abs(draw.normal()))
tiny = InputClass("tiny", gaussian(3e-3))  # a variance near the usual epsilons
offset = InputClass("offset", _offset)
wide = InputClass("wide", lambda draw: draw.log_uniform(1e-4, 120))  # past 88.7, where exp overflows float32
large = InputClass("large", lambda draw: draw.log_uniform(200, 30000))  # squares and sums overflow float16
huge = InputClass("huge", _huge)
subnormal = InputClass("subnormal", _subnormal)
zeros = InputClass("zeros", _zeros)
cancelling = InputClass("cancelling", _cancelling)
ties = InputClass("ties", lambda draw: draw.rng.integers(-7, 8, draw.shape) / 2)
negative = InputClass("negative", gaussian(2.0, mean=-200.0))  # below any zero that pads or starts a maximum
# The peak comes after a running maximum has settled.
late_peak = InputClass("late-peak", _peak_in_the_last_column, _peak_in_the_last_row)
nan = InputClass("nan", first_middle_last(math.nan)).first_only()
inf = InputClass("inf", first_middle_last(math.inf)).first_only()
minus_inf = InputClass("minus-inf", first_middle_last(-math.inf)).first_only()
every_value = InputClass("every-value", _every_value, dtypes=dtypes.HALVES)

small_integers = InputClass("small", _small_integers, dtypes=dtypes.INTEGERS)
full_range = InputClass("full-range", _full_range, dtypes=("int8", "uint8", "int16"))
past_2_24 = InputClass("past-2e24", _past(24), _small_integers, ("int32", "int64"))
past_2_31 = InputClass("past-2e31", _past(31), _small_integers, ("int64",))
past_2_53 = InputClass("past-2e53", _past(53), _small_integers, ("int64",))

ORDINARY = (normal, tiny, offset, wide, cancelling)
SPECIAL = (nan, inf, minus_inf)
INTEGER = (small_integers, full_range, past_2_24, past_2_31, past_2_53)
EVERY_FLOAT = (normal, tiny, offset, wide, large, huge, subnormal, zeros, ties, *SPECIAL)

# A quantized graph is calibrated on the first two. The third keeps its inputs in that range, and pushes sums out of it.
CALIBRATED = tuple(replace(one, dtypes=dtypes.QUANTIZED) for one in (normal, InputClass("narrow", gaussian(0.3))))
extremes = InputClass("extremes", lambda draw: draw.log_uniform(2, 3), dtypes=dtypes.QUANTIZED)
