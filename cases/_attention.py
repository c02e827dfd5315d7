"""What the attention cases share: their inputs, and attention in each format."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from opdiff import Case, Library, Value, inputs
from opdiff.cases._shared import in_float32
from opdiff.inputs import InputClass
from opdiff.worker.backend import Unsupported

PEAKED = InputClass("peaked", inputs.gaussian(8.0)).first_only()
LARGE_SCORES = InputClass("large-scores", inputs.gaussian(6.0))  # past where exp overflows without the maximum
OFFSET_VALUES = inputs.normal.but("offset-values", v=inputs.offset.fill)
FINITE_CLASSES = (
    inputs.normal,
    inputs.tiny,
    PEAKED,
    LARGE_SCORES,
    OFFSET_VALUES,
    inputs.normal.but("large-values", v=inputs.large.fill),
)
CLASSES = (*FINITE_CLASSES, inputs.nan)


def attend_in_torch(
    torch: Library, q: Value, k: Value, v: Value, mask: Value, is_causal: bool = False, scale: float | None = None
) -> Value:
    grouped = q.shape[1] != k.shape[1]
    return torch.nn.functional.scaled_dot_product_attention(
        q, k, v, mask, 0, is_causal, scale=scale, enable_gqa=grouped
    )


def under_a_fixed_mask(case: Case, mask_for: Callable[..., Value]) -> None:
    """Gives a case its builders, if it is attention under a mask that its lengths and attributes decide."""

    def mask(q: Value, k: Value, attributes: Mapping[str, object]) -> Value:
        # Indexing with None would give strides of 0, which ExecuTorch refuses.
        return mask_for(q.shape[2], k.shape[2], **attributes).reshape(1, 1, q.shape[2], k.shape[2])

    @case.torch
    def in_torch(torch: Library, q: Value, k: Value, v: Value, **attributes: object) -> Value:
        return attend_in_torch(torch, q, k, v, torch.tensor(mask(q, k, attributes), device=q.device))

    @case.onnx
    def in_onnx(op: Library, q: Value, k: Value, v: Value, **attributes: object) -> Value:
        return op.Attention(q, k, v, mask(q, k, attributes))

    @case.tensorflow
    def in_tensorflow(tf: Library, q: Value, k: Value, v: Value, **attributes: object) -> Value:
        return attend_in_tensorflow(tf, q, k, v, tf.constant(mask(q, k, attributes)), False, None)

    @case.tensorrt
    def in_tensorrt(network: Library, q: Value, k: Value, v: Value, **attributes: object) -> Value:
        return attend_in_tensorrt(network, q, k, v, network.constant(mask(q, k, attributes), "bool"), False, None)

    @case.tensorrt_llm
    def in_tensorrt_llm(functional: Library, q: Value, k: Value, v: Value, **attributes: object) -> Value:
        return attend_in_tensorrt_llm(functional, q, k, v, functional.constant(mask(q, k, attributes)), False, None)


def attend_in_tensorflow(
    tf: Library, q: Value, k: Value, v: Value, mask: Value, is_causal: bool, scale: float | None, softcap: float = 0.0
) -> Value:
    def steps(q: Value, k: Value, v: Value) -> Value:
        if k.shape[1] != q.shape[1]:
            kv_head_of_each = np.arange(q.shape[1], dtype="int32") // (q.shape[1] // k.shape[1])
            k, v = (tf.gather(t, kv_head_of_each, axis=1) for t in (k, v))
        scores = tf.matmul(q, k, transpose_b=True) * (q.shape[-1] ** -0.5 if scale is None else scale)
        if softcap:
            scores = softcap * tf.tanh(scores / softcap)
        if mask is not None:
            scores = tf.where(mask, scores, -math.inf) if mask.dtype == tf.bool else scores + tf.cast(mask, q.dtype)
        if is_causal:
            scores = tf.where(np.tri(q.shape[2], k.shape[2], dtype=bool), scores, -math.inf)
        return tf.matmul(tf.nn.softmax(scores), v)

    return in_float32(tf, steps, q, k, v)


def attend_in_tensorrt(
    network: Library, q: Value, k: Value, v: Value, mask: Value, is_causal: bool, scale: float | None
) -> Value:
    trt = network.trt
    if not hasattr(trt, "IAttention"):
        raise Unsupported(f"TensorRT {trt.__version__} has no attention layer; it came in 10.14")
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    # The layer has no scale, so q gets it. In a half type that rounding would outweigh the kernel's own.
    if q.dtype != trt.float32 and not math.log2(scale).is_integer():
        raise Unsupported("TensorRT's attention layer has no scale, and only a power of two scales a half type exactly")
    factor = network.constant(np.full((1, 1, 1, 1), scale), "float32", like=q)
    scaled = network.add_elementwise(q, factor, trt.ElementWiseOperation.PROD).get_output(0)
    if is_causal and mask is not None:  # the layer takes only one of these
        visible = network.constant(np.tri(q.shape[2], k.shape[2])[None, None], "bool")
        mask, is_causal = network.add_elementwise(mask, visible, trt.ElementWiseOperation.AND).get_output(0), False
    layer = network.add_attention(scaled, k, v, trt.AttentionNormalizationOp.SOFTMAX, is_causal)
    layer.decomposable = True  # or only what a fused kernel takes can be built
    if mask is not None:
        layer.mask = mask
    return layer.get_output(0)


def attend_in_tensorrt_llm(
    functional: Library,
    q: Value,
    k: Value,
    v: Value,
    mask: Value,
    is_causal: bool,
    scale: float | None,
    softcap: float = 0.0,
) -> Value:
    """As its models do without the attention plugins: two products around a float32 softmax."""
    if k.shape[1] != q.shape[1]:
        k, v = (functional.repeat_interleave(t, q.shape[1] // t.shape[1], 1) for t in (k, v))
    wide_q, wide_k = functional.cast(q, "float32"), functional.cast(k, "float32")
    scores = functional.matmul(wide_q, wide_k, transb=True) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = functional.tanh(scores * (1 / softcap)) * softcap
    if mask is not None and mask.dtype == q.dtype:
        scores = scores + functional.cast(mask, "float32")
    elif mask is not None:
        scores = functional.where(mask, scores, -math.inf)
    if is_causal:
        ahead = np.where(np.tri(q.shape[2], k.shape[2]), 0, -math.inf)[None, None]
        scores = scores + functional.constant(ahead.astype("float32"))
    return functional.matmul(functional.cast(functional.softmax(scores, -1), q.dtype), v)
