"""The standard for a tensor of which only the expected values are known: no op, and so no reference."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..config.tolerances import Tolerances
from ..core import dtypes
from ..core.coverage import Coverage
from ..core.errors import UsageError
from ..core.exact import Exact
from ..core.numerics import coordinates, magnitudes
from ..core.tensor import Array
from ..core.tolerance import Tolerance, UnknownOpLimits
from ..core.verdicts import Symptom
from ..worker.torch_tensors import dtype_name
from . import histogram, noise_floor
from .assessment import Assessment
from .elements import Errors, Tally, measure
from .noise_floor import lost_region
from .outputs import Comparison, Context, Defect, ToleranceFor, compare_one

if TYPE_CHECKING:
    from .on_device import DeviceTensors
    from .streaming import Streamed

LARGE = 1 << 20
_SAMPLE = 2048
_FEWEST_NONZERO = 256
_ELEMENTS_AT_ONCE = 1 << 16
_FEW_GROSS_ERRORS = 0.02
OTHER_TOOLS = (
    "this tolerance is for one op. For a kernel of several steps, opdiff.check(reference, kernel, inputs=...) derives "
    "its own; for a network, opdiff model judges each node"
)


def _check_scale(scale: Any, shape: Sequence[int]) -> None:
    fits = scale.ndim <= len(shape) and all(n in (1, m) for n, m in zip(scale.shape[::-1], shape[::-1]))
    with np.errstate(invalid="ignore"):
        if not fits or (math.prod(scale.shape) and not all(map(math.isfinite, (scale.min(), scale.max())))):
            raise UsageError(f"scale must be finite, and broadcast to the shape {tuple(shape)}")


def standard(
    got: Array, wanted: Array, limits: UnknownOpLimits, scale: Array | None = None, any_dtype: bool = False
) -> Exact:
    """The expected tensor as an `Exact`, with a guessed scale unless one is given.

    It asks for the expected tensor's dtype, except where that is a wider float or `any_dtype` is set.
    """
    both_float = dtypes.is_float(got.dtype.name) and dtypes.is_float(wanted.dtype.name)
    is_wider = both_float and wanted.dtype.itemsize > got.dtype.itemsize
    value = dtypes.widen(wanted)
    if scale is None:
        least_scales = histogram.least_scales(histogram.counts_of(value), got.dtype.name, limits)
        own = histogram.guessed_scale(value, least_scales)
    else:
        _check_scale(scale, value.shape)
        own = np.abs(dtypes.widen(scale))
    return Exact(value, own, dtype=got.dtype.name if is_wider or any_dtype else wanted.dtype.name)


def _has_its_own_row(context: Context, dtype: str) -> bool:
    """Whether the tolerance is the dtype's usual one. If the user chose a wider one, no statistic may fail a tensor."""
    tolerance = context.tolerance_for(dtype)
    is_of_a_narrower_dtype = dtypes.is_float(dtype) and tolerance.rtol > 2 * dtypes.limits(dtype).eps
    return not (context.has_typed_tolerance or tolerance.loosened or is_of_a_narrower_dtype)


def _other_float8(errors: Errors) -> Defect | None:
    """A defect if an expected value is a float8 number already and the output has another: that is no rounding."""
    if not errors.dtype.startswith("float8"):
        return None
    is_rounded = dtypes.rounded(errors.exact, errors.dtype) == errors.exact
    steps = np.count_nonzero(is_rounded & (errors.error > 0))
    return Defect(Symptom.VALUE, f"{steps} of {errors.got.size} float8 values are a step off") if steps else None


