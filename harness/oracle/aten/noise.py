"""Honest rounding for each ATen call, drawn at random."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core import dtypes
from ...core.arithmetic import Arithmetic, assuming, eps_of
from ...core.numerics import MASKED_BELOW
from ...core.tolerance import KernelLimits
from ...graphs.aten import traits
from ...graphs.aten.program import Call, Slot, is_float8, is_inexact
from ...graphs.aten.replay import OtherPath, ReplayHooks
from ...graphs.aten.traits import Kind
from ...references._device import function_error
from ...worker.torch_calls import real_view
from .survey import Survey, held_in

_PERIOD = 16381
"""The noise in a large tensor repeats after so many elements. It is prime, so that no axis meets the same draw."""
_POOL = 1 << 18
_TIE_BREAKER = 1e-300


@cache
def _normal_pool(device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(_POOL)).to(device)


def _sizes(values: Tensor) -> Tensor:
    """The magnitudes. A mask's infinities, and its stand-ins for them, count as 0."""
    return values.masked_fill(~(values > MASKED_BELOW), 0.0).abs_().nan_to_num_(0.0, 0.0)


def _typical(values: Tensor) -> float:
    return float(values.nan_to_num(0.0, 0.0, 0.0).square().mean().sqrt())


@dataclass(frozen=True)
class Deviation:
    """The standard deviation of a value's error: a share of the value, and what it may lose where it underflows."""

    relative: float = 0.0
    underflow: float = 0.0

    def __add__(self, other: Deviation) -> Deviation:
        return Deviation(math.hypot(self.relative, other.relative), max(self.underflow, other.underflow))


