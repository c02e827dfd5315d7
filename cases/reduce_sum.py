"""The sum over some axes."""

from opdiff import Library, Value, dtypes, inputs
from opdiff.cases._reductions import SUM_CLASSES, summing
from opdiff.cases._shared import running_sum
from opdiff.references import reductions

reduce_sum = summing(
    "reduce_sum",
    reductions.reduce_sum,
    (*SUM_CLASSES, inputs.small_integers, inputs.past_2_24, inputs.past_2_31),
    (*dtypes.ALL_FLOATS, "int32", "int64"),
)

reduce_sum.torch(lambda torch, x, axes, keepdims: torch.sum(x, axes, keepdims, dtype=x.dtype))
reduce_sum.tensorflow(lambda tf, x, axes, keepdims: tf.math.reduce_sum(x, axes, keepdims))


@reduce_sum.fault
def half_accumulator(torch: Library, x: Value, axes: list[int], keepdims: bool, dtype: str) -> Value:
    return running_sum(torch, x, axes[-1], dtype).unsqueeze(axes[-1]).sum(axes, keepdims)
