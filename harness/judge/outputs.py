"""Everything that comes before a tolerance: the count, dtype and shape of the outputs, and selections by meaning."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from ..core import dtypes
from ..core.coverage import Coverage
from ..core.exact import INDEX, Exact, Implied
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..core.tolerance import KernelLimits, Tolerance
from ..core.verdicts import Symptom
from .elements import Errors, Tally, integer_distance, measure
from .statistics import bias, common_error, excess_noise

ToleranceFor = Callable[[str], Tolerance]
"""The tolerance for an output of the given dtype."""


@dataclass(frozen=True)
class Defect:
    """What is wrong with an output under any tolerance."""

    symptom: Symptom
    message: str


class Measured(Protocol):
    """What an assessment needs of `Errors`. A large tensor gives it without an array of errors."""

    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    def tally(self, tolerance: Tolerance) -> Tally: ...
    def coverage(self, tolerance: Tolerance, counts_nan: bool) -> Coverage: ...
    def at(self, flat: int) -> Errors: ...


@dataclass(frozen=True)
class Comparison:
    """One output: what is plainly wrong with it, and its errors. `what` names them if they are not its values."""

    label: str
    defect: Defect | None = None
    errors: Errors | None = None
    what: str = ""
    large: Measured | None = None
    """A tensor that is too large for an array of errors has this in the place of `errors`."""
    is_outside_domain: bool = False

    def passes(self, tolerance_for: ToleranceFor) -> bool:
        if self.defect is not None:
            return False
        if self.large is not None:
            tally = self.large.tally(tolerance_for(self.large.dtype))
            return not (tally.wrong or tally.hard)
        if self.errors is None:
            return True
        return bool((self.errors.error <= self.errors.allowance(tolerance_for(self.errors.dtype))).all())


@dataclass(frozen=True)
class Context:
    dtype: str
    """The one under test, or the narrower one in which the device computes it."""
    tolerance_for: ToleranceFor
    formats: Sequence[str] = ()
    """The names that decide which leeway applies. The first is the backend's format."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    has_typed_tolerance: bool = False
    """The user gave the tolerance's numbers, so they apply to integers too. Otherwise integers compare exactly."""
    unbiased: KernelLimits | None = None
    """How far the errors may lean to one side. None where the arithmetic or the inputs let honest ones do so."""
    spreads: KernelLimits | None = None
    """How noisy the errors may be together, where their allowances were derived from each element's own spread."""
    counts_nan: bool = False
    """Whether the inputs were chosen to give NaN. Elsewhere, meeting a NaN earns nothing."""
    compare: Compare | None = None
    """What takes the place of `compare_one`, as for an output that is too large for an array of errors."""
    exact_word: str = "exact"
    """What a message calls the right values."""


Compare = Callable[[Array, Exact, Context, str], Comparison]
"""It also takes the label with which the output's messages start."""


def compare_one(got: Array, exact: Exact, context: Context, label: str = "") -> Comparison:
    allowed: Collection[str | None] = ("int32", "int64") if exact.dtype == INDEX else (exact.dtype,)
    if dtypes.name_of(got.dtype) not in allowed:
        message = f"dtype {got.dtype.name}, expected {' or '.join(map(str, allowed))}"
        return Comparison(label, Defect(Symptom.DTYPE, message), _errors_in_another_dtype(got, exact, context))
    compared = _values(got, exact, context, label)
    if exact.is_outside_domain:
        compared = replace(compared, is_outside_domain=True)
    if got.shape == exact.value.shape or compared.passes(context.tolerance_for):
        return replace(compared, defect=compared.defect or defect_of_all(compared, exact, context))
    padding = _padding(got, exact, context)
    return Comparison(label, padding) if padding else compared


def defect_of_all(compared: Comparison, exact: Exact, context: Context) -> Defect | None:
    """The defect of an output whose values pass one by one, and lean to one side or are too noisy together."""
    errors = compared.errors
    if errors is None or compared.what or not dtypes.is_float(errors.dtype):
        return None
    tolerance, defect = context.tolerance_for(errors.dtype), None
    biased = bias(errors, tolerance, context.unbiased, exact.shared_error) if context.unbiased else None
    if message := biased or common_error(errors, tolerance):
        defect = Defect(Symptom.BIAS, message)
    elif context.spreads and (message := excess_noise(errors, tolerance, context.spreads)):
        defect = Defect(Symptom.VALUE, message)
    return defect if defect and compared.passes(context.tolerance_for) else None


