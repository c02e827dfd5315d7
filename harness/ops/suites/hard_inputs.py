"""The input classes of a borrowed sample, by what its op does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto

from ... import inputs
from ...core import dtypes
from ...core.tensor import Array
from ...inputs import InputClass

PAST_A_VECTOR = 67
"""A length that leaves a tail after the widest vector of the narrowest type."""


class OpKind(Enum):
    MOVES = auto()
    """It copies, casts or compares values."""
    ORDERS = auto()
    """It looks for the largest or the smallest values. Few formats say where NaN belongs among them."""
    ELEMENTWISE = auto()
    COMBINES = auto()
    """Each result comes from several values of one operand."""
    REDUCES = auto()
    """It combines the values along some axes, as a sum or a softmax does, and is defined where some are not finite."""

    @property
    def adds_up(self) -> bool:
        return self in (OpKind.COMBINES, OpKind.REDUCES)


_FLAGS = InputClass("flags", lambda draw: draw.rng.random(draw.shape) < 0.5, dtypes=("bool",))
_FACTORS = InputClass("factors", inputs.integers(-2, 3), dtypes=("int8", "int16", "int32", "int64"))
_FLOATS: dict[OpKind, tuple[InputClass, ...]] = {
    OpKind.MOVES: (inputs.normal, inputs.wide, inputs.huge, inputs.ties, *inputs.SPECIAL),
    OpKind.ORDERS: (inputs.normal, inputs.wide, inputs.ties, inputs.negative, inputs.inf, inputs.minus_inf),
    OpKind.ELEMENTWISE: (
        *(inputs.normal, inputs.tiny, inputs.wide, inputs.zeros, inputs.ties),
        *(one.first_only() for one in (inputs.offset, inputs.large, inputs.huge)),
        *inputs.SPECIAL,
    ),
    OpKind.COMBINES: (
        inputs.normal,
        *(one.first_only() for one in (inputs.tiny, inputs.offset, inputs.wide, inputs.cancelling, inputs.negative)),
    ),
}
_FLOATS[OpKind.REDUCES] = (*_FLOATS[OpKind.COMBINES], inputs.nan, inputs.minus_inf)


def examples(values: Mapping[str, Array]) -> InputClass:
    """The values that come with a sample."""
    fills = {name: inputs.given(array) for name, array in values.items()}
    return InputClass("examples", inputs.normal.fill, dtypes=(*dtypes.NAMES, *dtypes.QUANTIZED), by_operand=fills)


def _integer_classes(kind: OpKind, multiplies: bool) -> tuple[InputClass, ...]:
    if kind.adds_up:
        return (_FACTORS,) if multiplies else (inputs.small_integers, inputs.past_2_24, inputs.past_2_53)
    # Where nothing can overflow, all the operands are large, and so near that a float cannot tell them apart.
    return inputs.INTEGER if multiplies else tuple(replace(one, rest=None) for one in inputs.INTEGER)


def classes_for(kind: OpKind, dtype: str, multiplies: bool) -> list[InputClass]:
    """The plainest one comes first. `multiplies` says that large integers would overflow."""
    return [one for one in (*_FLOATS[kind], *_integer_classes(kind, multiplies), _FLAGS) if dtype in one.dtypes]
