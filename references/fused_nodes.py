"""The fused ops that ONNX Runtime's optimizers write into models, and a few of ONNX's own that no case covers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from opdiff import Exact

from . import activations, attention, linear, norms, onnx_nodes
from ._base import Tensor, finite, torch
from .onnx_nodes import Call, Outputs, heads_joined, split_heads


def _after_sum(exact: Exact, terms: Tensor, slope: Tensor | float = 1.0) -> Exact:
    """For an op that first adds tensors of this size: the sum may be rounded to the dtype."""
    return replace(
        exact, scale=finite(torch.as_tensor(exact.scale)) + terms * slope, stored=abs(exact.stored) + terms * slope
    )


def _gelu(approximate: str) -> Callable[[Call], Outputs]:
    def evaluate(c: Call) -> Exact:
        x = c[0] if c[1] is None else c[0] + c[1]
        return _after_sum(activations.gelu(x, approximate), finite(x) * (c[1] is not None))

    return evaluate


def _quick_gelu(c: Call) -> Exact:
    return Exact(c[0] * torch.sigmoid(c.get("alpha", 1.702) * c[0]), c[0].abs())


def _normed_sum(
    c: Call, parts: list[Tensor], weight: Tensor, bias: Tensor | None, centred: bool
) -> tuple[Exact, Exact]:
    """The norm of a sum, and the sum."""
    total, eps = torch.as_tensor(sum(parts)), c.get("epsilon", 1e-12)
    terms = torch.as_tensor(sum(map(finite, parts)))
    if centred:
        exact = norms.standardized(total, (-1,), weight, bias, eps, c.dtype)
        spread = total.var(-1, correction=0, keepdim=True)
    else:
        exact = norms.rms_norm(total, weight, eps, c.dtype)
        spread = total.square().mean(-1, keepdim=True)
    return _after_sum(exact, terms, weight.abs() * torch.rsqrt(spread + eps)), Exact(total, terms / 8, terms / 2)


def _skip_norm(c: Call) -> Outputs:
    centred = c.op == "SkipLayerNormalization"
    beta, bias = (c[3], c[4]) if centred else (None, c[3])
    normed, total = _normed_sum(c, [c[0], c[1], *([] if bias is None else [bias])], c[2], beta, centred)
    return normed, Exact(torch.zeros((), dtype=torch.float64)), Exact(torch.zeros((), dtype=torch.float64)), total


def _embed_norm(c: Call) -> Outputs:
    c.ignore("mask_index_type")
    ids, segment_ids, mask, position_ids = c[0], c[1], c[7], c[8]
    word_table, position_table, segment_table = c[2], c[3], c[4]
    if position_ids is None:
        position_ids = torch.arange(ids.shape[1])
    parts = [word_table[ids], position_table[position_ids].expand(*ids.shape, -1)]
    if segment_ids is not None:
        parts.append(segment_table[segment_ids])
    normed, total = _normed_sum(replace(c, types=c.types[2:]), parts, c[5], c[6], centred=True)
    lengths = torch.zeros(len(ids), dtype=torch.int64) if mask is None else mask.sum(1)
    return normed, Exact(lengths, dtype="int32"), total


def _attend(c: Call, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None) -> Exact:
    """The operands are [batch, sequence, hidden]. A mask has lengths, or ones and zeros; it adds a finite number."""
    heads, filler = c.get("num_heads"), c.get("mask_filter_value", -10000.0)
    added = torch.zeros(q.shape[1], k.shape[1], dtype=torch.float64) + (0 if bias is None else bias)
    if mask is not None:
        c.require(mask.ndim in (2, 3) or mask.shape == q.shape[:1], "this kind of mask")
        visible = torch.arange(k.shape[1]) < mask[:, None] if mask.ndim == 1 else mask != 0
        added = added + filler * ~visible.reshape(len(q), 1, -1, k.shape[1])
    if c.get("unidirectional"):
        added = added + torch.full(added.shape[-2:], -math.inf).triu(1)
    split = [split_heads(t, heads) for t in (q, k, v)]
    return heads_joined(attention.attention(split[0], split[1], split[2], added, False, c.get("scale") or None), q)


def _packed_attention(c: Call) -> Exact:
    c.require(c[4] is None, "a cache")
    projected = linear.matmul(c[0], c[1])
    sizes = c.get("qkv_hidden_sizes", [c[1].shape[1] // 3] * 3)
    q, k, v = (projected.value + (0 if c[2] is None else c[2])).split(sizes, -1)
    exact = _attend(c, q, k, v, c[3], c[5])
    # The projections' own errors come on top, through the scores and through the values.
    return replace(exact, scale=2 * exact.scale + projected.scale.amax((1, 2), keepdim=True), stored=2 * exact.scale)


def _multi_head_attention(c: Call) -> Exact:
    c.require(c[6] is None and all(c[i] is not None and c[i].ndim == 3 for i in range(3)), "a cache, or packed inputs")
    biases = (0, 0, 0) if c[3] is None else c[3].split([c[i].shape[-1] for i in range(3)])
    exact = _attend(c, c[0] + biases[0], c[1] + biases[1], c[2] + biases[2], c[4], c[5])
    return replace(exact, stored=exact.scale)


def _fused_matmul(c: Call) -> Exact:
    c.require(not c.get("transBatchA") and not c.get("transBatchB"), "transposed batches")
    return linear.gemm(c[0], c[1], None, c.get("alpha", 1.0), 0.0, c.get("transA"), c.get("transB"))


def _activated(op: str) -> Callable[[Call], Outputs]:
    def evaluate(c: Call) -> Exact:
        exact = onnx_nodes.OPS[op](c)
        assert isinstance(exact, Exact)
        x, name = exact.value + (c[3] if c[3] is not None else 0), c.get("activation", "")
        parameters = c.get("activation_params", [c.get("activation_alpha"), c.get("activation_beta")])
        first, second = [*parameters, None, None][:2]
        functions: dict[str, Callable[[], Tensor]] = {
            "": lambda: x,
            "Relu": x.relu,
            "Tanh": x.tanh,
            "Sigmoid": x.sigmoid,
            "LeakyRelu": lambda: torch.where(x < 0, first * x, x),
            "Clip": lambda: x.clamp(first, second),
            "HardSigmoid": lambda: (first * x + second).clamp(0, 1),
        }
        c.require(name in functions, f"the activation {name}")
        return Exact(functions[name](), exact.scale + finite(x) / 8 + (name in ("Tanh", "Sigmoid")), exact.stored)

    return evaluate


OPS: dict[str, Callable[[Call], Outputs]] = {
    "Attention": _packed_attention,
    "BiasGelu": _gelu("none"),
    "DequantizeLinear": onnx_nodes.OPS["DequantizeLinear"],
    "EmbedLayerNormalization": _embed_norm,
    "FastGelu": _gelu("tanh"),
    "FusedConv": _activated("Conv"),
    "FusedGemm": _activated("Gemm"),
    "FusedMatMul": _fused_matmul,
    "Gelu": _gelu("none"),
    "GlobalAveragePool": onnx_nodes.OPS["GlobalAveragePool"],
    "MultiHeadAttention": _multi_head_attention,
    "QuantizeLinear": onnx_nodes.OPS["QuantizeLinear"],
    "QuickGelu": _quick_gelu,
    "SimplifiedLayerNormalization": onnx_nodes.OPS["RMSNormalization"],
    "SkipLayerNormalization": _skip_norm,
    "SkipSimplifiedLayerNormalization": _skip_norm,
}