def compared(
    got: Array, exact: Exact, context: Context, label: str, limits: UnknownOpLimits, guesses: bool = True
) -> Comparison:
    """With `guesses`, the tensor's own errors also say whether it is a sum, and whether it is off throughout."""
    comparison = compare_one(got, exact, context, label)
    errors = comparison.errors
    if errors is None or comparison.defect or context.has_typed_tolerance or not errors.error.any():
        return comparison
    if (defect := _other_float8(errors)) and comparison.passes(context.tolerance_for):
        return replace(comparison, defect=defect)
    if not guesses:
        return comparison
    if not comparison.passes(context.tolerance_for):
        slack = noise_floor.slack_for_sums(errors, limits, got.size)
        comparison = replace(comparison, errors=replace(errors, slack=slack))
    if comparison.passes(context.tolerance_for) and _has_its_own_row(context, errors.dtype):
        atol = context.tolerance_for(errors.dtype).atol
        region = lost_region(errors, np.arange(got.size), errors.shape, atol, limits)
        defect = noise_floor.error_throughout(errors, limits) or region
        return replace(comparison, defect=defect)
    return comparison


def may_be_several_ops(found: Assessment, context: Context) -> bool:
    """Whether a mismatch is small enough to be the rounding of a longer computation."""
    is_small = found.extent is None or (found.extent.gross_share <= _FEW_GROSS_ERRORS and not found.extent.out_of_range)
    return found.symptoms == [Symptom.VALUE] and found.max_error > 0 and is_small and not context.has_typed_tolerance


def is_large(got: Any, wanted: Any) -> bool:
    """Whether these are large floats of one shape, the expected ones of the same type or a wider one."""
    if math.prod(got.shape) < LARGE or got.shape != wanted.shape:
        return False
    floats = {dtype_name(got), dtype_name(wanted)} <= {*dtypes.ALL_FLOATS}
    return floats and (got.dtype == wanted.dtype or wanted.itemsize > got.itemsize)


def _sampled(shape: Sequence[int]) -> Array:
    """The flat indices of some elements from all over a tensor."""
    return np.random.default_rng(0).integers(0, math.prod(shape), _SAMPLE)


def plainly_passes(got: Array, wanted: Array, context: Context, limits: UnknownOpLimits) -> bool:
    """Whether each value passes with its own size as its scale. This takes one read, where `Large` takes several."""
    from .streaming import Streamed

    pair, dtype = Streamed(got, wanted), dtype_name(got)
    some_got, some_wanted = pair.take(_sampled(got.shape))
    if np.count_nonzero(some_wanted) < _FEWEST_NONZERO:  # the sample could not show an error throughout
        return False
    if not pair.passes_at_its_own_size(context.tolerance_for(dtype)):
        return False
    sample = measure(some_got, Exact(dtypes.widen(some_wanted), magnitudes(some_wanted)))
    return not (_has_its_own_row(context, dtype) and noise_floor.error_throughout(sample, limits))


