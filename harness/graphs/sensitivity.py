"""A scale for an op that has no written one: how far the last digits of its operands move each result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..core.exact import Exact

_NUDGE = 1e-9
_LARGE_MOVE = 1e-3
_FEW_ELEMENTS = 64
_DRAWS = 4
_TERMS_PER_SCALE = 16
"""A sum's error grows by its first scale with each time that the root of its number of terms grows by so much."""


def sensitivities(
    run: Callable[[Sequence[Tensor]], Sequence[Tensor | None]],
    operands: Sequence[Tensor],
    values: Sequence[Tensor | None],
    nudge: float = _NUDGE,
    is_final: bool = False,
) -> list[Tensor]:
    """For a sum, this is about the root of the sum of its terms' squares.

    Random signs are quick to draw, but a few of them can cancel. `is_final` says that no closer look makes up for that.
    """
    generator = torch.Generator().manual_seed(0)

    def nudged(x: Tensor) -> Tensor:
        if not x.is_floating_point() and not x.is_complex():
            return x
        if is_final:
            return x * (1 + nudge * torch.randn(x.shape, generator=generator, dtype=torch.float64))
        signs = torch.randint(2, x.shape, generator=generator, dtype=torch.int8)
        return x * torch.where(signs > 0, 1 + x.new_tensor(nudge), 1 - x.new_tensor(nudge))

    def moves(moved: Sequence[Tensor]) -> dict[int, Tensor]:
        return {
            index: (other - value).nan_to_num_(0.0, 0.0, 0.0)
            for index, (value, other) in enumerate(zip(values, run(moved)))
            if value is not None and other is not None and value.is_floating_point() and other.shape == value.shape
        }

    def is_large(move: Tensor, value: Tensor | None) -> Tensor:
        assert value is not None
        return move.abs() > _LARGE_MOVE * (value.abs() + 1)

    has_few = any(value is not None and value.numel() < _FEW_ELEMENTS for value in values)
    largest = [torch.zeros((), dtype=torch.float64) for _ in values]
    for _ in range(_DRAWS if has_few or is_final else 1):
        moved = [nudged(x) for x in operands]
        ahead = moves(moved)
        large = {index: is_large(move, values[index]) for index, move in ahead.items()}
        if any(one.any() for one in large.values()):  # a slope's move halves with the nudge, and a jump's does not
            halfway = moves([x if other is x else (x + other) / 2 for x, other in zip(operands, moved)])
            for index, move in ahead.items():
                is_a_jump = (move - 2 * halfway.get(index, move)).abs() > move.abs() / 2
                move.masked_fill_(large[index] & is_a_jump, 0.0)
        for index, move in ahead.items():
            largest[index] = torch.maximum(largest[index], move.abs_() / nudge)
    return largest


def guessed_scale(value: Tensor, sensitivity: Tensor, terms: int) -> Exact:
    if not value.is_floating_point():
        return Exact(value)
    growth = 1 + math.sqrt(terms) / _TERMS_PER_SCALE if terms > 1 else 1.0
    return Exact(value, growth * (value.abs() + sensitivity), stored=sensitivity)
