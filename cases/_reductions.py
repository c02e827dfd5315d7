"""What the reductions share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from opdiff import Case, Exact, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import (
    EVERY_CLASS,
    FLOATS_AND_INTEGERS,
    grow_rows,
    quick_first,
    rounded,
    with_changed,
)
from opdiff.inputs import Draw, InputClass, tensor

VARIANTS = quick_first(
    Variant("rows", x=tensor(7, 67), axes=[-1], keepdims=True),
    Variant("columns", x=tensor(67, 19), axes=[0], keepdims=False),
    Variant("two-axes", x=tensor(3, 5, 4, 5), axes=[1, 3], keepdims=False).only("float32"),
    Variant("long", x=tensor(3, 4099), axes=[0, 1], keepdims=False).only("float32", "float16", "bfloat16"),
    Variant("one-term", x=tensor(5, 1), axes=[1], keepdims=False).only("float32"),
    Variant("no-terms", x=tensor(3, 0), axes=[1], keepdims=True).on(inputs.normal).only("float32"),
)

_ARG_VARIANTS = quick_first(
    Variant("rows", x=tensor(7, 67), axis=-1, keepdims=False, select_last_index=False),
    Variant("columns", x=tensor(67, 19), axis=0, keepdims=True, select_last_index=False),
    Variant("last-index", x=tensor(7, 67), axis=1, keepdims=False, select_last_index=True),
    Variant("long", x=tensor(2, 4099), axis=1, keepdims=False, select_last_index=False).only("float32", "float16"),
)

SUM_CLASSES = (
    *inputs.ORDINARY,
    inputs.large,
    inputs.zeros,
    *inputs.SPECIAL,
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
_EXTREME_CLASSES = (*EVERY_CLASS, inputs.negative, *MASKED)


def _in_onnx(name: str) -> Callable[..., Value]:
    op_name = name.title().replace("_", "")
    return lambda op, x, axes, keepdims: getattr(op, op_name)(x, axes, keepdims=keepdims)


def summing(
    name: str,
    reference: Callable[..., Exact],
    classes: Sequence[InputClass] = SUM_CLASSES,
    in_dtypes: Sequence[str] = dtypes.ALL_FLOATS,
) -> Case:
    """The case for a reduction that adds up its terms, and that ONNX has under this name."""
    case = Case(name, reference, VARIANTS, classes, in_dtypes)
    grow_rows(case, on=[inputs.offset])
    case.onnx(_in_onnx(name))

    @case.fault
    def last_term_dropped(torch: Library, x: Value, axes: list[int], keepdims: bool) -> Value:
        return reference(x.narrow(axes[-1], 0, max(x.shape[axes[-1]] - 1, 0)), axes, keepdims).value

    return case


INDEX_IN_RANGE = "an index lies inside its axis"


def index_in_range(y: Value, variant: Variant) -> Value:
    return (y >= 0) & (y < variant.operands["x"].shape[variant.attributes["axis"]])


def index_of_extreme(which: str, reference: Callable[..., Exact]) -> Case:
    """`which` is max or min."""
    case = Case(f"arg_{which}", reference, _ARG_VARIANTS, _EXTREME_CLASSES, FLOATS_AND_INTEGERS)
    grow_rows(case, on=[inputs.negative])

    @case.torch(select_last_index=False)
    def in_torch(torch: Library, x: Value, axis: int, keepdims: bool, select_last_index: bool) -> Value:
        return getattr(torch, f"arg{which}")(x, axis, keepdims)

    case.onnx(lambda op, x, **attributes: getattr(op, f"Arg{which.title()}")(x, **attributes))

    @case.tensorflow(select_last_index=False)
    def in_tensorflow(tf: Library, x: Value, axis: int, keepdims: bool, select_last_index: bool) -> Value:
        index = getattr(tf, f"arg{which}")(x, axis)
        return tf.expand_dims(index, axis) if keepdims else index

    case.must_hold(INDEX_IN_RANGE, index_in_range)
    case.faults.update(
        the_other_end_wins_a_tie=with_changed(reference, select_last_index=lambda is_last: not is_last),
        compared_in_bfloat16=lambda torch, x, **attributes: (
            reference(rounded(torch, x, "bfloat16"), **attributes).value
        ),
    )
    return case


def extreme(which: str, reference: Callable[..., Exact]) -> Case:
    """`which` is max or min."""
    variants = [variant.without("torch") if variant.name == "no-terms" else variant for variant in VARIANTS]
    case = Case(f"reduce_{which}", reference, variants, _EXTREME_CLASSES, FLOATS_AND_INTEGERS)
    grow_rows(case, on=[inputs.negative])
    loser, bound = (-math.inf, "min") if which == "max" else (math.inf, "max")

    @case.torch
    def in_torch(torch: Library, x: Value, axes: list[int], keepdims: bool) -> Value:
        return getattr(torch, f"a{which}")(x, axes, keepdims)

    case.onnx(_in_onnx(case.name))
    case.tensorflow(lambda tf, x, axes, keepdims: getattr(tf.math, f"reduce_{which}")(x, axes, keepdims))

    case.faults.update(
        last_term_dropped=lambda torch, x, axes, keepdims: in_torch(
            torch, x.narrow(axes[-1], 0, x.shape[axes[-1]] - 1), axes, keepdims
        ),
        starts_from_zero=lambda torch, x, **attributes: in_torch(torch, x, **attributes).clamp(**{bound: 0}),
        nan_dropped=with_changed(in_torch, x=lambda x: x.nan_to_num(loser, math.inf, -math.inf)),
    )
    return case
