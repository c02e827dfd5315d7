"""Causal attention in which each query sees only the last `window` keys, its own included."""

import numpy as np

from opdiff import Case, Library, Value, Variant
from opdiff.cases._attention import FINITE_CLASSES, LARGE_SCORES, attend_in_torch, under_a_fixed_mask
from opdiff.cases._shared import quick_first, with_changed
from opdiff.inputs import tensor
from opdiff.references import attention

_OPSET_WITH_WINDOWS = 25


def variant(name: str, queries: int, keys: int, window: int, is_an_attribute: bool = False) -> Variant:
    q, kv = tensor(2, 4, queries, 16), tensor(2, 2, keys, 16)
    return Variant(name, q=q, k=kv, v=kv, window=window, is_an_attribute=is_an_attribute)


sliding_window_attention = Case(
    "sliding_window_attention",
    attention.sliding_window_attention,
    quick_first(
        variant("chunk", 11, 19, window=5),
        variant("decode", 1, 259, window=67),
        variant("wider-than-the-keys", 9, 9, window=16),
        variant("by-attribute", 19, 19, window=5, is_an_attribute=True).without(
            "torch", "tensorflow", "tensorrt", "tensorrt_llm"
        ),
    ),
    FINITE_CLASSES,
)
sliding_window_attention.grow("tiles", window=67, q=(1, 2, 131, 64), k=(1, 2, 131, 64), v=(1, 2, 131, 64))
sliding_window_attention.grow(
    "many-keys", on=[LARGE_SCORES], window=1024, q=(1, 4, 3, 64), k=(1, 2, 4227, 64), v=(1, 2, 4227, 64)
)


def window_mask(queries: int, keys: int, window: int, **_: object) -> Value:
    own_key = keys - queries
    return np.tri(queries, keys, own_key, bool) & ~np.tri(queries, keys, own_key - window, bool)


@sliding_window_attention.onnx(is_an_attribute=True)
def as_an_attribute(op: Library, q: Value, k: Value, v: Value, window: int, **_: object) -> Value:
    op.opset = _OPSET_WITH_WINDOWS
    return op.Attention(q, k, v, is_causal=True, left_window_size=window - 1)


under_a_fixed_mask(sliding_window_attention, window_mask)

sliding_window_attention.faults.update(
    window_ignored=with_changed(attention.sliding_window_attention, window=10**6),
    one_key_too_many=with_changed(attention.sliding_window_attention, window=lambda window: window + 1),
)


@sliding_window_attention.fault
def window_ignores_the_cache(torch: Library, q: Value, k: Value, v: Value, window: int, **_: object) -> Value:
    return attend_in_torch(torch, q, k, v, attention.visible_keys(q.shape[2], k.shape[2], 0, window - 1, 0))
