"""What the reductions share."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from opdiff import Exact, Library, Value, Variant, inputs
from opdiff.cases._shared import quick_first, running_sum
from opdiff.inputs import Draw, InputClass, tensor

VARIANTS = quick_first(
    Variant("rows", x=tensor(7, 67), axes=[-1], keepdims=True),
    Variant("columns", x=tensor(67, 19), axes=[0], keepdims=False),
    Variant("two-axes", x=tensor(3, 5, 4, 5), axes=[1, 3], keepdims=False).only("float32"),
    Variant("long", x=tensor(3, 4099), axes=[0, 1], keepdims=False).only("float32", "float16", "bfloat16"),
    Variant("one-term", x=tensor(5, 1), axes=[1], keepdims=False).only("float32"),
    Variant("no-terms", x=tensor(3, 0), axes=[1], keepdims=True).on(inputs.normal).only("float32"),
)

ARG_VARIANTS = quick_first(
    Variant("rows", x=tensor(7, 67), axis=-1, keepdims=False, select_last_index=False),
    Variant("columns", x=tensor(67, 19), axis=0, keepdims=True, select_last_index=False),
    Variant("last-index", x=tensor(7, 67), axis=1, keepdims=False, select_last_index=True),
    Variant("long", x=tensor(2, 4099), axis=1, keepdims=False, select_last_index=False).only("float32", "float16"),
)

SUM_CLASSES = (
    *(*inputs.ORDINARY, inputs.large, inputs.zeros, *inputs.SPECIAL),
    InputClass("positive", inputs.uniform(0, 1)),
)


def _first_lines(value: float) -> inputs.Fill:
    """Nothing but `value` in the first row and in the first column."""

    def fill(draw: Draw) -> Value:
        values = np.array(draw.normal())
        values[:1] = values[..., :1] = value
        return values

    return fill


MASKED = (
    InputClass("masked-negative", inputs.first_middle_last(-math.inf, among=inputs.negative.fill)),
    InputClass("all-minus-inf", _first_lines(-math.inf)),
    InputClass("all-inf", _first_lines(math.inf)),
)


def last_term_dropped(reference: Callable[..., Exact]) -> Callable[..., Value]:
    def fault(torch: Library, x: Value, axes: list[int], keepdims: bool) -> Value:
        return reference(x.narrow(axes[-1], 0, max(x.shape[axes[-1]] - 1, 0)), axes, keepdims).value

    return fault


def half_sum(torch: Library, x: Value, axes: list[int], keepdims: bool, dtype: str) -> Value:
    return running_sum(torch, x, axes[-1], dtype).unsqueeze(axes[-1]).sum(axes, keepdims)


INDEX_IN_RANGE = "an index lies inside its axis"


def index_in_range(y: Value, variant: Variant) -> Value:
    return (y >= 0) & (y < variant.operands["x"].shape[variant.attributes["axis"]])