def _errors_in_another_dtype(got: Array, exact: Exact, context: Context) -> Errors | None:
    """The errors of an output of the wrong dtype, if its values are wrong too. A known dtype must not hide that."""
    if got.shape != exact.value.shape or exact.review is not None or got.dtype.kind not in "biufV":
        return None
    own, wanted = dtypes.name_of(got.dtype), "int64" if exact.dtype == INDEX else str(exact.dtype)
    is_coarser = dtypes.is_float(own) and (
        not dtypes.is_float(wanted) or dtypes.limits(own).eps > dtypes.limits(wanted).eps
    )
    errors = measure(got if is_coarser else dtypes.cast(got, wanted), exact, context.formats)
    return None if Comparison("", errors=errors).passes(context.tolerance_for) else errors


def _implied_errors(implied: Implied, context: Context) -> Errors:
    """The errors of the values that a selection implies."""
    dtype = context.dtype if dtypes.is_float(context.dtype) else "float64"
    error = np.abs(np.where(implied.got == implied.exact, 0.0, implied.got - implied.exact))
    error = np.where(np.isnan(error), np.inf, error)
    stored = np.zeros(error.shape) if implied.stored is None else implied.stored
    scale = magnitudes(implied.scale)
    return Errors(dtype, implied.got, implied.exact, error, scale, magnitudes(stored), slack=implied.slack)


def _values(got: Array, exact: Exact, context: Context, label: str) -> Comparison:
    if exact.review is not None and got.ndim == exact.value.ndim:
        review = exact.review(dtypes.widen(got), context.formats[0] if context.formats else "")
        if isinstance(review, Implied):
            return Comparison(label, errors=_implied_errors(review, context), what=review.what)
        return Comparison(label, Defect(Symptom.SELECTION, review) if review else None)
    if got.shape != exact.value.shape:
        return Comparison(label, Defect(Symptom.SHAPE, f"shape {got.shape}, expected {exact.value.shape}"))
    errors = measure(got, exact, context.formats)
    if not dtypes.is_float(errors.dtype) and context.has_typed_tolerance:
        errors = replace(errors, error=integer_distance(errors.got, errors.exact))
    return Comparison(label, errors=errors)


def _padding_message(got: Array, shape: tuple[int, ...], kept: int, attributes: Mapping[str, Any]) -> str:
    name = next((key for key, value in attributes.items() if type(value) is int and value == len(got)), "")
    target = f" to {name}" if name else ""
    unit = "values" if got.ndim == 1 else "rows"
    filler = got.flat[-1]
    filling = "zeros" if filler == 0 else str(filler)
    return (
        f"shape {got.shape}, expected {shape}: the first {kept} {unit} are right and the other "
        f"{len(got) - kept} are {filling}, so the output is padded with {filling}{target}"
    )


def _padding(got: Array, exact: Exact, context: Context) -> Defect | None:
    """A right answer followed by one repeated value."""
    shape = exact.value.shape
    if got.ndim != len(shape) or got.shape[1:] != shape[1:] or not got.size:
        return None
    filler = got.flat[-1]
    differs = np.flatnonzero((got != filler).reshape(len(got), -1).any(axis=1))
    shortest = int(differs[-1]) + 1 if differs.size else 0
    # A selection may rightly be shorter or longer than the reference's, and may itself end in the filler.
    for kept in dict.fromkeys((shape[0], shortest, shortest + 1)):
        if shortest <= kept < len(got) and _values(got[:kept], exact, context, "").passes(context.tolerance_for):
            return Defect(Symptom.PADDED, _padding_message(got, shape, kept, context.attributes))
    if exact.review is not None and len(got) > shortest + 1:  # no selection repeats itself, so the tail is padding
        before = _values(got[:shortest], exact, context, "").defect
        if before:
            return Defect(before.symptom, f"{before.message}; the output is also padded from index {shortest} on")
    return None