class Large:
    """Two numpy arrays, or two torch tensors on one device, judged as `standard` would have them judged."""

    def __init__(self, got: Any, wanted: Any, limits: UnknownOpLimits, scale: Any = None) -> None:
        self.limits = limits
        self.dtype, self.shape, self.scale = dtype_name(got), tuple(got.shape), scale
        self.pair: Streamed | DeviceTensors
        if isinstance(got, np.ndarray):
            from . import streaming

            self.pair = streaming.Streamed(got, wanted)
        else:
            from . import on_device

            self.pair = on_device.DeviceTensors(got, wanted)
        if scale is not None:
            _check_scale(scale, self.shape)
        counts = self.pair.counts() if scale is None else np.zeros(histogram.BINADES, np.int64)
        self.least_scales = histogram.least_scales(counts, self.dtype, limits)
        self.least_scales[counts == 0] = self.least_scales.max()  # so that most tensors have one number throughout
        self._tallies: dict[Tolerance, Tally] = {}

    def tally(self, tolerance: Tolerance) -> Tally:
        if tolerance not in self._tallies:
            self._tallies[tolerance] = self.pair.tally(tolerance, self.least_scales, self.scale)
        return self._tallies[tolerance]

    def _errors_at(self, flat: Array) -> Errors:
        got, wanted = self.pair.take(flat)
        scale = histogram.guessed_scale(wanted, self.least_scales)
        if self.scale is not None:
            where = coordinates(flat, self.shape)[len(self.shape) - self.scale.ndim :]
            scale = magnitudes(self.scale[tuple(index % n for index, n in zip(where, self.scale.shape))].tolist())
        return measure(got, Exact(dtypes.widen(wanted), scale))

    def compared(self, context: Context, label: str = "") -> Comparison:
        """What `compared` gives. Only a tensor that may be a long sum is read again, a few rows at a time."""
        comparison, tolerance = Comparison(label, large=self), context.tolerance_for(self.dtype)
        if self.scale is not None or context.has_typed_tolerance:
            return comparison
        tally = self.tally(tolerance)
        if tally.wrong and not tally.hard and (as_a_sum := self._tally_as_a_sum(tolerance, tally.worst)):
            self._tallies[tolerance] = as_a_sum
        if comparison.passes(context.tolerance_for) and _has_its_own_row(context, self.dtype):
            region = self._lost_region(tolerance, is_a_sum=bool(tally.wrong))
            defect = noise_floor.error_throughout(self.sample(tolerance), self.limits) or region
            return replace(comparison, defect=defect)
        return comparison

    def _lost_region(self, tolerance: Tolerance, is_a_sum: bool) -> Defect | None:
        """Looks for a lost region among the small values alone, since a large one that is lost has failed already."""
        largest_error = self.tally(tolerance).max_error
        if not is_a_sum:
            largest_error = min(largest_error, 2 * tolerance.stol * float(self.least_scales.max()))
        size = largest_error / (self.limits.gross_error or 1.0)
        places = self.pair.places_below(min(size, dtypes.limits(self.dtype).max))
        got, wanted = self.pair.take(places)
        return lost_region(measure(got, Exact(dtypes.widen(wanted))), places, self.shape, tolerance.atol, self.limits)

    def _tally_as_a_sum(self, tolerance: Tolerance, worst: int) -> Tally | None:
        """None unless every element passes with the slack of a sum. The rows around the worst one go first."""
        size = math.prod(self.shape)
        width = self.shape[-1] if self.shape[-1] <= _ELEMENTS_AT_ONCE else 1
        step = _ELEMENTS_AT_ONCE // width * width
        parts: list[Tally] = []
        for start in sorted(range(0, size, step), key=lambda start: not start <= worst < start + step):
            end = min(start + step, size)
            first = max(end - step, 0)  # the last part overlaps the one before, so that it is as long
            errors = self._errors_at(np.arange(first, end).reshape(-1, width))
            most_slack = noise_floor.most_slack_for_sums(errors, self.limits)
            if not parts and np.any(errors.error - most_slack > errors.allowance(tolerance)):
                return None
            tally = replace(errors, slack=noise_floor.slack_for_sums(errors, self.limits, size)).tally(tolerance)
            if tally.wrong:
                return None
            parts.append(replace(tally, worst=first + tally.worst))
        return Tally.of_parts(parts)

    def coverage(self, tolerance: Tolerance, counts_nan: bool) -> Coverage:
        """Every element is judged: a guessed scale is far too small to excuse zeros."""
        return Coverage(outputs=1, elements_judged=math.prod(self.shape), rejects_zeros=True)

    def at(self, flat: int) -> Errors:
        return self._errors_at(np.array([flat]))

    def sample(self, tolerance: Tolerance) -> Errors:
        """Elements from all over the tensor, with the worst and the first of each hard symptom."""
        tally, drawn = self.tally(tolerance), _sampled(self.shape)
        return self._errors_at(np.append(drawn, [tally.worst, *(first for _, first in tally.hard.values())]))


def rows(
    tolerances: Tolerances, given: Mapping[str, float | None], source: str, as_dtype: str | None = None
) -> ToleranceFor:
    """The tolerance of each dtype: its row in tolerances.yaml, or else the given terms, with 0 for those left out."""
    for name, value in given.items():
        if value is not None and not (math.isfinite(value) and value >= 0):
            raise UsageError(f"{name} must be finite and not negative, but is {value}")
    if all(value is None for value in given.values()):
        return lambda dtype: tolerances.find(None, None, as_dtype if as_dtype and dtypes.is_float(dtype) else dtype)
    tolerance = Tolerance(given["atol"] or 0.0, given["rtol"] or 0.0, given["stol"] or 0.0, source, loosened=True)
    return lambda dtype: tolerance
