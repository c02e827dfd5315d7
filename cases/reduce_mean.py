"""The mean over some axes."""

from opdiff import Case, Library, Value, dtypes, inputs
from opdiff.cases._reductions import SUM_CLASSES, VARIANTS, last_term_dropped
from opdiff.cases._shared import grow_rows, overflowing
from opdiff.references import reductions

reduce_mean = Case("reduce_mean", reductions.reduce_mean, VARIANTS, SUM_CLASSES, dtypes.ALL_FLOATS)
grow_rows(reduce_mean, on=[inputs.offset])

reduce_mean.torch(lambda torch, x, axes, keepdims: torch.mean(x, axes, keepdims))
reduce_mean.onnx(lambda op, x, axes, keepdims: op.ReduceMean(x, axes, keepdims=keepdims))
reduce_mean.tensorflow(lambda tf, x, axes, keepdims: tf.math.reduce_mean(x, axes, keepdims))

reduce_mean.quantize()

reduce_mean.faults.update(last_term_dropped=last_term_dropped(reductions.reduce_mean))


@reduce_mean.fault
def sum_overflows_the_dtype(torch: Library, x: Value, axes: list[int], keepdims: bool, dtype: str) -> Value:
    mean = x.mean(axes, keepdims)
    return overflowing(torch, mean, x.numel() // mean.numel(), dtype)
