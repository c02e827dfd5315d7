"""What the normalization cases share."""

from __future__ import annotations

from opdiff import Library, Value, inputs
from opdiff.cases._shared import in_float32

CLASSES = (*inputs.ORDINARY, inputs.large, inputs.zeros, inputs.nan)


def group_norm_steps(tf: Library, x: Value, weight: Value, bias: Value, groups: int, eps: float) -> Value:
    def steps(x: Value, weight: Value, bias: Value) -> Value:
        grouped = tf.reshape(x, [x.shape[0], groups, x.shape[1] // groups, -1])
        weight, bias = (tf.reshape(vector, [groups, -1, 1]) for vector in (weight, bias))
        mean, variance = tf.nn.moments(grouped, [2, 3], keepdims=True)
        return tf.reshape(tf.nn.batch_normalization(grouped, mean, variance, bias, weight, eps), x.shape)

    return in_float32(tf, steps, x, weight, bias)


def stash_type(x: Value) -> int | None:
    """ONNX takes a norm's statistics in float32 unless it is told otherwise; 11 is its number for float64."""
    return 11 if x.dtype == "float64" else None
