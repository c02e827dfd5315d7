"""Classification losses on [batch, classes, ...]."""

from __future__ import annotations

from dataclasses import replace

from opdiff import Exact, Leeway

from ._base import Tensor, finite, torch
from .reductions import reduce_sum
from .softmaxes import log_softmax


def _of_log_probabilities(
    log_probabilities: Exact, labels: Tensor, weight: Tensor | None, reduction: str, ignore_index: int | None
) -> Exact:
    values = log_probabilities.value
    counts = torch.ones_like(labels, dtype=torch.bool) if ignore_index is None else labels != ignore_index
    classes = labels * counts
    factors = counts * (values.new_ones(()) if weight is None else weight[classes])

    def picked(part: Tensor | float) -> Tensor:
        of_each = torch.as_tensor(part, dtype=values.dtype).expand(values.shape).gather(1, classes[:, None])[:, 0]
        return torch.where(counts, of_each * factors, 0.0)

    losses, scale = -picked(values), finite(picked(log_probabilities.scale))
    stored = finite(picked(log_probabilities.stored))
    if reduction == "none":
        return Exact(losses, scale, stored)
    total, total_weight = (reduce_sum(terms.flatten(), [0], False) for terms in (losses, factors))
    scale, stored = total.scale + scale.sum(), stored.sum() + (0 if weight is None else finite(losses).norm() / 2)
    if reduction == "sum":
        return Exact(total.value, scale, stored)
    y, divisor = total.value / total_weight.value, total_weight.value.abs()
    scale = (scale + finite(y) * total_weight.scale) / divisor
    return Exact(y, scale, stored / divisor + finite(y), leeway=(Leeway(divisor == 0, 0.0, under=("onnx",)),))


def negative_log_likelihood(
    x: Tensor, labels: Tensor, weight: Tensor | None, reduction: str, ignore_index: int | None
) -> Exact:
    return _of_log_probabilities(Exact(x), labels, weight, reduction, ignore_index)


def cross_entropy(
    logits: Tensor, labels: Tensor, weight: Tensor | None, reduction: str, ignore_index: int | None
) -> Exact:
    """The log-probabilities may be rounded to the dtype before they are picked."""
    logs = log_softmax(logits, 1)
    return _of_log_probabilities(replace(logs, stored=logs.value / 2), labels, weight, reduction, ignore_index)
