"""Finite differences in float64, against which a gradient is held: a wrong formula is wrong in any dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..core.tolerance import KernelLimits

Tensors = Mapping[str, Tensor]

_STEPS = (1e-6, 1e-8)
"""The second is for when the first crosses a kink."""


def _finite(values: Tensor) -> Tensor:
    return values.nan_to_num(0.0, 0.0, 0.0)


def random_direction(values: Tensor, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(np.asarray(rng.standard_normal(values.shape))).to(values.device)


@dataclass(frozen=True)
class Disagreement:
    by_autograd: float
    by_differences: float

    def __str__(self) -> str:
        return (
            f"in a random direction autograd gives {self.by_autograd:.6g}, "
            f"and finite differences in float64 give {self.by_differences:.6g}"
        )


class Slopes:
    """The slopes, at one point, of the sum of a function's outputs times the gradients that flow into them."""

    def __init__(
        self, function: Callable[[Tensors], Sequence[Tensor]], point: Tensors, upstream: Sequence[Tensor]
    ) -> None:
        self._function = function
        self._point = point
        self._upstream = upstream
        self._outputs = function(point)

    def _one_sided(self, direction: Tensors, step: float) -> float:
        moved = self._function({**self._point, **{name: self._point[name] + step * x for name, x in direction.items()}})
        changes = (_finite(after - before) for after, before in zip(moved, self._outputs))
        return sum(float((change * weight).sum()) for change, weight in zip(changes, self._upstream)) / step

    def disagreement(self, gradients: Tensors, limits: KernelLimits, rng: np.random.Generator) -> Disagreement | None:
        """Moves the inputs of these gradients together. At a kink, where the two sides' slopes differ, any is right."""
        direction = {name: random_direction(self._point[name], rng) for name in gradients}
        terms = [_finite(gradients[name] * x) for name, x in direction.items()]
        by_autograd = sum(float(term.sum()) for term in terms)
        allowed = limits.gradient_rtol * math.hypot(*(float(term.norm()) for term in terms))
        allowed += limits.gradient_atol * sum(float(_finite(output).norm()) for output in self._outputs)
        for step in _STEPS:
            ahead, behind = self._one_sided(direction, step), self._one_sided(direction, -step)
            slope = (ahead + behind) / 2
            if abs(slope - by_autograd) <= allowed:
                return None
        is_at_a_kink = abs(slope - by_autograd) <= limits.kink_margin * abs(ahead - behind)
        return None if is_at_a_kink else Disagreement(by_autograd, slope)

    def gradient(self, name: str) -> Tensor:
        """It takes two runs for each element."""
        values, step = self._point[name], _STEPS[0]
        units = torch.eye(values.numel(), dtype=values.dtype).view(-1, *values.shape)
        slopes = [(self._one_sided({name: unit}, step) + self._one_sided({name: unit}, -step)) / 2 for unit in units]
        return values.new_tensor(slopes).view(values.shape)
