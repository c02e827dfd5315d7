"""What the attention cases share: their inputs, and attention in TensorFlow, which has no op for it."""

from __future__ import annotations

import math

import numpy as np

from opdiff import Library, Value, inputs
from opdiff.cases._shared import in_float32
from opdiff.inputs import Draw, InputClass

CLASSES = (
    inputs.normal,
    inputs.tiny,
    InputClass("peaked", inputs.gaussian(8.0)).first_only(),
    InputClass("large-scores", inputs.gaussian(6.0)),  # past where exp overflows, unless the maximum is subtracted
    inputs.normal.but("offset-values", v=inputs.offset.fill),
    inputs.normal.but("large-values", v=inputs.large.fill),
    inputs.nan,
)


def some_keys(draw: Draw, empty_rows: int = 0) -> Value:
    mask = draw.rng.random(draw.shape) < 0.6
    mask[..., draw.shape[-1] // 2] = True
    mask[..., :empty_rows, :] = False
    return mask


def first_key_and_some(draw: Draw) -> Value:
    return some_keys(draw) | (np.arange(draw.shape[-1]) == 0)


def padding_bias(draw: Draw) -> Value:
    return np.where(some_keys(draw), draw.normal(), -math.inf)


def attend(tf: Library, q: Value, k: Value, v: Value, mask: Value, is_causal: bool, scale: float | None) -> Value:
    def steps(q: Value, k: Value, v: Value) -> Value:
        if k.shape[1] != q.shape[1]:
            k, v = (tf.gather(t, np.arange(q.shape[1]) // (q.shape[1] // t.shape[1]), axis=1) for t in (k, v))
        scores = tf.matmul(q, k, transpose_b=True) * (q.shape[-1] ** -0.5 if scale is None else scale)
        if mask is not None:
            scores = tf.where(mask, scores, -math.inf) if mask.dtype == tf.bool else scores + tf.cast(mask, q.dtype)
        if is_causal:
            scores = tf.where(np.tri(q.shape[2], k.shape[2], dtype=bool), scores, -math.inf)
        return tf.matmul(tf.nn.softmax(scores), v)

    return in_float32(tf, steps, q, k, v)
