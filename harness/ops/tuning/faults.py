"""Runs a case's seeded faults, and three that any op can have, in place of a backend."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core import dtypes
from ...core.arithmetic import Arithmetic
from ...core.exact import INDEX, Exact
from ...core.tensor import Array
from ...core.tolerance import SubjectLimits, Tolerance
from ...judge.judgement import compare
from ...judge.outputs import Comparison, Context, ToleranceFor
from ..borrowed import Derivable
from ..case import Case, keywords_for
from ..expected import problem_of, widened
from ..plan import classes_of, graphs_of, inputs_name
from ..runner import SharedInputs

ZEROS = "all_zeros"
SCALED = "small_scale_error"


def _scaled(value: Array, dtype: str) -> Array:
    """The value made larger by 0.01%, or by four ulps where that is more."""
    return value * (1 + max(1e-4, 4 * dtypes.limits(dtype).eps)) if dtypes.is_float(dtype) else value


def _one_bad_element(value: Array, dtype: str) -> Array:
    value = value.copy()
    if value.size:
        middle = value.flat[value.size // 2]
        value.flat[value.size // 2] = (1.25 * middle or 1.0) if dtypes.is_float(dtype) else middle ^ True
    return value


GENERIC: dict[str, Callable[[Array, str], Array]] = {
    ZEROS: lambda value, dtype: np.zeros_like(value),
    SCALED: _scaled,
    "one_bad_element": _one_bad_element,
}


def names(case: Case, dtype: str) -> list[str]:
    return [*case.faults, *(name for name in GENERIC if name != SCALED or dtypes.is_float(dtype))]


def _dtype(exact: Exact) -> str:
    return "int64" if exact.dtype in (INDEX, None) else str(exact.dtype)


def faulty_outputs(sample: SharedInputs, name: str) -> list[Array] | None:
    """The fault in float64, rounded once. None where its code does not apply, as to an empty or an integer tensor."""
    import torch

    expected, problem = sample.expected, sample.problem
    with np.errstate(all="ignore"):
        if name in GENERIC:
            values = [GENERIC[name](expected[0].value, _dtype(expected[0])), *(exact.value for exact in expected[1:])]
        else:
            fault = problem.case.faults[name]
            operands = widened(problem.operands(sample.inputs))
            try:
                returned = fault(torch, *operands, **keywords_for(fault, problem.variant, problem.storage))
            except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
                return None
            values = [np.asarray(value) for value in (returned if isinstance(returned, (tuple, list)) else [returned])]
    return [dtypes.cast(value, _dtype(exact)) for value, exact in zip(values, expected)]


def is_below_rounding(comparisons: Sequence[Comparison], quantized: bool) -> bool:
    """Whether every element is one of the two values of the dtype that lie around the exact one, or flushed.

    In a quantized dtype, whether it is within one step.
    """
    for comparison in comparisons:
        errors = comparison.errors
        if comparison.defect:
            return False
        if errors is not None and errors.error.any():
            if not dtypes.is_float(errors.dtype):
                return False
            spacing = errors.scale if quantized else dtypes.ulp(errors.exact, errors.dtype)
            flushed = 0.0 if errors.dtype == "float16" else dtypes.limits(errors.dtype).smallest_normal
            if not (errors.error < np.maximum(spacing, flushed)).all():
                return False
    return True


@dataclass(frozen=True)
class Attempt:
    """One fault on one set of inputs, where it has an effect."""

    fault: str
    variant: str
    inputs: str
    is_ordinary: bool
    """The inputs are of the variant's first class."""
    comparisons: Sequence[Comparison]
    sample: SharedInputs
    outputs: Sequence[Array]
    context: Context

    def passes(self, tolerance_for: ToleranceFor) -> bool:
        return all(comparison.passes(tolerance_for) for comparison in self.comparisons)

    def under(self, arithmetic: Arithmetic) -> Attempt:
        """The same outputs, compared with what a device with this arithmetic may give."""
        context = replace(self.context, dtype=arithmetic.working_dtype)
        return replace(
            self,
            comparisons=compare(self.outputs, self.sample.under(arithmetic, self.sample.derivable).expected, context),
        )


def attempts(
    case: Case, dtype: str, full: bool, limits: SubjectLimits, wanted: Callable[[str], bool] = lambda name: True
) -> Iterator[Attempt]:
    """On the inputs of seed 0, which are those that users run. `wanted` is asked again before each attempt."""
    for variant, _ in graphs_of(case, full, [dtype]):
        problem = problem_of(case, variant, dtype)
        format_name = next((name for name in case.formats if case.builder(name, variant)), "torch")
        context = Context(dtype, lambda _: Tolerance(0, 0, 0, ""), (format_name,), variant.attributes)
        for input_class in classes_of(variant, dtype):
            sample = SharedInputs(problem, problem.inputs(input_class, 0)).under(None, Derivable(limits))
            for name in filter(wanted, names(case, dtype)):
                outputs = faulty_outputs(sample, name)
                comparisons = [] if outputs is None else compare(outputs, sample.expected, context)
                if not is_below_rounding(comparisons, dtype in dtypes.QUANTIZED):
                    is_ordinary = input_class is classes_of(variant, dtype)[0]
                    inputs = inputs_name(variant, input_class)
                    yield Attempt(name, variant.name, inputs, is_ordinary, comparisons, sample, outputs or [], context)
