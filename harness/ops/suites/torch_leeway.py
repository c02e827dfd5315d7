"""What a torch op's float64 run does not show: what it leaves open, and where autograd's own gradient is wrong."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...core import dtypes
from ...core.errors import OutsideDomain
from ...core.exact import Exact, Leeway
from ...core.numerics import magnitudes
from ...core.tensor import Array
from ...core.tolerance import KernelLimits
from ...graphs.aten import traits
from ...graphs.aten.program import Call, Program, is_inexact
from ...graphs.aten.steps import float64_by_default
from ...graphs.aten.traits import Kind
from ...oracle.slopes import Slopes, Tensors
from ...worker.borrowed_calls import GradientCall
from .hard_inputs import OpKind

_UPPER_QUARTILE = 0.75
_MOST_ELEMENTS = 2000
_CAVEAT = "the exact gradient is from finite differences: autograd's own is wrong in float64 too"


def _with_leeway(exact: Exact, has_defined_specials: bool) -> Exact:
    """A result beyond the dtype's range may be NaN. A sum that is not finite is open: its terms' order decides it."""
    if exact.value.dtype.kind != "f" or exact.dtype not in dtypes.ALL_FLOATS:
        return exact
    is_finite = np.isfinite(exact.value)
    overflows = is_finite & (np.abs(exact.value) >= dtypes.overflow(exact.dtype))
    leeway = [Leeway(overflows, np.nan), Leeway(~is_finite & (not has_defined_specials))]
    return replace(exact, leeway=(*exact.leeway, *leeway))


def _with_hidden_terms(exact: Exact) -> Exact:
    """Inside one ATen op, a small result may come from terms of the usual results' size that cancel."""
    if exact.value.dtype.kind != "f" or not exact.value.size or not np.any(exact.scale):
        return exact
    return replace(exact, scale=exact.scale + np.quantile(magnitudes(exact.value), _UPPER_QUARTILE))


def _is_a_cast_to_integers(program: Program, operand: Array) -> bool:
    if operand.dtype.name not in dtypes.ALL_FLOATS or [traits.name_of(one.op) for one in program.calls] != ["_to_copy"]:
        return False
    return all(not is_inexact(slot.dtype) and slot.dtype is not torch.bool for slot in program.outputs.values())


def _with_open_misfits(exact: Exact, operand: Array, dtype: torch.dtype) -> Exact:
    """A float that does not fit the integer to which it is cast may give anything."""
    integers, values = torch.iinfo(dtype), dtypes.widen(operand)
    fits = (values > integers.min - 1.0) & (values < integers.max + 1.0)
    return replace(exact, leeway=(*exact.leeway, Leeway(~fits)))


def _refuse_overflowing_results(exact: Exact) -> None:
    """Inside a solver, a step may overflow where some results do, and spoil the others."""
    if exact.value.dtype.kind != "f":
        return
    largest = dtypes.overflow("float64" if exact.dtype == "float64" else "float32")
    if np.any(np.isfinite(exact.value) & (np.abs(exact.value) >= largest)):
        raise OutsideDomain("some results overflow, so the sums for the others may too")


def _picks_values(call: Call) -> bool:
    return call.kind is Kind.RANKS or traits.picks_by_value(call.op) or "max_pool" in traits.name_of(call.op)


def _with_open_places_of_nan(outputs: list[Exact]) -> list[Exact]:
    """Where an op gives values and their indices, the index of a NaN is not judged: it may be that of any."""
    if [exact.value.dtype.kind for exact in outputs] != ["f", "i"]:
        return outputs
    values, indices = outputs
    if values.value.shape != indices.value.shape:
        return outputs
    return [values, replace(indices, leeway=(*indices.leeway, Leeway(np.isnan(values.value))))]


def with_what_is_open(
    outputs: list[Exact], program: Program, first_operand: Array, kind: OpKind, are_gradients: bool
) -> list[Exact]:
    """The outputs, with every other answer that the op may give. Raises `OutsideDomain`."""
    if _is_a_cast_to_integers(program, first_operand):
        slots = program.outputs.values()
        outputs = [_with_open_misfits(exact, first_operand, slot.dtype) for exact, slot in zip(outputs, slots)]
    if any(traits.errs_by_the_norm(call.op) for call in program.calls):
        for exact in outputs:
            _refuse_overflowing_results(exact)
    if any(map(_picks_values, program.calls)):
        outputs = _with_open_places_of_nan(outputs)
    if kind.adds_up:
        outputs = list(map(_with_hidden_terms, outputs))
    has_defined_specials = kind is not OpKind.COMBINES and not are_gradients
    return [_with_leeway(exact, has_defined_specials) for exact in outputs]


def with_true_gradients(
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
