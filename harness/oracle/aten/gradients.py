"""Holds autograd's gradients, of a recorded program or of one node, against its slopes. Autograd has bugs too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...core.tolerance import KernelLimits
from ...graphs.aten.program import Program, is_inexact
from ...graphs.aten.semantics import Bound, as_tensor, step_of
from ...graphs.aten.steps import Refused, wide
from ...graphs.aten.traits import name_of
from ...graphs.graph import Graph, Node, Value
from ...graphs.values import in_torch
from ...worker.torch_calls import changed_label, gradient_label, real_view, upstream_for
from ...worker.torch_devices import device_of
from ..interpreter import Hooks
from ..slopes import Slopes, Tensors, random_direction
from .rerun import Rerun

_DETACHED_COPY = torch.ops.aten.detach_copy.default
_JITTER = 1e-4
"""It moves the inputs off the ties that a half type is full of, where a function has no one slope."""


def _with_detached_copies(program: Program) -> Program:
    """A detached tensor gets memory of its own, so that what is written to it later is not held constant with it."""
    calls = [replace(call, op=_DETACHED_COPY) if name_of(call.op) == "detach" else call for call in program.calls]
    return replace(program, calls=calls)


class _DetachedAsConstants(Hooks):
    """What the function detaches keeps the values that it had in the first run, as it does for autograd."""

    def __init__(self) -> None:
        self._held: dict[Node, Tensor] = {}

    def operands(self, graph: Graph, node: Node, operands: list[Value]) -> list[Value]:
        if step_of(node).op is not _DETACHED_COPY:
            return operands
        if node not in self._held:
            self._held[node] = in_torch(operands[0]).clone()
        return [self._held[node]]


def _jittered(values: Tensor, rng: np.random.Generator) -> Tensor:
    return values * (1 + _JITTER * random_direction(values, rng))


def disagreements(
    forward: Program, backward: Program, groups: Mapping[str, Sequence[str]], seed: int, limits: KernelLimits
) -> Iterator[str]:
    """Each group of inputs is moved together. Raises one of `NOT_RERUN`."""
    rng, held = np.random.default_rng(seed), _DetachedAsConstants()
    varied = [name for names in groups.values() for name in names]
    rerun = Rerun(_with_detached_copies(forward))
    point = {name: _jittered(rerun.given[name], rng) for name in varied}
    device = device_of(point.values())
    changed = set(map(changed_label, forward.inputs))
    ends = {label: x for label, x in forward.as_written.items() if is_inexact(x.dtype) and label not in changed}

    def function(moved: Tensors) -> list[Tensor]:
        outputs = rerun.outputs(held, moved)
        return [outputs[label].to(device) for label in ends]

    upstream = [upstream_for(label, real_view(x), seed).to(device) for label, x in ends.items()]
    slopes = Slopes(function, point, upstream)
    claimed = Rerun(backward).outputs(inputs=point)
    for group, names in groups.items():
        gradients = {name: claimed[gradient_label(name)].to(point[name].device) for name in names}
        if found := slopes.disagreement(gradients, limits, rng):
            yield f"{gradient_label(group)} is wrong: {found}"


def has_a_wrong_gradient(node: Node, operands: Sequence[Value], limits: KernelLimits) -> bool:
    step, rng = step_of(node), np.random.default_rng(0)
    given = [as_tensor(np.array(array), slot, wide(slot.dtype)) for array, slot in zip(operands, step.operands)]
    point = {str(place): x for place, x in enumerate(given) if x.is_floating_point()}

    def function(moved: Tensors) -> list[Tensor]:
        outputs = Bound(step, [moved.get(str(place), x) for place, x in enumerate(given)]).outputs()
        return [output for output, name in zip(outputs, node.outputs) if name and output.is_floating_point()]

    try:
        with torch.enable_grad():
            leaves = {name: x.clone().requires_grad_() for name, x in point.items()}
            outputs = function(leaves)
            upstream = [random_direction(output, rng) * output.requires_grad for output in outputs]
            loss = torch.stack([(output * weight).sum() for output, weight in zip(outputs, upstream)]).sum()
            gradients = dict(zip(leaves, torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)))
        return Slopes(function, point, upstream).disagreement(gradients, limits, rng) is not None
    except (Refused, RuntimeError):  # torch has no derivative for some operand
        return False
