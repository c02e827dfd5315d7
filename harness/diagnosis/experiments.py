"""Causes that show only when something is run again: another attribute, a seeded fault, or other inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import dtypes
from ..catalog.exact import Exact
from ..inputs import ABSENT, Operand, given
from ..judging.judge import Judge
from ..judging.outputs import compare
from ..planning.expected import expected
from ..planning.plan import Check
from ..planning.problem import Problem
from ..running.runner import Trial
from ..tuning.faults import faulty_outputs
from ..verdicts import Verdict
from ..worker.wire import Array

Rerun = Callable[[Check], Verdict]
_CASE_ERRORS = (RuntimeError, ValueError, IndexError, KeyError, TypeError, ZeroDivisionError, AssertionError)
"""What a reference raises when it is given shapes or attributes that do not go together."""


def tensors_of(trial: Trial) -> dict[str, Array]:
    """The inputs and the weights, in the builder's order."""
    operands = zip(trial.check.variant.operands, trial.sample.problem.operands(trial.sample.inputs))
    return {name: array for name, array in operands if array is not None}


def with_tensors(check: Check, tensors: Mapping[str, Array]) -> Check:
    """The same check on given tensors, of any shape."""
    operands = {
        name: operand
        if operand is ABSENT
        else Operand(tensors[name].shape, given(tensors[name]), operand.dtype, operand.constant)
        for name, operand in check.variant.operands.items()
    }
    return replace(
        check, variant=check.variant.changed(operands=operands), input_class=replace(check.input_class, by_operand={})
    )


def reference_of(check: Check) -> list[Exact] | None:
    """None if the op is not defined for the check's shapes and attributes."""
    try:
        problem = Problem(check.case, check.variant, check.dtype)
        return expected(problem, problem.inputs(check.input_class, check.seed))
    except _CASE_ERRORS:
        return None


def _equals(trial: Trial, judge: Judge, others: Sequence[Exact] | None) -> bool:
    """Only a close match with something to match counts: not open results, and not an output of nothing but NaN."""
    context = replace(judge.context(trial), conventions=())
    if others is None or not any(np.isfinite(other.value).any() for other in others):
        return False
    plain = [replace(other, leeway=(), review=None) for other in others]
    return all(
        comparison.passes(context.tolerance_for) for comparison in compare(trial.outcome.outputs, plain, context)
    )


def other_attributes(trial: Trial, judge: Judge) -> Iterator[str]:
    if all(output.size > 1 and (output == output.flat[0]).all() for output in trial.outcome.outputs):
        return  # a constant is the right answer to too many questions
    check = with_tensors(trial.check, tensors_of(trial))
    for key, own in check.variant.attributes.items():
        values: list[Any] = [not own] if isinstance(own, bool) else []
        for variant in check.case.variants:
            values += [variant.attributes[key]] if variant.attributes.get(key, own) not in (own, *values) else []
        for value in values:
            changed = check.variant.changed(attributes={**check.variant.attributes, key: value})
            if _equals(trial, judge, reference_of(replace(check, variant=changed))):
                yield f"the output would pass for {key}={value!r}, but the graph has {key}={own!r}"
                break


def seeded_faults(trial: Trial, judge: Judge) -> Iterator[str]:
    names = []
    for name in trial.check.case.faults:
        outputs = faulty_outputs(trial.sample, name) or []
        others = [
            replace(exact, value=dtypes.widen(output))
            if output.shape == exact.value.shape
            else Exact(dtypes.widen(output), dtype=exact.dtype)
            for output, exact in zip(outputs, trial.sample.expected)
        ]
        names += [name.replace("_", " ")] if others and _equals(trial, judge, others) else []
    if names:
        yield f"it matches the seeded fault {' and '.join(map(repr, names))}"


def flushed_inputs(trial: Trial, judge: Judge) -> Iterator[str]:
    def flushed(array: Array) -> Array:
        if not dtypes.is_float(array.dtype.name):
            return array
        wide = dtypes.widen(array)
        return np.where(np.abs(wide) < dtypes.limits(array.dtype.name).smallest_normal, np.copysign(0.0, wide), wide)

    tensors = {name: flushed(array) for name, array in tensors_of(trial).items()}
    if _equals(trial, judge, reference_of(with_tensors(trial.check, tensors))):
        yield "subnormal inputs are flushed: the output is the right one for zeros in their place"


def special_inputs(trial: Trial, rerun: Rerun) -> Iterator[str]:
    tensors = {name: dtypes.widen(array) for name, array in tensors_of(trial).items()}
    for kind, picks in (("NaN", np.isnan), ("-inf", np.isneginf), ("+inf", np.isposinf)):
        if any(picks(array).any() for array in tensors.values()):
            # A neighbour takes its place, so that the tensor's range stays what it was.
            calm = {
                name: np.where(picks(a), a[np.isfinite(a)][:1].sum(), a) if picks(a).any() else a
                for name, a in tensors.items()
            }
            if rerun(with_tensors(trial.check, calm)) is Verdict.PASS:
                yield f"{kind} in the input is mishandled: with an ordinary value in its place, the check passes"
                return
