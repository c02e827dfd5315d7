"""The index of the smallest value along an axis."""

from opdiff import Case, inputs
from opdiff.cases._reductions import ARG_VARIANTS, INDEX_IN_RANGE, MASKED, index_in_range
from opdiff.cases._shared import (
    EVERY_CLASS,
    FLOATS_AND_INTEGERS,
    rounded,
)
from opdiff.references import selection

case = Case("arg_min", selection.arg_min, ARG_VARIANTS, (*EVERY_CLASS, inputs.negative, *MASKED), FLOATS_AND_INTEGERS)

case.torch(lambda torch, x, axis, keepdims, select_last_index: torch.argmin(x, axis, keepdims), select_last_index=False)
case.onnx(lambda op, x, **attributes: op.ArgMin(x, **attributes))
case.tensorflow(
    lambda tf, x, axis, keepdims, select_last_index: (
        tf.expand_dims(tf.argmin(x, axis), axis) if keepdims else tf.argmin(x, axis)
    ),
    select_last_index=False,
)

case.must_hold(INDEX_IN_RANGE, index_in_range)

case.faults.update(
    the_other_end_wins_a_tie=lambda torch, x, axis, keepdims, select_last_index: (
        selection.arg_min(x, axis, keepdims, not select_last_index).value
    ),
    compared_in_bfloat16=lambda torch, x, **attributes: (
        selection.arg_min(rounded(torch, x, "bfloat16"), **attributes).value
    ),
)
