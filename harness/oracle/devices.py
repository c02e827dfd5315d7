"""Turns a device's declared arithmetic into what its outputs may be.

The slack is what the arithmetic adds to an allowance. It is apart from the scale, so that no tolerance multiplies it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.arithmetic import Arithmetic, assuming, eps_of
from ..core.exact import AMOUNTS, Exact, Implied, Leeway, Review
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..graphs.values import is_array, is_float

Data = Sequence[Array]
"""An op's float operands, without those that only give a size or a quantizer's scale."""
ReferenceFunction = Callable[[Data], Sequence[Exact]]

_NUDGE = 2.0**-20


def narrowed(x: Array, arithmetic: Arithmetic) -> Array:
    """The values as the device holds them."""
    return dtypes.rounded(x, arithmetic.narrows_to) if arithmetic.narrows_to else x


def _narrowed_with_ties_away(x: Array, held: Array, arithmetic: Arithmetic) -> Array:
    """No vendor says how its conversion breaks a tie, and some round it away from zero."""
    if not arithmetic.narrows_to:
        return held
    with np.errstate(all="ignore"):
        beyond = np.asarray(2 * dtypes.widen(x) - held)
        is_a_tie = (np.abs(beyond) > np.abs(held)) & (narrowed(beyond, arithmetic) == beyond)
    return np.where(is_a_tie, beyond, held)


def _flushed(x: Array, arithmetic: Arithmetic) -> Array:
    values = dtypes.widen(x)
    is_subnormal = (values != 0) & (np.abs(values) < dtypes.limits(arithmetic.working_dtype).smallest_normal)
    return np.where(is_subnormal, np.copysign(0.0, values), values) if is_subnormal.any() else x


def _differ(first: Data, second: Data) -> bool:
    pairs = ((dtypes.widen(a), dtypes.widen(b)) for a, b in zip(first, second) if a is not b)
    return not all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)


def widens_allowance(arithmetic: Arithmetic, data: Data) -> bool:
    """Whether it allows more than IEEE arithmetic does. Flushing alone seldom does: `atol` covers flushed results."""
    if arithmetic.is_ieee:
        return False
    only_flushes = replace(arithmetic, flushes_subnormals=False).is_ieee and arithmetic.dtype != "float16"
    return not only_flushes or _differ(data, [_flushed(x, arithmetic) for x in data])


def _slack(scale: Any, assumed_scale: Any, arithmetic: Arithmetic, step_scale: Any = None) -> Array:
    slack = np.maximum(assumed_scale - scale, 0.0)
    if arithmetic.computes_in:
        steps = scale if step_scale is None else step_scale
        slack = slack + arithmetic.step_ulps * eps_of(arithmetic.computes_in) * steps
        slack = slack + np.where(steps > 0, arithmetic.underflow, 0.0)
    return magnitudes(slack)


def _review_with_slack(plain: Review, assumed: Review, arithmetic: Arithmetic) -> Review:
    def review(answer: Array, format_name: str) -> str | Implied | None:
        first, second = plain(answer, format_name), assumed(answer, format_name)
        if isinstance(first, Implied) and isinstance(second, Implied):
            return replace(first, slack=_slack(first.scale, second.scale, arithmetic))
        return first

    return review


def _with_slack(plain: Exact, assumed: Exact, leaning: Exact, arithmetic: Arithmetic) -> Exact:
    if plain.review and assumed.review:
        plain = replace(plain, review=_review_with_slack(plain.review, assumed.review, arithmetic))
    if not is_float(plain.value):
        return plain
    slack = _slack(plain.scale, assumed.scale, arithmetic, plain.step_scale)
    scatter = 0.0 if leaning is assumed else magnitudes(assumed.scale - leaning.scale)
    return replace(plain, slack=slack + assumed.slack, lean=slack - scatter, scatter=scatter, leeway=assumed.leeway)


def with_slack(arithmetic: Arithmetic, reference: ReferenceFunction, data: Data) -> list[Exact]:
    """A reference that assumes an arithmetic adds its errors to the scale, so the difference is their sum."""
    plain = assumed = leaning = reference(data)
    if arithmetic.changes_references:
        with assuming(arithmetic):
            assumed = leaning = reference(data)
    are_unchanged = (np.array_equal(one.scale, other.scale) for one, other in zip(plain, assumed))
    if arithmetic.has_wide_scatter and not all(are_unchanged):
        with assuming(replace(arithmetic, counts_scatter=False)):
            leaning = reference(data)
    return [_with_slack(*outputs, arithmetic) for outputs in zip(plain, assumed, leaning)]


def _either_review(first: Review, second: Review) -> Review:
    def review(answer: Array, format_name: str) -> str | Implied | None:
        objection = first(answer, format_name)
        if not isinstance(objection, str):
            return objection
        other = second(answer, format_name)
        return objection if isinstance(other, str) else other

    return review


def _also_accepting(exact: Exact, other: Exact, has_special_values: bool) -> Exact:
    """The output for another reading of the inputs is right too."""
    if exact.review and other.review:
        return replace(exact, review=_either_review(exact.review, other.review))
    if not is_array(exact.value) or exact.value.shape != other.value.shape:
        return exact
    leeway = [Leeway(exact.value != other.value, other.value, scale=other.scale)]
    if not has_special_values and is_float(other.value):
        leeway.append(Leeway(~np.isfinite(other.value)))
    return replace(exact, leeway=(*exact.leeway, *leeway))


def _without_special_results(exact: Exact, nearby: Exact, dtype: str) -> Exact:
    """A result that is NaN or a pole may be anything. One that overflows may be NaN or huge, but nothing small.

    `nearby` is the output for slightly other inputs, where a pole is no longer infinite and an overflow still is.
    """
    if not is_float(exact.value):
        return exact
    dtype = exact.narrowed_to or (exact.dtype if exact.dtype in dtypes.ALL_FLOATS else dtype)
    largest = dtypes.limits(dtype).max
    overflows = np.abs(exact.value) > largest - exact.slack
    stand_ins = (np.copysign(largest, exact.value), np.copysign(np.inf, exact.value), np.full((), np.nan))
    stays_infinite = np.isinf(nearby.value) if nearby.value.shape == exact.value.shape else np.False_
    is_undefined = np.isnan(exact.value) | (np.isinf(exact.value) & ~stays_infinite)
    leeway = (Leeway(is_undefined), *(Leeway(overflows, value) for value in stand_ins))
    exact = replace(exact, leeway=(*exact.leeway, *(one for one in leeway if one.where.any())))
    if not overflows.any():
        return exact
    # An allowance that suits the true value would let any number pass for the largest one.
    shrunk = largest / np.fmax(np.abs(exact.value), largest)
    return replace(exact, **{name: getattr(exact, name) * shrunk for name in AMOUNTS})


def _special_in_place(data: Data, shape: tuple[int, ...]) -> Any:
    """The elements of an elementwise op's output that have a NaN or an infinity as an operand, as pow(1, NaN) has."""
    try:
        return np.any([np.broadcast_to(~np.isfinite(x), shape) for x in data], axis=0)
    except ValueError:  # the op is not elementwise
        return np.False_


