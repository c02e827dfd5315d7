"""Attention of new tokens over a cache of keys and values, which it also returns with the new ones added."""

import numpy as np

from opdiff import Case, Library, Value, Variant
from opdiff.cases._attention import CLASSES, LARGE_SCORES, attend_in_tensorflow, attend_in_torch
from opdiff.cases._shared import quick_first
from opdiff.inputs import tensor
from opdiff.references import attention


def variant(name: str, new: int, past: int, kv_heads: int) -> Variant:
    fresh, cached = tensor(2, kv_heads, new, 24), tensor(2, kv_heads, past, 24)
    return Variant(name, q=tensor(2, 4, new, 24), k=fresh, v=fresh, past_k=cached, past_v=cached, is_causal=True)


attention_kv_cache = Case(
    "attention_kv_cache",
    attention.attention_kv_cache,
    quick_first(
        variant("chunk", 3, 17, 2), variant("decode", 1, 130, 4), variant("empty-cache", 5, 0, 4).only("float32")
    ),
    CLASSES,
)
attention_kv_cache.grow(
    "tiles", q=(1, 8, 67, 64), k=(1, 2, 67, 64), v=(1, 2, 67, 64), past_k=(1, 2, 131, 64), past_v=(1, 2, 131, 64)
)
attention_kv_cache.grow(
    "many-keys",
    on=[LARGE_SCORES],
    q=(1, 8, 1, 128),
    k=(1, 2, 1, 128),
    v=(1, 2, 1, 128),
    past_k=(1, 2, 4227, 128),
    past_v=(1, 2, 4227, 128),
)


@attention_kv_cache.torch
def in_torch(torch: Library, q: Value, k: Value, v: Value, past_k: Value, past_v: Value, is_causal: bool) -> Value:
    k, v = torch.cat([past_k, k], 2), torch.cat([past_v, v], 2)
    mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril(past_k.shape[2])
    return attend_in_torch(torch, q, k, v, mask), k, v


attention_kv_cache.onnx(
    lambda op, q, k, v, *past, is_causal: op.Attention(q, k, v, None, *past, is_causal=is_causal, outputs=3)
)


@attention_kv_cache.tensorflow
def in_tensorflow(tf: Library, q: Value, k: Value, v: Value, past_k: Value, past_v: Value, is_causal: bool) -> Value:
    k, v = tf.concat([past_k, k], 2), tf.concat([past_v, v], 2)
    mask = tf.constant(np.tri(q.shape[2], k.shape[2], past_k.shape[2], bool))
    return attend_in_tensorflow(tf, q, k, v, mask, False, None), k, v


@attention_kv_cache.fault
def causal_mask_ignores_the_cache(
    torch: Library, q: Value, k: Value, v: Value, past_k: Value, past_v: Value, is_causal: bool
) -> Value:
    _, k, v = in_torch(torch, q, k, v, past_k, past_v, is_causal)
    return attention.attention(q, k, v, None, True, None).value, k, v


@attention_kv_cache.fault
def new_keys_put_first(
    torch: Library, q: Value, k: Value, v: Value, past_k: Value, past_v: Value, is_causal: bool
) -> Value:
    return in_torch(torch, q, k, v, past_k, past_v, is_causal)[0], torch.cat([k, past_k], 2), torch.cat([v, past_v], 2)
