"""What the elementwise ops on two tensors share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opdiff import Case, Exact, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import FLOATS_AND_INTEGERS, MANY, quick_first
from opdiff.inputs import Draw, InputClass, constant, tensor


def _variants() -> list[Variant]:
    small = quick_first(
        Variant("3x347", a=tensor(3, 347), b=tensor(3, 347)),
        Variant("square-row", a=tensor(17, 17), b=tensor(17)),
        Variant("column-row", a=tensor(17, 1), b=tensor(2, 1, 19)).only("float32", "int32"),
        Variant("by-a-constant", a=tensor(3, 347), b=constant(fill=inputs.given(3))),
        Variant("empty", a=tensor(0, 3), b=tensor(1, 3)).on(inputs.normal).only("float32"),
    )
    return [
        *small,
        Variant("tiles", a=tensor(131, 263), b=tensor(263)).size(),
        Variant("many-rows", a=tensor(MANY, 3), b=tensor(MANY, 3)).size().only(*dtypes.FLOATS).full(),
    ]


def _landmarks(draw: Draw) -> Value:
    """Drawn for both operands, so that a large tensor holds every pair."""
    return draw.rng.choice([0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -3.0, math.inf, -math.inf, math.nan], draw.shape)


def _neighbour(draw: Draw) -> Value:
    """Within a few steps of plus or minus the first operand, where that has this shape."""
    a = dtypes.widen(draw.earlier["a"])
    if a.shape != draw.shape:
        return 1 + np.abs(draw.normal())
    return draw.signs() * a * (1 + draw.rng.integers(-3, 4, draw.shape) * dtypes.limits(draw.dtype).eps)


LANDMARKS = InputClass("landmarks", _landmarks)
FLOAT_CLASSES = (
    inputs.normal,
    inputs.wide,
    inputs.large,
    inputs.huge,
    inputs.subnormal,
    inputs.zeros,
    inputs.ties,
    LANDMARKS,
    InputClass("neighbours", Draw.normal, rest=_neighbour),
)
_CLASSES = (*FLOAT_CLASSES, *inputs.INTEGER)


def _as_divisor(input_class: InputClass) -> InputClass:
    """No format defines an integer over zero, or the lowest integer over -1."""

    def fill(draw: Draw) -> Value:
        values = np.asarray((input_class.rest or input_class.fill)(draw))
        return np.where((values == 0) | (values == -1), 7, values)

    return replace(input_class, rest=fill)


DIVISION_CLASSES = (*FLOAT_CLASSES, *map(_as_divisor, inputs.INTEGER))


def binary(name: str, reference: Callable[..., Exact], classes: Sequence[InputClass] = _CLASSES) -> Case:
    """The case for an op that ONNX has under this name."""
    case = Case(name, reference, _variants(), classes, FLOATS_AND_INTEGERS)
    case.onnx(lambda op, a, b: getattr(op, name.title())(a, b))
    return case


def through_float32(torch: Library, y: Value) -> Value:
    """For faults: what a runtime without kernels for the wide types does."""
    return y.float().to(y.dtype)
