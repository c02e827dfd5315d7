"""Scaled dot-product attention: causal, masked, grouped-query, and a single decode step."""

import math

import numpy as np

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._attention import (
    CLASSES,
    LARGE_SCORES,
    OFFSET_VALUES,
    PEAKED,
    attend_in_tensorflow,
    attend_in_tensorrt,
    attend_in_tensorrt_llm,
    attend_in_torch,
)
from opdiff.inputs import ABSENT, Draw, tensor
from opdiff.references import attention as reference


def some_keys(draw: Draw, empty_rows: int = 0) -> Value:
    mask = draw.rng.random(draw.shape) < 0.6
    mask[..., draw.shape[-1] // 2] = True
    mask[..., :empty_rows, :] = False
    return mask


def first_key_and_some(draw: Draw) -> Value:
    return some_keys(draw) | (np.arange(draw.shape[-1]) == 0)


def last_keys(draw: Draw) -> Value:
    """Left padding, which hides whole tiles of keys before the first one that counts."""
    return np.broadcast_to(np.arange(draw.shape[-1]) >= draw.shape[-1] * 3 // 4, draw.shape)


def padding_bias(draw: Draw) -> Value:
    return np.where(some_keys(draw), draw.normal(), -math.inf)


def variant(name: str, queries: int, keys: int, kv_heads: int = 4, dim: int = 24, **changes: Value) -> Variant:
    q, kv = tensor(2, 4, queries, dim), tensor(2, kv_heads, keys, dim)
    usual = {"mask": ABSENT, "is_causal": False, "scale": None}
    return Variant(name, q=q, k=kv, v=kv, **(usual | changes))


def exactly_scaled(variant: Variant) -> Variant:
    """A variant whose scale is a power of two, which TensorRT's layer API needs in a half type."""
    return variant.only("float16", "bfloat16").without("torch", "onnx", "tensorflow", "tensorrt_llm")


attention = Case(
    "attention",
    reference.attention,
    [
        variant("causal", 19, 19, is_causal=True),
        variant("masked", 9, 19, mask=tensor(2, 1, 9, 19, fill=some_keys, dtype="bool")).on(
            *CLASSES, inputs.normal.but("empty-rows", mask=lambda draw: some_keys(draw, empty_rows=2))
        ),
        variant("grouped-query", 9, 9, kv_heads=2, is_causal=True, scale=0.1),
        variant("decode", 1, 259, kv_heads=1, dim=64),
        variant("additive-mask", 9, 19, mask=tensor(2, 1, 9, 19, fill=padding_bias)).full(),
        variant("causal-wide", 5, 19, is_causal=True).full(),
        # torch does not take a mask beside is_causal.
        variant(
            "causal-masked", 19, 19, mask=tensor(2, 1, 19, 19, fill=first_key_and_some, dtype="bool"), is_causal=True
        )
        .only("float32")
        .without("torch")
        .full(),
        variant("long", 3, 2053).full(),
        exactly_scaled(variant("causal-64", 19, 19, is_causal=True, dim=64)),
        exactly_scaled(variant("masked-64", 9, 19, mask=tensor(2, 1, 9, 19, fill=some_keys, dtype="bool"), dim=64)),
    ],
    CLASSES,
    dtypes.ALL_FLOATS,
)
attention.grow("tiles", q=(1, 2, 131, 64), k=(1, 2, 131, 64), v=(1, 2, 131, 64))
attention.grow("whole-tiles", on=[LARGE_SCORES], q=(2, 2, 256, 128), k=(2, 2, 256, 128), v=(2, 2, 256, 128))
attention.grow("eight-on-two", on=[PEAKED], q=(2, 8, 261, 80), k=(2, 2, 261, 80), v=(2, 2, 261, 80))
attention.grow("widest-head", is_causal=False, q=(1, 2, 67, 256), k=(1, 2, 133, 256), v=(1, 2, 133, 256))
attention.grow("more-keys", q=(1, 2, 67, 64), k=(1, 2, 197, 64), v=(1, 2, 197, 64))
attention.grow(
    "mask-for-each-head", like="masked", q=(2, 4, 131, 64), k=(2, 4, 197, 64), v=(2, 4, 197, 64), mask=(2, 4, 131, 197)
)
attention.grow(
    "left-padded",
    like="masked",
    q=(2, 2, 67, 64),
    k=(2, 2, 389, 64),
    v=(2, 2, 389, 64),
    mask=tensor(2, 1, 67, 389, fill=last_keys, dtype="bool"),
)
attention.grow(
    "many-keys",
    like="decode",
    on=[LARGE_SCORES, OFFSET_VALUES, inputs.late_peak],
    q=(2, 8, 1, 128),
    k=(2, 2, 4227, 128),
    v=(2, 2, 4227, 128),
)
attention.grow("late-positions", q=(1, 1, 2117, 32), k=(1, 1, 2117, 32), v=(1, 1, 2117, 32))


@attention.onnx
def in_onnx(op: Library, q: Value, k: Value, v: Value, mask: Value, is_causal: bool, scale: float | None) -> Value:
    return op.Attention(q, k, v, mask, is_causal=is_causal, scale=scale)


attention.torch(attend_in_torch)
attention.tensorflow(attend_in_tensorflow)
attention.tensorrt(attend_in_tensorrt)
attention.tensorrt_llm(attend_in_tensorrt_llm)


@attention.fault
def scale_not_rooted(torch: Library, q: Value, k: Value, v: Value, mask: Value, is_causal: bool, **_: object) -> Value:
    return attend_in_torch(torch, q, k, v, mask, is_causal, 1 / q.shape[-1])


@attention.fault
def causal_mask_off_by_one(
    torch: Library, q: Value, k: Value, v: Value, mask: Value, is_causal: bool, scale: float | None
) -> Value:
    if is_causal:
        mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(1) & (True if mask is None else mask)
    return attend_in_torch(torch, q, k, v, mask, False, scale)


@attention.fault
def key_heads_tiled(torch: Library, q: Value, k: Value, v: Value, mask: Value, **attributes: Value) -> Value:
    k, v = (t.repeat(1, q.shape[1] // t.shape[1], 1, 1) for t in (k, v))
    return attend_in_torch(torch, q, k, v, mask, **attributes)


@attention.fault
def last_key_dropped(torch: Library, q: Value, k: Value, v: Value, mask: Value, **attributes: Value) -> Value:
    return attend_in_torch(torch, q, k[:, :, :-1], v[:, :, :-1], None if mask is None else mask[..., :-1], **attributes)


@attention.fault
def mask_too_weak(torch: Library, q: Value, k: Value, v: Value, mask: Value, **attributes: Value) -> Value:
    if mask is not None:
        mask = torch.where(mask, 0.0, -math.inf).double() if mask.dtype == torch.bool else mask
    return attend_in_torch(torch, q, k, v, None if mask is None else mask.clamp(min=-10), **attributes)
