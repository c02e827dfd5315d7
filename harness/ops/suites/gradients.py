"""The exact gradients of a borrowed sample, where autograd's own are wrong in float64 too."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...core.exact import Exact
from ...core.tolerance import KernelLimits
from ...graphs.aten.steps import float64_by_default
from ...oracle.slopes import Slopes, Tensors
from ...worker.borrowed_calls import GradientCall

_MOST_ELEMENTS = 2000
_CAVEAT = "the exact gradient is from finite differences: autograd's own is wrong in float64 too"


def corrected(
    call: GradientCall, tensors: Sequence[Tensor], gradients: Sequence[Exact], limits: KernelLimits
) -> list[Exact]:
    """The gradients, with finite differences in the place of any that is not the slope of the outputs."""
    wide = [tensor.double() if tensor.is_floating_point() else tensor for tensor in tensors]
    point = {str(place): wide[place] for place in call.of_inputs}

    def function(moved: Tensors) -> Sequence[Tensor]:
        return call.forward([tensor.clone() for tensor in wide], [moved[name].clone() for name in point])

    checked = list(gradients)
    with torch.no_grad(), float64_by_default(), warnings.catch_warnings(action="ignore"):
        has_slopes = all(x.dtype is torch.float64 and x.isfinite().all() for x in function(point))  # a cast has steps
        if not has_slopes or not all(np.isfinite(exact.value).all() for exact in gradients):
            return checked
        slopes = Slopes(function, point, wide[-len(call.of_outputs) :])
        for number, (name, exact) in enumerate(zip(point, gradients)):
            claimed, rng = {name: torch.tensor(exact.value)}, np.random.default_rng(0)
            with suppress(RuntimeError):  # a step has left the op's domain
                if exact.value.size <= _MOST_ELEMENTS and slopes.disagreement(claimed, limits, rng):
                    value = slopes.gradient(name).numpy()
                    slack = exact.slack + limits.kink_margin * limits.gradient_rtol * np.abs(value).max()
                    checked[number] = replace(exact, value=value, slack=slack, caveat=_CAVEAT)
    return checked
