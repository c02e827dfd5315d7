"""Random rounding errors for a tensor, on its own device."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..core.tensor import Array
from ..references._base import Tensor, torch

LONGEST_DRAW = 1 << 16
_PERIOD = 16381
"""The noise in a large tensor repeats after so many elements. It is prime, so that no axis meets the same draw."""


@dataclass(frozen=True)
class Deviation:
    """The standard deviation of a value's error: a share of the value, and what it may lose where it underflows."""

    relative: float = 0.0
    underflow: float = 0.0

    def __add__(self, other: Deviation) -> Deviation:
        return Deviation(math.hypot(self.relative, other.relative), max(self.underflow, other.underflow))


@cache
def _pool() -> Array:
    """Drawing takes longer than all the rest, so the draws come from a pool."""
    return np.asarray(np.random.default_rng(0).standard_normal(16 * LONGEST_DRAW, np.float32))


@cache
def _pool_on(device: torch.device) -> Tensor:
    return torch.from_numpy(_pool()).to(device, torch.float64)


def _somewhere(count: int, rng: np.random.Generator) -> slice:
    start = int(rng.integers(len(_pool()) - count))
    return slice(start, start + count)


def normal_array(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    if math.prod(shape) > LONGEST_DRAW:
        return np.asarray(rng.standard_normal(shape, np.float32))
    return _pool()[_somewhere(math.prod(shape), rng)].reshape(shape)


def normal_like(values: Tensor, rng: np.random.Generator) -> Tensor:
    draws = _pool_on(values.device)[_somewhere(_PERIOD, rng)]
    return draws.repeat(values.numel() // _PERIOD + 1)[: values.numel()].view(values.shape)


def moved_in_place(values: Tensor, error: Deviation, gain: float, rng: np.random.Generator) -> Tensor:
    """The values must be contiguous. It multiplies, so that zeros and infinities stay what they are."""
    flat = values.view(-1)
    whole = len(flat) - len(flat) % _PERIOD
    for rows in (flat[:whole].view(-1, _PERIOD), flat[whole:]) if whole else (flat,):
        draws = _pool_on(rows.device)[_somewhere(rows.shape[-1], rng)]
        lost = rows.clamp(-error.underflow, error.underflow) if error.underflow else None
        rows.mul_((gain * error.relative * draws).add_(1))
        if lost is not None:
            rows.addcmul_(lost, draws, value=gain)
    return values
