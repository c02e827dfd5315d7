"""Scaled dot-product attention on [batch, heads, sequence, dim]."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opdiff import Exact, Leeway
from opdiff.core.arithmetic import assumed
from opdiff.core.numerics import DROWNS_A_SCORE

from ._base import Tensor, finite, growth, torch
from ._device import Sums, sum_error
from ._effort import wants_values_only
from .linear import products_error

_SCORES_AT_ONCE = 1 << 20


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    corner: str = "top-left",
    softcap: float = 0.0,
) -> Exact:
    """A boolean mask is true where a key is attended to, and a float mask is added.

    From the top left corner, the first query sees the first key. From the bottom right, the last one sees the last key.
    A `softcap` bounds the scores by a tanh, before the mask.
    """
    k, v = (t.repeat_interleave(q.shape[1] // t.shape[1], 1) for t in (k, v))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores_shape = (*q.shape[:3], k.shape[2])
    queries_at_once = max(_SCORES_AT_ONCE // max(q.shape[0] * q.shape[1] * k.shape[2], 1), 1)
    keys_ahead = 0 if corner == "top-left" else k.shape[2] - q.shape[2]
    blocks = []
    for start in range(0, max(q.shape[2], 1), queries_at_once):
        rows = slice(start, start + queries_at_once)
        mask_rows = None if mask is None else mask.expand(torch.broadcast_shapes(mask.shape, scores_shape))[:, :, rows]
        last_key = start + keys_ahead if is_causal else None
        blocks.append(_attended(q[:, :, rows], k, v, mask_rows, last_key, scale, softcap))
    y, error_scale, weighted, top_score = (torch.cat(parts, 2) for parts in zip(*blocks))
    sees_nothing = top_score == -math.inf
    is_drowned = (top_score < DROWNS_A_SCORE) & ~sees_nothing
    return Exact(
        y,
        error_scale,
        stored=weighted,  # fused kernels round the weights before they multiply the values
        # A row that sees no key is 0 in ONNX, open in TensorFlow, and elsewhere 0 or, by the formula, NaN.
        leeway=(
            Leeway(sees_nothing, math.nan, under=("torch", "tensorrt", "tensorrt_llm")),
            Leeway(sees_nothing, under=("tensorflow",)),
            # Where a mask drowns every score, kernels give all sorts of numbers, but never NaN.
            Leeway(is_drowned, y, scale=-DROWNS_A_SCORE),
            Leeway(is_drowned, 0.0),
        ),
    )


def _attended(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, last_key: int | None, scale: float, softcap: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For some queries: the output, its scale, the weighted magnitudes of the values, and each row's top score.

    Under a causal mask, `last_key` is the last one that the first of these queries sees.
    """
    scores = (q @ k.mT).mul_(scale)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if mask is not None and mask.dtype == torch.bool:
        scores = scores.masked_fill(~mask, -math.inf)
    elif mask is not None:
        scores = scores + mask
    if last_key is not None:
        scores.masked_fill_(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(last_key + 1), -math.inf)
    top_score = scores.amax(-1, keepdim=True) if k.shape[2] else scores.new_full((*scores.shape[:-1], 1), -math.inf)
    p = torch.softmax(scores, -1).masked_fill_(top_score == -math.inf, 0.0)
    y = p @ v
    if wants_values_only():
        return y, torch.zeros_like(y), torch.zeros_like(y), top_score
    sizes = (finite(q) @ finite(k).mT).mul_(abs(scale))
    if softcap:  # the tanh has an error of its own, of a few ulps of 1
        sizes += softcap / 3
    if mask is not None and mask.dtype != torch.bool:
        sizes = sizes + finite(mask) * (mask >= DROWNS_A_SCORE)
    # An error in a score moves the output by that key's weight times its value's distance from the output.
    weighted_sizes = p * sizes
    moved = weighted_sizes @ finite(v) + weighted_sizes.sum(-1, keepdim=True) * finite(y)
    weighted = p @ finite(v)
    sums = growth(k.shape[2]) * finite(y)
    device_error = products_error(weighted + moved) + (sum_error(Sums.PRODUCTS) + sum_error(Sums.REDUCTIONS)) * sums
    if core := assumed().tensor_core:
        device_error += core.lean(k.shape[2], 1.0) * finite(y)
    return y, weighted + moved / 2 + sums + device_error, weighted, top_score


def visible_keys(queries: int, keys: int, offset: Tensor | int, before: int | None, after: int | None) -> Tensor:
    """Where a key is at most so many places before and after a query, the first of which is at `offset`."""
    distances = torch.arange(keys) - torch.arange(queries)[:, None] - offset
    earliest = -math.inf if before is None else -before
    latest = math.inf if after is None else after
    return (distances >= earliest) & (distances <= latest)


def attention_kv_cache(
    q: Tensor, k: Tensor, v: Tensor, past_k: Tensor, past_v: Tensor, is_causal: bool
) -> tuple[Exact, Exact, Exact]:
    """The output and the grown cache. The new queries come after the cached keys, so they see all of those."""
    k, v = torch.cat([past_k, k], 2), torch.cat([past_v, v], 2)
    mask = visible_keys(q.shape[2], k.shape[2], past_k.shape[2], None, 0) if is_causal else None
    return attention(q, k, v, mask, False, None), Exact(k), Exact(v)


def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None, interleaved: bool) -> Exact:
    """Turns pairs of x's first 2 * cos.shape[-1] features: neighbours if interleaved, else one from each half."""
    cos, sin = ((table if positions is None else table[positions])[:, None] for table in (cos, sin))
    width = 2 * cos.shape[-1]
    a, b = (x[..., 0:width:2], x[..., 1:width:2]) if interleaved else x[..., :width].chunk(2, -1)

    def joined(first: Tensor, second: Tensor, rest: Tensor) -> Tensor:
        return torch.cat([torch.stack([first, second], -1 if interleaved else -2).flatten(-2), rest], -1)

    y = joined(a * cos - b * sin, a * sin + b * cos, x[..., width:])
    terms = joined(
        finite(a * cos) + finite(b * sin), finite(a * sin) + finite(b * cos), torch.zeros_like(x[..., width:])
    )
    return Exact(y, terms / 8, stored=terms / 2)


def sliding_window_attention(q: Tensor, k: Tensor, v: Tensor, window: int, **_: object) -> Exact:
    """The queries are the last positions. Each sees `window` keys: its own, and those just before it."""
    mask = visible_keys(q.shape[2], k.shape[2], k.shape[2] - q.shape[2], window - 1, 0)
    return attention(q, k, v, mask, False, None)


def soft_capped_attention(q: Tensor, k: Tensor, v: Tensor, is_causal: bool, softcap: float) -> Exact:
    return attention(q, k, v, None, is_causal, None, softcap=softcap)


def paged_attention(q: Tensor, k_pages: Tensor, v_pages: Tensor, page_table: Tensor, lengths: Tensor) -> Exact:
    """The pages are [page, head, slot, dim]. A sequence has a row of the table, and sees its first `lengths` keys."""
    k, v = (pages[page_table].transpose(1, 2).flatten(2, 3) for pages in (k_pages, v_pages))
    return attention(q, k, v, torch.arange(k.shape[2]) < lengths.reshape(-1, 1, 1, 1), False, None)


def varlen_attention(q: Tensor, k: Tensor, v: Tensor, lengths: Sequence[int], is_causal: bool) -> Exact:
    """One row of the batch holds sequences of these lengths, end to end. None sees another."""
    sequences = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    return attention(q, k, v, sequences[:, None] == sequences, is_causal, None)