def _outside_the_domain(data: Data, exact: Exact, probes: Sequence[Exact]) -> Exact:
    """Leaves open what a NaN or infinite input reaches. Each probe is the output with another value for those."""
    if not is_array(exact.value):
        return exact
    is_reached: Any = np.True_
    if is_float(exact.value) and all(probe.value.shape == exact.value.shape for probe in probes):
        is_reached = np.any([probe.value != exact.value for probe in probes], axis=0)
        is_reached = is_reached | _special_in_place(data, exact.value.shape)
    review = (lambda answer, format_name: None) if exact.review else None
    return replace(exact, leeway=(*exact.leeway, Leeway(is_reached)), review=review, is_outside_domain=True)


def _as_the_device_holds_it(exact: Exact, arithmetic: Arithmetic) -> Exact:
    held_in = arithmetic.narrows_to or arithmetic.holds_float32_in
    if held_in and exact.dtype in dtypes.ALL_FLOATS and eps_of(exact.dtype) < eps_of(held_in):
        exact = replace(exact, narrowed_to=held_in)
    if arithmetic.flushes_subnormals and (exact.narrowed_to or exact.dtype) == "float16":
        is_subnormal = np.abs(exact.value) < dtypes.limits("float16").smallest_normal + exact.slack
        exact = replace(exact, leeway=(*exact.leeway, Leeway(is_subnormal & (exact.value != 0), np.zeros(()))))
    return exact


def _with_other_readings(
    outputs: list[Exact], arithmetic: Arithmetic, reference: ReferenceFunction, data: Data, held: Data
) -> list[Exact]:
    """A device need not narrow or flush what it is allowed to, so the outputs for each way to read the data pass."""
    flushed = [_flushed(x, arithmetic) for x in held] if arithmetic.flushes_subnormals else held
    ties_away = [_narrowed_with_ties_away(x, rounded, arithmetic) for x, rounded in zip(data, held)]
    for reading in (data, ties_away, flushed):
        if _differ(reading, held):
            others = reference(reading)
            outputs = [_also_accepting(*pair, arithmetic.has_special_values) for pair in zip(outputs, others)]
    return outputs


def _without_special_values(outputs: list[Exact], dtype: str, reference: ReferenceFunction, held: Data) -> list[Exact]:
    wide = [dtypes.widen(x) for x in held]
    has_infinities = any(is_float(exact.value) and np.isinf(exact.value).any() for exact in outputs)
    nearby: Sequence[Exact] = outputs
    if has_infinities:
        with np.errstate(invalid="ignore"):  # a sweep of every half-precision value holds signalling NaNs
            nudged = [np.asarray(x + _NUDGE) for x in wide]
        nearby = reference(nudged)
    outputs = [_without_special_results(*pair, dtype) for pair in zip(outputs, nearby)]
    if all(np.isfinite(x).all() for x in wide):
        return outputs
    probes = [reference([np.where(np.isfinite(x), x, stand_in) for x in wide]) for stand_in in (np.nan, 0.0)]
    return [_outside_the_domain(wide, exact, own) for exact, *own in zip(outputs, *probes)]


def allowed_outputs(arithmetic: Arithmetic, reference: ReferenceFunction, data: Data) -> list[Exact]:
    """The outputs that a device with this arithmetic may give."""
    held = [narrowed(x, arithmetic) for x in data]
    outputs = [_as_the_device_holds_it(exact, arithmetic) for exact in with_slack(arithmetic, reference, held)]
    outputs = _with_other_readings(outputs, arithmetic, reference, data, held)
    if arithmetic.has_special_values:
        return outputs
    return _without_special_values(outputs, arithmetic.working_dtype, reference, held)
