"""Runs a case's reference in float64 and gives its outputs as numpy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.arithmetic import Arithmetic
from ..core.exact import Exact
from ..core.tensor import Array
from ..graphs.values import as_numpy, is_float
from ..inputs import CALIBRATED
from ..oracle import devices
from ..oracle.quantized import Calibration, Range, in_steps, weight_dtype
from .borrowed import BorrowedCase, Derivable
from .case import Case, Variant, keywords_for
from .problem import Problem, Tensors


def widened(operands: Sequence[Array | None]) -> list[Any]:
    """As float64 or int64 torch tensors, each a copy."""
    import torch

    return [None if array is None else torch.from_numpy(np.array(dtypes.widen(array))) for array in operands]


def expected(
    problem: Problem, inputs: Tensors, arithmetic: Arithmetic | None = None, derivable: Derivable | None = None
) -> list[Exact]:
    """What a device with this arithmetic may give; by default, one with IEEE's.

    With `derivable`, an output for which the reference gives no scale gets a derived allowance.
    """
    if problem.calibration:
        return _quantized(problem, problem.calibration, inputs)
    operands = problem.operands(inputs)
    if arithmetic is None:
        return _with_allowances(problem, operands, Arithmetic(problem.storage), derivable)

    def reference(data: devices.Data) -> list[Exact]:
        given = iter(data)
        replaced = [next(given) if is_float(operand) else operand for operand in operands]
        return _with_allowances(problem, replaced, arithmetic, derivable)

    return devices.allowed_outputs(arithmetic, reference, float_operands(problem, inputs))


def float_operands(problem: Problem, inputs: Tensors) -> devices.Data:
    return [operand for operand in problem.operands(inputs) if is_float(operand)]


def problem_of(case: Case, variant: Variant, dtype: str) -> Problem:
    """A quantized one is calibrated on its inputs of seed 0, so that one build serves every seed."""
    problem = Problem(case, variant, dtype)
    if dtype not in dtypes.QUANTIZED or isinstance(case, BorrowedCase):
        return problem
    frames = [problem.inputs(input_class, 0) for input_class in CALIBRATED]
    operands = {
        name: Range.of([frame[name] for frame in frames]) for name, x in frames[0].items() if x.dtype.kind == "f"
    }
    operands |= {name: Range.of([weight]) for name, weight in problem.constants.items() if weight.ndim > 1}
    outputs = zip(*(expected(problem, frame) for frame in frames))
    ranges = [Range.of([exact.value for exact in output]) for output in outputs]
    return replace(problem, calibration=Calibration(frames, operands, ranges))


def _quantized(problem: Problem, calibration: Calibration, inputs: Tensors) -> list[Exact]:
    operands = {**problem.constants, **inputs}
    spacings = {
        name: limits.spacing(operands[name], problem.dtype if name in inputs else weight_dtype(problem.dtype))
        for name, limits in calibration.operands.items()
    }
    return in_steps(
        lambda moved: _reference(problem, problem.operands(moved)), operands, spacings, calibration, problem.dtype
    )


def _with_allowances(
    problem: Problem, operands: Sequence[Array | None], arithmetic: Arithmetic, derivable: Derivable | None
) -> list[Exact]:
    if isinstance(problem.case, BorrowedCase):
        named = {name: array for name, array in zip(problem.variant.operands, operands) if array is not None}
        return [as_numpy(exact, problem.storage) for exact in problem.case.exact(named, arithmetic, derivable)]
    computes_in = arithmetic.narrows_to
    outputs = _reference(problem, operands, computes_in)
    if derivable is None:
        return outputs
    from ..oracle.unscaled import with_derived_allowances  # it imports torch

    keywords = keywords_for(problem.case.reference, problem.variant, computes_in or problem.storage)
    reference = partial(problem.case.reference, **keywords)
    return with_derived_allowances(outputs, reference, operands, derivable.limits, arithmetic)


def _reference(problem: Problem, operands: Sequence[Array | None], computes_in: str | None = None) -> list[Exact]:
    reference = problem.case.reference
    returned = reference(*widened(operands), **keywords_for(reference, problem.variant, computes_in or problem.storage))
    outputs = returned if isinstance(returned, (tuple, list)) else [returned]
    return [as_numpy(output if isinstance(output, Exact) else Exact(output), problem.storage) for output in outputs]
