"""The mean over some axes."""

from opdiff import Library, Value
from opdiff.cases._reductions import summing
from opdiff.cases._shared import overflowing
from opdiff.references import reductions

reduce_mean = summing("reduce_mean", reductions.reduce_mean)

reduce_mean.torch(lambda torch, x, axes, keepdims: torch.mean(x, axes, keepdims))
reduce_mean.tensorflow(lambda tf, x, axes, keepdims: tf.math.reduce_mean(x, axes, keepdims))

reduce_mean.quantize()


@reduce_mean.fault
def sum_overflows_the_dtype(torch: Library, x: Value, axes: list[int], keepdims: bool, dtype: str) -> Value:
    mean = x.mean(axes, keepdims)
    return overflowing(torch, mean, x.numel() // mean.numel(), dtype)
