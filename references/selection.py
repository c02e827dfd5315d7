"""Ops that choose positions by their values."""

from __future__ import annotations

import numpy as np

from opdiff import Exact, Leeway
from opdiff.core.exact import INDEX, Implied, Review
from opdiff.core.tensor import Array

from ._base import Tensor, finite, smallest_normal, torch
from .softmaxes import log_softmax, softmax

_ONNX_AND_TENSORFLOW = ("onnx", "tensorflow")


def arg_max(x: Tensor, axis: int, keepdims: bool, select_last_index: bool) -> Exact:
    """Every format gives a tie to the first index. torch counts NaN as the extreme, and the others do not say."""
    index = x.shape[axis] - 1 - x.flip(axis).argmax(axis, keepdims) if select_last_index else x.argmax(axis, keepdims)
    return Exact(index, dtype=INDEX, leeway=(Leeway(x.isnan().any(axis, keepdims), under=_ONNX_AND_TENSORFLOW),))


def arg_min(x: Tensor, axis: int, keepdims: bool, select_last_index: bool) -> Exact:
    return arg_max(-x if x.is_floating_point() else ~x, axis, keepdims, select_last_index)


def hardmax(x: Tensor, axis: int) -> Exact:
    y = torch.zeros_like(x).scatter(axis, x.argmax(axis, keepdim=True), 1.0)
    return Exact(y, leeway=(Leeway(x.isnan().any(axis, keepdim=True)),))


def _unusable(index: Array, wanted: Array, length: int, axis: int) -> str | None:
    if index.shape != wanted.shape:
        return f"shape {index.shape}, expected {wanted.shape}"
    if (outside := index[(index < 0) | (index >= length)]).size:
        return f"the index {outside[0]} is outside the axis, which has {length} elements"
    return "an index is selected more than once" if (np.diff(np.sort(index, axis), axis=axis) == 0).any() else None


def top_k(x: Tensor, k: int, axis: int, largest: bool) -> tuple[Exact, Exact]:
    """Among equal values ONNX and TensorFlow put the lower index first, and the other formats take any.

    torch counts NaN as the largest value, and those two do not say.
    """
    has_nan = x.isnan().any(axis, keepdim=True)
    values, indices = (t.narrow(axis, 0, k) for t in x.sort(dim=axis, descending=largest, stable=True))

    def review(index: Array, format_name: str) -> str | None:
        if problem := _unusable(index, indices.numpy(), x.shape[axis], axis):
            return problem
        chosen, right = np.take_along_axis(x.numpy(), index, axis), values.numpy()
        is_ordered = ~(has_nan.numpy() & (format_name in _ONNX_AND_TENSORFLOW))
        wrong = is_ordered & (chosen != right) & ~(np.isnan(chosen) & np.isnan(right))
        if wrong.any():
            return f"the index {index[wrong][0]} holds {chosen[wrong][0]}, and its place belongs to {right[wrong][0]}"
        if format_name in _ONNX_AND_TENSORFLOW:
            lower = indices.numpy()
            misplaced = is_ordered & (index != lower) & (right != 0)  # -0 may rank below 0
            if misplaced.any():
                return f"a tie goes to the index {index[misplaced][0]} instead of the lower {lower[misplaced][0]}"
        return None

    in_any_order = (Leeway(has_nan, under=_ONNX_AND_TENSORFLOW),) if has_nan.any() else ()
    return Exact(values, leeway=in_any_order), Exact(indices, dtype=INDEX, review=review)


def _best_of_rounded(scores: Exact, indices: Tensor) -> Review:
    """For a choice among computed scores: each pick's exact score must be that of its rank, up to both's rounding."""

    def review(index: Array, format_name: str) -> str | Implied:
        if problem := _unusable(index, indices.numpy(), scores.value.shape[-1], -1):
            return problem

        def at_both(amounts: Tensor) -> list[Array]:
            return [np.take_along_axis(amounts.numpy(), where, -1) for where in (index, indices.numpy())]

        got, exact = at_both(scores.value)
        scale, stored = (np.add(*at_both(finite(amounts))) for amounts in (scores.scale, scores.stored))
        return Implied("scores of the selected indices", got, exact, scale, stored)

    return review


def beam_search_step(logits: Tensor, beam_scores: Tensor, beams: int) -> tuple[Exact, Exact]:
    """The best continuations of [batch, beam, token]: their scores, and their indices as beam * tokens + token."""
    step = log_softmax(logits, -1)
    total = (step.value + beam_scores[..., None]).flatten(1)
    scores = Exact(total, step.scale.flatten(1), stored=finite(step.value).flatten(1))
    best, indices = total.topk(beams)
    scale, stored = (amounts.gather(1, indices).amax(1, keepdim=True) for amounts in (scores.scale, scores.stored))
    return Exact(best, scale, stored), Exact(indices, dtype=INDEX, review=_best_of_rounded(scores, indices))


def moe_routing(logits: Tensor, experts_per_token: int, renormalize: bool, dtype: str) -> tuple[Exact, Exact]:
    """Softmax over the experts, then the best few: their weights and their indices."""
    p = softmax(logits, -1, dtype)
    floor = smallest_normal(dtype)
    weights, indices = p.value.topk(experts_per_token)
    scale, stored = p.scale.gather(-1, indices), torch.zeros(())
    if renormalize:
        total = weights.sum(-1, keepdim=True)
        weights = weights / total
        scale, stored = (scale + weights * scale.sum(-1, keepdim=True)) / total, 1.5 * weights + floor / total
    review = _best_of_rounded(Exact(p.value, p.scale, torch.full_like(p.value, floor)), indices)
    return Exact(weights, scale, stored), Exact(indices, dtype=INDEX, review=review)
