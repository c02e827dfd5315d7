"""Holds a reference's own gradients against the slopes of its outputs. Autograd has bugs too."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.coverage import Coverage
from ..core.result import Result
from ..core.tolerance import KernelLimits
from ..core.verdicts import Symptom
from ..formats.aten.program import Call, Program, Slot, is_inexact
from ..formats.aten.replay import Hooks, OtherPath, Refused, replay, widened
from ..worker.torch_calls import changed_label, gradient_label, real_view, upstream_for
from .evaluation import Gradients

NAME = "finite-differences"

_STEPS = (1e-6, 1e-8)
"""The second is for when the first crosses a kink."""
_ROUNDING_OVER_A_STEP = 1e-8
"""The slope that float64's rounding gives to outputs of size 1 that do not depend on an input."""
_JITTER = 1e-4
"""It moves the inputs off the ties that a half type is full of, where a function has no one slope."""


class _DetachedAsConstants(Hooks):
    """What the function detaches keeps the values that it had in the first replay, as it does for autograd."""

    def __init__(self) -> None:
        self._held: dict[Call, Tensor] = {}

    def arguments(self, call: Call, arguments: dict[str, Any]) -> dict[str, Any]:
        if call.op is not torch.ops.aten.detach.default:
            return arguments
        return {"self": self._held.setdefault(call, arguments["self"].clone()).clone()}


def _slope(
    forward: Program, point: Mapping[Slot, Tensor], step: Mapping[Slot, Tensor], hooks: Hooks, seed: int
) -> float:
    """The change of the outputs' weighted sum over one step, by central differences."""
    ahead = {slot: point[slot] + move for slot, move in step.items()}
    behind = {slot: point[slot] - move for slot, move in step.items()}
    after = replay(forward, {**point, **ahead}, hooks)
    before = replay(forward, {**point, **behind}, hooks)
    total = 0.0
    for label, output in forward.as_written.items():
        if is_inexact(output.dtype) and label not in map(changed_label, forward.inputs):
            change = real_view(after[label] - before[label]).nan_to_num(0.0, 0.0, 0.0)
            total += float((change * upstream_for(label, real_view(output), seed).double()).sum()) / 2
    return total


def disagreements(
    forward: Program, backward: Program, groups: Mapping[str, Sequence[str]], seed: int, limits: KernelLimits
) -> Iterator[str]:
    """Each group of inputs is moved together, in a random direction."""
    rng = np.random.default_rng(seed)

    def normal_like(values: Tensor) -> Tensor:
        return torch.from_numpy(np.asarray(rng.standard_normal(values.shape))).to(values.device)

    at_forward, at_backward = widened(forward), widened(backward)
    for name in (name for names in groups.values() for name in names):
        values = at_forward[forward.inputs[name]]
        jittered = values * (1 + _JITTER * normal_like(values))
        at_forward[forward.inputs[name]] = at_backward[backward.inputs[name]] = jittered
    held = _DetachedAsConstants()
    replay(forward, at_forward, held)
    claimed = replay(backward, at_backward, Hooks())
    outputs = (real_view(claimed[label]).double() for label in forward.outputs if label in claimed)
    size_of_outputs = sum(float(output.nan_to_num(0.0, 0.0, 0.0).norm()) for output in outputs)
    for group, names in groups.items():
        directions = {name: normal_like(at_forward[forward.inputs[name]]) for name in names}
        terms = [(claimed[gradient_label(name)] * one).nan_to_num(0.0, 0.0, 0.0) for name, one in directions.items()]
        by_autograd = sum(float(term.sum()) for term in terms)
        size = math.hypot(*(float(term.norm()) for term in terms))
        allowed = limits.gradient_rtol * size + _ROUNDING_OVER_A_STEP * size_of_outputs
        for length in _STEPS:
            step = {forward.inputs[name]: length * one for name, one in directions.items()}
            slope = _slope(forward, at_forward, step, held, seed) / length
            if abs(slope - by_autograd) <= allowed:
                break
        else:
            yield (
                f"{gradient_label(group)} is wrong: in a random direction autograd gives {by_autograd:.6g}, "
                f"and finite differences in float64 give {slope:.6g}"
            )


def cross_checked(
    unjudged: Result, forward: Program, backward: Program, gradients: Gradients, limits: KernelLimits
) -> Result:
    try:
        found = disagreements(forward, backward, {name: [name] for name in gradients.inputs}, gradients.seed, limits)
        lines = [f"the reference's own {line}" for line in found]
    except (OtherPath, Refused) as error:
        return replace(unjudged, message=f"finite differences cannot be taken: {error}")
    coverage = Coverage(outputs=len(gradients.inputs), elements_judged=len(gradients.inputs), rejects_zeros=True)
    if not lines:
        return unjudged.concluded(coverage, is_wrong=False)
    lines.append(f"if that is meant, as in a straight-through estimator, pass without=[{NAME!r}]")
    return replace(unjudged.concluded(coverage, True, "\n".join(lines)), symptoms=(Symptom.REFERENCE,))
