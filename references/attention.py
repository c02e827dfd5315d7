"""Scaled dot-product attention on [batch, heads, sequence, dim]."""

from __future__ import annotations

import math

from opdiff import Exact, Leeway

from ._base import Tensor, finite, growth, torch


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, is_causal: bool, scale: float | None) -> Exact:
    """A boolean mask is true where a key is attended to, and a float mask is added. Causality counts from the start."""
    k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = q @ k.mT * scale
    sizes = finite(q) @ finite(k).mT * abs(scale)
    if mask is not None and mask.dtype == torch.bool:
        scores = scores.masked_fill(~mask, -math.inf)
    elif mask is not None:
        scores, sizes = scores + mask, sizes + finite(mask)
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    sees_nothing = (scores == -math.inf).all(-1, keepdim=True)
    p = torch.softmax(scores, -1).masked_fill(sees_nothing, 0.0)
    y = p @ v
    # An error in a score moves the output by that key's weight times its value's distance from the output.
    moved = (p * sizes) @ finite(v) + (p * sizes).sum(-1, keepdim=True) * finite(y)
    weighted = p @ finite(v)
    return Exact(
        y,
        weighted + moved / 2 + growth(k.shape[2]) * finite(y),
        stored=weighted,  # fused kernels round the weights before they multiply the values
        # A row that sees no key is 0 in ONNX, 0 or (by its documented formula) NaN in torch, and open in TensorFlow.
        leeway=(Leeway(sees_nothing, math.nan, under=("torch",)), Leeway(sees_nothing, under=("tensorflow",))),
    )
