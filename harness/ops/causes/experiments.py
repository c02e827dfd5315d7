"""Causes that show only when something is run again: another attribute, a seeded fault, or other inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...core import dtypes
from ...core.arithmetic import Arithmetic
from ...core.errors import ANY_ERROR, UsageError
from ...core.exact import Exact
from ...core.tensor import Array
from ...core.verdicts import Pattern, Verdict
from ...diagnosis.patterns import Clue
from ...graphs.values import is_array, widened
from ...inputs import ABSENT, Operand, given
from ...judge.judgement import Judgement, judged, numbered
from ..expected import expected
from ..plan import Check
from ..problem import Problem
from ..runner import SharedInputs, Trial
from ..tuning.faults import faulty_outputs

Rerun = Callable[[Check], Verdict]
_INT32 = np.iinfo(np.int32)
_FLOAT32_ROUNDINGS = 1e-5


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


def reference_of(check: Check, arithmetic: Arithmetic | None = None) -> list[Exact] | None:
    """The check's exact outputs, or None if the op is not defined for its shapes and attributes."""
    try:
        problem = Problem(check.case, check.variant, check.dtype)
        return expected(problem, problem.inputs(check.input_class, check.seed), arithmetic)
    except ANY_ERROR:  # a case's code can raise anything when its shapes and attributes do not go together
        return None


def exact_output(sample: SharedInputs, inputs: Mapping[str, Array], output: int) -> Array | None:
    """One output of the sample's reference on these inputs, or None if it does not take them."""
    try:
        return np.asarray(expected(sample.problem, inputs, sample.arithmetic)[output].value)
    except ANY_ERROR:  # a case's code can raise anything
        return None


def _equals(judgement: Judgement, others: Sequence[Exact] | None) -> bool:
    """Whether the outputs closely match these others. Open results and nothing but NaN are no match."""
    if others is None or not any(np.isfinite(other.value).any() for other in others):
        return False
    left = judgement.against(numbered([replace(other, leeway=(), review=None) for other in others]))
    # An output that is barely outside the tolerance is also close to much that has nothing to do with it.
    return not left.symptoms and (bool(judgement.found.firm) or left.used <= judgement.found.used / 2)


def _other_values(check: Check, key: str) -> list[object]:
    """The values that an attribute has in the case's other variants. For a flag, the opposite comes first."""
    own = check.variant.attributes[key]
    values: list[object] = [not own] if isinstance(own, bool) else []
    for variant in check.case.variants:
        value = variant.attributes.get(key, own)
        if value not in (own, *values):
            values.append(value)
    return values


def other_attributes(trial: Trial, judgement: Judgement) -> Iterator[Clue]:
    if all(output.size > 1 and (output == output.flat[0]).all() for output in trial.outcome.outputs):
        return  # a constant is the right answer to too many questions
    check = with_tensors(trial.check, tensors_of(trial))
    for key, own in check.variant.attributes.items():
        for value in _other_values(check, key):
            changed = check.variant.changed(attributes={**check.variant.attributes, key: value})
            if _equals(judgement, reference_of(replace(check, variant=changed), trial.sample.arithmetic)):
                text = f"the output would pass for {key}={value!r}, but the graph has {key}={own!r}"
                yield Clue(text, f"{Pattern.ATTRIBUTE}:{key}")
                break


def seeded_faults(trial: Trial, judgement: Judgement) -> Iterator[Clue]:
    for name in trial.check.case.faults:
        try:
            outputs = faulty_outputs(trial.sample, name) or []
        except ANY_ERROR:  # a case's code can raise anything; `opdiff audit` is what reports a broken fault
            continue
        others = [
            replace(exact, value=dtypes.widen(output))
            if output.shape == exact.value.shape
            else Exact(dtypes.widen(output), dtype=exact.dtype)
            for output, exact in zip(outputs, trial.sample.expected)
        ]
        if others and _equals(judgement, others):
            yield Clue(f"it matches the seeded fault {name.replace('_', ' ')!r}", f"{Pattern.FAULT}:{name}")


