"""Derives the allowances of a user's case whose reference gives no scale."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..core import dtypes
from ..core.arithmetic import Arithmetic
from ..core.errors import ANY_ERROR
from ..core.exact import Exact
from ..core.numerics import spread_over
from ..core.tensor import Array
from ..core.tolerance import SubjectLimits
from ..graphs.aten.arrays import as_torch
from ..graphs.aten.program import RecordingFault
from ..graphs.aten.recording import Tensors, record
from ..graphs.values import is_float
from .aten.derivation import Derivation


def _derived(
    reference: Callable[..., Any], operands: Sequence[Array | None], limits: SubjectLimits, arithmetic: Arithmetic
) -> dict[str, Exact]:
    def run(tensors: Tensors) -> Tensors:
        returned = reference(*(tensors.get(str(index)) for index in range(len(operands))))
        outputs = returned if isinstance(returned, (tuple, list)) else [returned]
        values = [output.value if isinstance(output, Exact) else output for output in outputs]
        return {str(index): value for index, value in enumerate(values) if torch.is_tensor(value)}

    given = {str(index): as_torch(array) for index, array in enumerate(operands) if array is not None}
    derivation = Derivation(record(run, given), limits, arithmetic)
    derivation.look_closest()  # no output is known yet that could say how many runs are enough
    return derivation.expected()


def lacks_a_scale(exact: Exact) -> bool:
    return is_float(exact.value) and exact.review is None and not np.any(exact.scale) and not np.any(exact.stored)


def _with_allowance(own: Exact, derived: Exact | None) -> Exact:
    if derived is None or not lacks_a_scale(own):
        return own
    return replace(own, scale=spread_over(derived.scale, own.value.shape), slack=derived.slack)


def with_derived_allowances(
    outputs: Sequence[Exact],
    reference: Callable[..., Any],
    operands: Sequence[Array | None],
    limits: SubjectLimits,
    arithmetic: Arithmetic,
) -> list[Exact]:
    """The reference is traced in the dtype under test or, if it takes only that, in float64."""
    if not any(map(lacks_a_scale, outputs)):
        return list(outputs)
    floats_in_own_dtype = [x if x is None or dtypes.is_float(x.dtype.name) else dtypes.widen(x) for x in operands]
    in_float64 = [None if x is None else dtypes.widen(x) for x in operands]
    why_not = ""
    for given in (floats_in_own_dtype, in_float64):
        try:
            derived = _derived(reference, given, limits, arithmetic)
        except RecordingFault:
            raise
        except ANY_ERROR as error:  # a case's code can raise anything
            why_not = str(error)
            continue
        return [_with_allowance(own, derived.get(str(index))) for index, own in enumerate(outputs)]
    caveat = f"the case gives no scale, so one rounding is allowed: {why_not}"
    return [replace(own, caveat=caveat) if lacks_a_scale(own) else own for own in outputs]
