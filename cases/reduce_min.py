"""The smallest value over some axes."""

from opdiff import Case, inputs
from opdiff.cases._reductions import MASKED, VARIANTS
from opdiff.cases._shared import (
    EVERY_CLASS,
    FLOATS_AND_INTEGERS,
)
from opdiff.references import reductions

case = Case(
    "reduce_min",
    reductions.reduce_min,
    [variant.without("torch") if variant.name == "no-terms" else variant for variant in VARIANTS],
    (*EVERY_CLASS, inputs.negative, *MASKED),
    FLOATS_AND_INTEGERS,
)

case.torch(lambda torch, x, axes, keepdims: torch.amin(x, axes, keepdims))
case.onnx(lambda op, x, axes, keepdims: op.ReduceMin(x, axes, keepdims=keepdims))
case.tensorflow(lambda tf, x, axes, keepdims: tf.math.reduce_min(x, axes, keepdims))

case.faults.update(
    last_term_dropped=lambda torch, x, axes, keepdims: x.narrow(axes[-1], 0, x.shape[axes[-1]] - 1).amin(
        axes, keepdims
    ),
    starts_from_zero=lambda torch, x, axes, keepdims: x.amin(axes, keepdims).clamp(max=0),
    nan_dropped=lambda torch, x, axes, keepdims: x.nan_to_num(torch.inf, torch.inf, -torch.inf).amin(axes, keepdims),
)
