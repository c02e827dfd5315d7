"""What an ATen call computes, for the noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..graph import Computation, HiddenTerms
from . import traits
from .program import Call, Slot, is_inexact
from .steps import Step
from .traits import Kind


def typical_size(values: Tensor) -> float:
    return float(values.nan_to_num(0.0, 0.0, 0.0).square().mean().sqrt())


def _only_widens(call: Call, result: Slot) -> bool:
    source = call.arguments.get("src", call.arguments.get("self"))
    is_a_copy = traits.name_of(call.op) in ("_to_copy", "copy")
    if not is_a_copy or not isinstance(source, Slot) or not is_inexact(source.dtype):
        return False
    before, after = torch.finfo(source.dtype), torch.finfo(result.dtype)
    return after.eps <= before.eps and after.max >= before.max


def may_round(call: Call) -> bool:
    result = next((slot for slot in (*call.results, *call.changed) if slot and is_inexact(slot.dtype)), None)
    if result is None:
        return False
    return call.kind is Kind.COMPUTES or (call.kind is Kind.STORES and not _only_widens(call, result))


def _has_exact_coordinates(step: Step, image: Tensor, result: Tensor) -> bool:
    """Whether it resizes by powers of two. A sampler's coordinates come from its second operand."""
    if len(step.operands) > 1 or step.arguments.get("align_corners"):
        return False
    factors = [after / before for before, after in zip(image.shape[2:], result.shape[2:])]
    factors += [value for value in step.arguments.values() if isinstance(value, float)]
    return all(math.frexp(factor)[0] == 0.5 for factor in factors)


@dataclass(frozen=True)
class _OfAStep(Computation):
    step: Step = field(kw_only=True)

    def _by_the_norm(self, values: Tensor, slot: Slot | None) -> HiddenTerms | None:
        """Each value of a matrix or a signal errs by a share of the typical one, which grows with a matrix's order."""
        if slot is None or not traits.errs_by_the_norm(self.step.op):
            return None
        squares = values.nan_to_num(0.0, 0.0, 0.0).square_()
        if slot.dtype.is_complex:
            squares = squares.sum(-1)
        has_rows = squares.ndim > 1
        typical = (squares.mean((-2, -1), keepdim=True) if has_rows else squares.mean()).sqrt_()
        order = min(squares.shape[-2:]) if has_rows and "fft" not in traits.name_of(self.step.op) else 1
        return HiddenTerms(typical.unsqueeze(-1) if slot.dtype.is_complex else typical, order)

    def _of_a_folded_norm(self, operands: Sequence[Tensor]) -> HiddenTerms:
        """A batch norm that is computed as x * gain + shift rounds at the size of the mean, and then cancels it."""
        x = operands[0]
        others = [axis for axis in range(x.ndim) if axis != 1]
        gain = (x.var(others, correction=0, keepdim=True) + self.step.arguments["eps"]).rsqrt()
        for place in self.step.places_of("weight"):
            gain = gain * operands[place].reshape(gain.shape)
        return HiddenTerms((x.mean(others, keepdim=True) * gain).abs().nan_to_num(0.0, 0.0))

    def hidden_in_operand(self, place: int, operand: Tensor) -> HiddenTerms | None:
        return self._by_the_norm(operand, self.step.operands[place])

    def hidden_in_result(self, place: int, result: Tensor, operands: Sequence[Tensor]) -> HiddenTerms | None:
        step = self.step
        if traits.normalizes_by_the_batch(step.op, step.arguments) and place == 0:
            return self._of_a_folded_norm(operands)
        if traits.interpolates(step.op) and not _has_exact_coordinates(step, operands[0], result):
            # A coordinate's rounding grows with the image, and mixes in a neighbour.
            return HiddenTerms(max(operands[0].shape[2:]) * typical_size(operands[0]))
        return self._by_the_norm(result, step.outputs[place])


def computation_of(step: Step, stores_its_steps: bool) -> Computation | None:
    """None for a step that rounds nothing."""
    call = step.call
    if not may_round(call):
        return None
    if call.kind is Kind.STORES:
        return Computation(terms=0)
    is_complex = any(slot and slot.dtype.is_complex for slot in (*step.operands, *step.outputs))
    return _OfAStep(
        call.terms,
        sums=traits.kind_of_sum(step.op),
        factors=[place for name in traits.factors_of(step.op) for place in step.places_of(name)],
        function="" if is_complex else traits.function_of(step.op),
        is_approximated=traits.is_approximated(step.op),
        adds_its_operands=call.terms > 1 and not traits.is_a_softmax(step.op),
        stores_its_steps=stores_its_steps,
        gives_whole_numbers=traits.gives_whole_numbers(step.op, call.arguments),
        step=step,
    )