class CallNoise(ReplayHooks):
    """Moves the operands and the results of each call by what their rounding might. It serves one run."""

    may_change_shapes = True

    def __init__(
        self, limits: KernelLimits, arithmetic: Arithmetic, survey: Survey, through_one: Collection[str], run: int
    ) -> None:
        """`through_one` names the ops that a kernel may take as 1 minus something, and so to within ulps of 1."""
        self.through_one = through_one
        self.limits = limits
        self.arithmetic = arithmetic
        self.survey = survey
        self.rng = np.random.default_rng(run)
        self._eps = eps_of("float64" if arithmetic.dtype == "float64" else "float32")
        """The epsilon of the type in which kernels compute."""
        self._one_rounding = limits.gain * limits.computing * self._eps
        """The deviation that is drawn for rounding a value of size 1."""
        self._last_product_error = Deviation(self._eps * limits.computing)
        self._last_weights_error = Deviation()

    def _rounding_to(self, dtype: str) -> Deviation:
        limits = dtypes.limits(dtype)
        keeps_subnormals = dtype == "float16" and not self.arithmetic.flushes_subnormals
        lost = self.limits.rounding * limits.smallest_subnormal if keeps_subnormals else limits.smallest_normal
        return Deviation(self.limits.rounding * limits.eps, lost)

    def storing(self, dtype: torch.dtype) -> Deviation:
        """The error of keeping a value in the dtype. A float64 reference asks no more than float32 of a kernel."""
        return self._rounding_to("float32" if is_float8(dtype) else held_in(dtype, self.arithmetic))

    def _computing(self, call: Call, terms: int) -> Deviation:
        eps = self._eps
        if terms > 1:  # a narrow accumulator is declared in ulps of a scale, of which float32's costs `stol`
            eps = max(eps, self.arithmetic.sum_error(traits.kind_of_sum(call.op)) / (2 * self.limits.spreads))
        growth = self.limits.summing * math.sqrt(terms) if terms > 1 else 0.0
        return Deviation(eps * (self.limits.computing + growth))

    def _operand_error(self, call: Call, name: str) -> Deviation:
        if (call, name) in self.survey.masks and call.terms == 1:
            return Deviation()
        error = self._narrowing_error(call, name)
        if call.terms > 1 and not traits.is_a_softmax(call.op):  # that adds up their exponentials
            error += self._computing(call, call.terms)
        elif name not in call.rounded:
            error += self._computing(call, 1)
        if self._may_be_held_in_half(call, name):
            error += self._rounding_to(self.arithmetic.dtype)
        return error

    def _may_be_held_in_half(self, call: Call, name: str) -> bool:
        """Tensor cores take their factors in the half type, and a backward kernel reads what the forward one stored."""
        if self.arithmetic.dtype not in dtypes.HALVES or call.arguments[name].dtype.itemsize == 2:
            return False
        is_a_computed_factor = name in traits.factors_of(call.op) and name in call.compound
        return is_a_computed_factor or name in traits.saved_results_of(call.op)

    def _narrowing_error(self, call: Call, name: str) -> Deviation:
        """What the declared arithmetic cuts off an operand."""
        error, is_factor = Deviation(), name in traits.factors_of(call.op)
        if is_factor and self.arithmetic.factor_error:
            error += Deviation(self.limits.computing * self.arithmetic.factor_error)
        if self.arithmetic.computes_in and not is_factor:
            error += self._rounding_to(self.arithmetic.computes_in)
        elif self.arithmetic.narrows_to:
            error += self._rounding_to(self.arithmetic.narrows_to)
        return error

    def number(self, call: Call, value: Any) -> None:
        if isinstance(value, int) and value != call.number:
            raise OtherPath("the branch that it takes depends on rounding")

    def arguments(self, call: Call, arguments: dict[str, Any]) -> dict[str, Any]:
        if call.kind is Kind.RANKS and is_inexact(arguments["self"].dtype):
            return {**arguments, "self": self._with_ties_broken(arguments["self"])}
        if call.kind is not Kind.COMPUTES or not any(slot and is_inexact(slot.dtype) for slot in call.results):
            return arguments
        moved = dict(arguments)
        for name, value in arguments.items():
            if isinstance(value, Tensor) and is_inexact(value.dtype) and name != "out":
                error = self._operand_error(call, name)
                if error.relative:
                    moved[name] = self._move(value if name in call.written else value.clone(), error)
                if error.relative and traits.errs_by_the_norm(call.op):
                    self._add_errors_by_the_norm(call, moved[name])
        return moved

    def _add_errors_by_the_norm(self, call: Call, value: Tensor) -> None:
        """Moves each value by a share of the typical one. That share grows with a matrix's order."""
        if value.numel() and not value.is_conj():
            is_a_matrix = value.ndim > 1 and "fft" not in traits.name_of(call.op)
            order = min(value.shape[-2:]) if is_a_matrix else 1
            relative = self.limits.gain * self._computing(call, order).relative
            sizes = value.abs().nan_to_num_(0.0, 0.0).square_()
            typical = (sizes.mean((-2, -1), keepdim=True) if value.ndim > 1 else sizes.mean()).sqrt_()
            for part in (value.real, value.imag) if value.is_complex() else (value,):
                part += self._draws_like(part) * (relative * typical)

    def result(self, call: Call, arguments: Mapping[str, Any], slot: Slot, value: Tensor) -> None:
        if call.kind is Kind.COMPUTES and traits.gives_whole_numbers(call.op, arguments):
            return
        if call.kind is Kind.COMPUTES:
            error = self._computing(call, call.terms) + self.storing(slot.dtype)
        elif call.kind is Kind.STORES and slot not in self.survey.held_exactly and not self._only_widens(call, slot):
            error = self.storing(slot.dtype)
        else:
            return
        if traits.is_approximated(call.op):
            error += Deviation(self._eps * self.limits.approximating)
        may_underflow = self.survey.smallest.get(slot, math.inf) * error.relative < error.underflow
        self._move(value, error if may_underflow else Deviation(error.relative))
        if not value.numel():
            return
        if traits.errs_by_the_norm(call.op):
            self._add_errors_by_the_norm(call, value)
        if traits.name_of(call.op) in self.through_one:
            value += self._draws_like(value) * (value != 0) * self._one_rounding
        if traits.normalizes_by_the_batch(call.op, arguments) and slot is call.results[0]:
            self._add_errors_of_a_folded_norm(arguments, value)
        if traits.interpolates(call.op):
            self._add_errors_of_coordinates(next(iter(arguments.values())), value)
        self._add_errors_of_flash_backward(call, arguments, value)
        self._add_errors_of_the_device(call, arguments, value)

    def _add_errors_of_a_folded_norm(self, arguments: Mapping[str, Any], value: Tensor) -> None:
        """As x * gain + shift, it rounds at the size of the mean, which the shift then cancels."""
        x, weight = arguments["input"], arguments.get("weight")
        others = [axis for axis in range(x.ndim) if axis != 1]
        by_channel = (-1, *[1] * (x.ndim - 2))
        gain = (x.var(others, correction=0, keepdim=True) + arguments["eps"]).rsqrt()
        terms = (x.mean(others, keepdim=True) * gain * (1 if weight is None else weight.reshape(by_channel))).abs()
        value += self._draws_like(value) * (self._one_rounding * terms.nan_to_num(0.0, 0.0))

    def _add_errors_of_coordinates(self, image: Tensor, value: Tensor) -> None:
        """A coordinate's rounding grows with the image, and mixes in that much of a neighbour."""
        eps = max(self._eps, eps_of(self.arithmetic.computes_in or "float64"))
        in_pixels = eps * self.limits.computing * max(image.shape[2:])
        value += self._draws_like(value) * (self.limits.gain * in_pixels * _typical(image))

    def _add_errors_of_flash_backward(self, call: Call, arguments: Mapping[str, Any], value: Tensor) -> None:
        """It computes the weights again from the scores, and takes each row's sum over them from the stored output."""
        if traits.factors_of(call.op):
            self._last_product_error = self._computing(call, call.terms)
        elif traits.is_a_softmax(call.op) and self.survey.differentiates_a_softmax:
            score_error = self._last_product_error.relative * float(_sizes(arguments["self"]).max())
            self._last_weights_error = Deviation(min(score_error, self.limits.most_weight_error))
            self._move(value, self._last_weights_error)
        elif traits.differentiates_a_softmax(call.op):
            error = self._row_sum_error(arguments, value)
            value += arguments["output"] * (self.limits.gain * error * self._draws_like(error))

    def _row_sum_error(self, arguments: Mapping[str, Any], gradient: Tensor) -> Tensor:
        """The stored output was rounded, and its weights had other errors than those that are computed again."""
        weights, axis = arguments["output"], arguments["dim"]
        rounding = self._last_product_error + self._rounding_to(self.arithmetic.dtype)
        by_rounding = rounding.relative * _typical(arguments["grad_output"]) * weights.norm(dim=axis, keepdim=True)
        by_other_weights = self._last_weights_error.relative * gradient.norm(dim=axis, keepdim=True)
        return torch.hypot(by_rounding, by_other_weights)

    def _add_errors_of_the_device(self, call: Call, arguments: Mapping[str, Any], value: Tensor) -> None:
        loudness = self.limits.gain * self.limits.computing
        if traits.factors_of(call.op) and self.arithmetic.factor_error:  # a cut that truncates moves all sums one way
            value *= 1 + self.rng.choice([-1, 1]) * loudness * self.arithmetic.factor_error
        if self.arithmetic.accuracies and isinstance(arguments.get("self"), Tensor) and not value.is_complex():
            with assuming(self.arithmetic):
                bound = function_error(traits.function_of(call.op), arguments["self"], value)
            value += self._draws_like(value) * bound * loudness

    @staticmethod
    def _only_widens(call: Call, slot: Slot) -> bool:
        source = call.arguments.get("src", call.arguments.get("self"))
        is_a_copy = traits.name_of(call.op) in ("_to_copy", "copy") and isinstance(source, Slot)
        return is_a_copy and is_inexact(source.dtype) and torch.finfo(slot.dtype).eps <= torch.finfo(source.dtype).eps

    def _draws(self, count: int, device: torch.device) -> Tensor:
        start = self.rng.integers(_POOL - count)
        return _normal_pool(device)[start : start + count]

    def _draws_like(self, value: Tensor) -> Tensor:
        repeats = value.numel() // _PERIOD + 1
        return self._draws(_PERIOD, value.device).repeat(repeats)[: value.numel()].view(value.shape)

    def _with_ties_broken(self, value: Tensor) -> Tensor:
        moved = self._move(value.clone(), Deviation(eps_of("float64") * self.limits.spreads))
        return moved + _TIE_BREAKER * self._draws_like(value)

    def _move(self, value: Tensor, error: Deviation) -> Tensor:
        """Moves the values in place. It multiplies, so that zeros and infinities stay what they are."""
        parts = real_view(value)
        in_memory_order = parts.permute(sorted(range(parts.ndim), key=parts.stride, reverse=True))
        if not in_memory_order.is_contiguous() or value.is_conj():
            return value.copy_(self._move(value.resolve_conj().contiguous(), error))
        flat = in_memory_order.view(-1)
        whole = len(flat) - len(flat) % _PERIOD
        for rows in (flat[:whole].view(-1, _PERIOD), flat[whole:].unsqueeze(0)):
            if rows.numel():
                draws = self.limits.gain * self._draws(rows.shape[1], rows.device)
                lost = rows.clamp(-error.underflow, error.underflow) if error.underflow else None
                rows.mul_(1 + error.relative * draws)
                if lost is not None:
                    rows.addcmul_(lost, draws)
        return value
