"""A scale for an op that has no written one: how far the last digits of its operands move each result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..core.exact import Exact

_NUDGE = 1e-9
_LARGEST_MOVE = 1e-3
_FEW_ELEMENTS = 64
_DRAWS_FOR_FEW = 4
_TERMS_PER_SCALE = 16
"""A sum's error grows by its first scale with each time that the root of its number of terms grows by so much."""


def sensitivities(
    run: Callable[[Sequence[Tensor]], Sequence[Tensor | None]],
    operands: Sequence[Tensor],
    values: Sequence[Tensor | None],
    nudge: float = _NUDGE,
) -> list[Tensor]:
    """For a sum, this is about the root of the sum of its terms' squares."""
    generator = torch.Generator().manual_seed(0)

    def nudged(x: Tensor) -> Tensor:
        if not x.is_floating_point() and not x.is_complex():
            return x
        signs = torch.randint(2, x.shape, generator=generator, dtype=torch.int8)
        return x * torch.where(signs > 0, 1 + x.new_tensor(nudge), 1 - x.new_tensor(nudge))

    has_few = any(value is not None and value.numel() < _FEW_ELEMENTS for value in values)
    largest = [torch.zeros((), dtype=torch.float64) for _ in values]
    for _ in range(_DRAWS_FOR_FEW if has_few else 1):
        for index, (value, other) in enumerate(zip(values, run([nudged(x) for x in operands]))):
            if value is not None and other is not None and value.is_floating_point() and other.shape == value.shape:
                move = (other - value).abs_().nan_to_num_(0.0, 0.0)
                is_a_jump = move > _LARGEST_MOVE * (value.abs() + 1)  # as a remainder makes, or a rounded result
                largest[index] = torch.maximum(largest[index], move.masked_fill_(is_a_jump, 0.0) / nudge)
    return largest


def guessed_scale(value: Tensor, sensitivity: Tensor, terms: int) -> Exact:
    if not value.is_floating_point():
        return Exact(value)
    growth = 1 + math.sqrt(terms) / _TERMS_PER_SCALE if terms > 1 else 1.0
    return Exact(value, growth * (value.abs() + sensitivity), stored=sensitivity)
