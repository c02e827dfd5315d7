"""Attention whose scores are bounded by softcap * tanh(scores / softcap), before the mask."""

import math

from opdiff import Case, Library, Value, Variant
from opdiff.cases._attention import FINITE_CLASSES, LARGE_SCORES, attend_in_tensorflow, attend_in_tensorrt_llm
from opdiff.cases._shared import quick_first, with_changed
from opdiff.inputs import tensor
from opdiff.references import attention


def variant(name: str, queries: int, keys: int, is_causal: bool, softcap: float) -> Variant:
    q, kv = tensor(2, 4, queries, 16), tensor(2, 2, keys, 16)
    return Variant(name, q=q, k=kv, v=kv, is_causal=is_causal, softcap=softcap)


soft_capped_attention = Case(
    "soft_capped_attention",
    attention.soft_capped_attention,
    quick_first(variant("causal", 19, 19, True, 50.0), variant("decode", 1, 259, False, 2.0)),
    FINITE_CLASSES,
)
soft_capped_attention.grow("tiles", on=[LARGE_SCORES], q=(1, 2, 131, 64), k=(1, 2, 131, 64), v=(1, 2, 131, 64))


def scores_of(q: Value, k: Value) -> Value:
    return q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT / math.sqrt(q.shape[-1])


def causally_masked(torch: Library, scores: Value) -> Value:
    is_ahead = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
    return scores.masked_fill(is_ahead, -math.inf)


def weighted(scores: Value, v: Value) -> Value:
    return scores.softmax(-1) @ v.repeat_interleave(scores.shape[1] // v.shape[1], 1)


@soft_capped_attention.torch
def in_torch(torch: Library, q: Value, k: Value, v: Value, is_causal: bool, softcap: float) -> Value:
    """Its fused attention has no cap, so these are the steps, in float32."""
    scores = softcap * torch.tanh(scores_of(q.float(), k.float()) / softcap)
    return weighted(causally_masked(torch, scores) if is_causal else scores, v.float()).to(q.dtype)


soft_capped_attention.onnx(lambda op, q, k, v, **attributes: op.Attention(q, k, v, **attributes))
soft_capped_attention.tensorflow(
    lambda tf, q, k, v, is_causal, softcap: attend_in_tensorflow(tf, q, k, v, None, is_causal, None, softcap)
)
soft_capped_attention.tensorrt_llm(
    lambda functional, q, k, v, is_causal, softcap: attend_in_tensorrt_llm(
        functional, q, k, v, None, is_causal, None, softcap
    )
)

soft_capped_attention.faults.update(cap_ignored=with_changed(attention.soft_capped_attention, softcap=0.0))


@soft_capped_attention.fault
def capped_after_the_mask(torch: Library, q: Value, k: Value, v: Value, is_causal: bool, softcap: float) -> Value:
    scores = causally_masked(torch, scores_of(q, k)) if is_causal else scores_of(q, k)
    return weighted(softcap * torch.tanh(scores / softcap), v)


@soft_capped_attention.fault
def capped_before_the_scale(torch: Library, q: Value, k: Value, v: Value, is_causal: bool, softcap: float) -> Value:
    return attention.soft_capped_attention(q, k, v, is_causal, softcap / math.sqrt(q.shape[-1])).value


@soft_capped_attention.fault
def clamped_instead(torch: Library, q: Value, k: Value, v: Value, is_causal: bool, softcap: float) -> Value:
    scores = scores_of(q, k).clamp(-softcap, softcap)
    return weighted(causally_masked(torch, scores) if is_causal else scores, v)