def wrong_export(trial: Trial, judgement: Judgement) -> Iterator[Clue]:
    """Whether the exported graph is wrong even in float64. If it is right there, the fault lies in its run."""
    import onnx

    from ...graphs.onnx.file import OnnxFile
    from ...oracle.interpreter import Interpreter

    try:
        graph = OnnxFile(onnx.load_from_string(trial.outcome.exported), "the export", None).graph
    except UsageError:
        return
    outputs = Interpreter(graph).run({name: widened(array) for name, array in trial.sample.inputs.items()})
    exact = [outputs.get(name) for name in graph.outputs]
    if not all(map(is_array, exact)):  # some node has no reference
        return
    as_given = [dtypes.cast(value, got.dtype.name) for value, got in zip(exact, trial.outcome.outputs)]
    if judged(judgement.result, numbered(as_given), judgement.expected, judgement.context).result.symptoms:
        yield Clue("the exporter's fault: its graph is wrong in float64 too, whatever runs it", Pattern.EXPORT)


def _wrapped(array: Array) -> Array:
    return array.astype(np.int32).astype(np.int64)


def _clamped(array: Array) -> Array:
    return array.clip(_INT32.min, _INT32.max)


def _is_narrowed(got: Array, value: Array) -> bool:
    """Whether each element is the value in int32, up to float32's rounding. Kernels differ in how they overflow."""
    overflowed = np.where(value == _wrapped(value), value, _INT32.min)  # as x86 converts a float
    distances = [np.abs(_wrapped(got - narrow)) for narrow in (_wrapped(value), _clamped(value), overflowed)]
    is_close = np.min(distances, axis=0) <= _FLOAT32_ROUNDINGS * np.abs(_clamped(value)).max()
    return bool(is_close.all() and np.array_equal(got, _wrapped(got)))


def narrowed_integers(trial: Trial) -> Iterator[Clue]:
    """A kernel that narrows to int32 often computes in float32 too, so the match allows for that type's rounding."""
    tensors, outputs = tensors_of(trial), trial.outcome.outputs
    if len(outputs) != len(trial.sample.expected) or not outputs[0].size:
        return
    wide = [array for array in (*tensors.values(), trial.sample.expected[0].value) if array.dtype == np.int64]
    if outputs[0].dtype.kind != "i" or all(np.array_equal(array, _wrapped(array)) for array in wide):
        return
    got = outputs[0].astype(np.int64)
    for narrow_input in (_wrapped, _clamped):
        narrow = {name: narrow_input(x) if x.dtype == np.int64 else x for name, x in tensors.items()}
        others = reference_of(with_tensors(trial.check, narrow))
        if others and others[0].value.shape == got.shape and _is_narrowed(got, others[0].value):
            yield Clue("it computes in 32 bits: narrowing the inputs and the result gives this", Pattern.NARROWED)
            return


def flushed_inputs(trial: Trial, judgement: Judgement) -> Iterator[Clue]:
    def flushed(array: Array) -> Array:
        if not dtypes.is_float(array.dtype.name):
            return array
        wide = dtypes.widen(array)
        return np.where(np.abs(wide) < dtypes.limits(array.dtype.name).smallest_normal, np.copysign(0.0, wide), wide)

    given_tensors = tensors_of(trial)
    tensors = {name: flushed(array) for name, array in given_tensors.items()}
    any_flushed = any(np.count_nonzero(tensors[name]) < np.count_nonzero(x) for name, x in given_tensors.items())
    if any_flushed and _equals(judgement, reference_of(with_tensors(trial.check, tensors))):
        text = "subnormal inputs are flushed: the output is the right one for zeros in their place"
        yield Clue(text, Pattern.SUBNORMALS)


def _with_ordinary_values(array: Array, is_special: Array) -> Array:
    """The first finite value takes the place of the special ones, so that the tensor's range stays what it was."""
    if not is_special.any():
        return array
    first_finite_or_zero = array[np.isfinite(array)][:1].sum()
    return np.where(is_special, first_finite_or_zero, array)


def special_inputs(trial: Trial, rerun: Rerun) -> Iterator[str]:
    tensors = {name: dtypes.widen(array) for name, array in tensors_of(trial).items()}
    for kind, picks in (("NaN", np.isnan), ("-inf", np.isneginf), ("+inf", np.isposinf)):
        if any(picks(array).any() for array in tensors.values()):
            ordinary = {name: _with_ordinary_values(array, picks(array)) for name, array in tensors.items()}
            if rerun(with_tensors(trial.check, ordinary)).agrees:
                yield f"{kind} in the input is mishandled: with an ordinary value in its place, the check passes"
                return
