"""Holds autograd's float64 gradient against the slopes of the function, since a wrong formula is wrong in any dtype."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..core.exact import Exact
from ..core.tensor import Array
from ..formats.aten.replay import float64_by_default
from ..worker.borrowed_calls import GradientCall

_STEP = 1e-6
_SMOOTH = 1e-3
"""The slopes on both sides of a point differ by less than this share of them, unless a kink is near."""
_PLAINLY_WRONG = 1e-2
_ROUNDING = 1e-7
_MOST_ELEMENTS = 2000
_CAVEAT = "the exact gradient is from finite differences: autograd's own is wrong in float64 too"

Loss = Callable[[Array], float]


def _loss(call: GradientCall, tensors: Sequence[Tensor], place: int) -> Loss:
    """The outputs' sum, weighted by their gradients, as a function of one input."""
    upstream = tensors[-len(call.of_outputs) :]

    def loss(values: Array) -> float:
        varied = [
            torch.from_numpy(np.array(values)) if one == place else tensors[one].clone() for one in call.of_inputs
        ]
        outputs = call.forward([tensor.clone() for tensor in tensors], varied)
        return sum(float((output * weight).sum()) for output, weight in zip(outputs, upstream))

    return loss


def _disagrees(loss: Loss, point: Array, gradient: Array) -> bool:
    direction = np.random.default_rng(0).standard_normal(point.shape)
    before, here, after = (loss(point + steps * _STEP * direction) for steps in (-1, 0, 1))
    left, right = (here - before) / _STEP, (after - here) / _STEP
    terms = gradient * direction
    size = float(np.linalg.norm(terms)) + abs(left)
    is_smooth = abs(left - right) <= _SMOOTH * size
    return is_smooth and abs(left - terms.sum()) > _PLAINLY_WRONG * size + _ROUNDING * (1 + abs(here))


def _slopes(loss: Loss, point: Array) -> Array:
    slopes = np.zeros(point.shape)
    for index in np.ndindex(point.shape):
        step = np.zeros(point.shape)
        step[index] = _STEP
        slopes[index] = (loss(point + step) - loss(point - step)) / (2 * _STEP)
    return slopes


def corrected(call: GradientCall, tensors: Sequence[Tensor], gradients: Sequence[Exact]) -> list[Exact]:
    """The gradients, with finite differences in the place of any that is not the slope of the outputs."""
    wide = [tensor.double() if tensor.is_floating_point() else tensor for tensor in tensors]
    checked = list(gradients)
    with torch.no_grad(), float64_by_default(), warnings.catch_warnings(action="ignore"):
        outputs = call.forward([tensor.clone() for tensor in wide], [wide[place].clone() for place in call.of_inputs])
        if any(output.dtype is not torch.float64 for output in outputs):  # a cast has steps, and no slope
            return checked
        for number, (place, exact) in enumerate(zip(call.of_inputs, gradients)):
            loss, point = _loss(call, wide, place), wide[place].numpy()
            try:
                if point.size > _MOST_ELEMENTS or not _disagrees(loss, point, exact.value):
                    continue
                slopes = _slopes(loss, point)
            except RuntimeError:  # a step has left the op's domain
                continue
            slack = exact.slack + _SMOOTH * np.abs(slopes).max()
            checked[number] = replace(exact, value=slopes, slack=slack, caveat=_CAVEAT)
    return checked
