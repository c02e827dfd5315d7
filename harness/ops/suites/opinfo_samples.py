"""Chooses among OpInfo's samples, and turns each into a call that can be refilled, pickled and differentiated."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core import dtypes
from ...core.check_id import OPINFO_SUITE
from ...core.errors import OutsideDomain
from ...core.tensor import Array
from ...graphs.aten import traits
from ...graphs.aten.arrays import as_array, as_torch
from ...graphs.aten.program import Program, Untraceable
from ...graphs.aten.traits import Kind
from ...inputs.roles import hides_scores
from ...oracle.aten.rerun import NOT_RERUN, Rerun
from ...worker.borrowed_calls import GradientCall, Place, SameDevice, TorchCall
from ...worker.torch_tensors import dtype_name
from ..borrowed import NoCheck
from . import torch_cases
from .hard_inputs import PAST_A_VECTOR, OpKind
from .opinfo_table import BinaryUfuncInfo, OpInfo, SampleInput, UnaryUfuncInfo
from .torch_cases import Domain, TorchSample

_TAKE_SIZES_ON_THE_HOST = ("tensor_split",)
_MOST_GROWN = 1 << 14
_WEIGHT_OF_A_SHAPE = 0.3
"""How much a new kind of shape counts for, beside a new kind of value."""
_WEIGHT_OF_A_POOR_SAMPLE = _WEIGHT_OF_A_SHAPE**3
_FEW_ELEMENTS = 4
Feature = tuple[object, ...]


def _function_of(info: OpInfo) -> Callable[..., Any]:
    """OpInfo wraps the ops that can draw random numbers in a function that sets a seed, which no compiler traces."""
    # Such a wrapper reads: lambda *args: wrapper_set_seed(torch.nn.functional.dropout, *args)
    names = info.op.__code__.co_names if inspect.isfunction(info.op) else ()
    is_wrapped = names[:2] == ("wrapper_set_seed", "torch")
    function: Callable[..., Any] = attrgetter(".".join(names[2:]))(torch) if is_wrapped else info.op
    return function


def call_of(info: OpInfo, given: SampleInput) -> tuple[TorchCall, list[Tensor]]:
    tensors: list[Tensor] = []

    def template(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors.append(value)
            return Place(len(tensors) - 1, is_on_the_host=len(tensors) > 1 and info.name in _TAKE_SIZES_ON_THE_HOST)
        return type(value)(map(template, value)) if type(value) in (list, tuple) else value

    positional = template((given.input, *given.args))
    keywords = {name: SameDevice if name == "device" else template(value) for name, value in given.kwargs.items()}
    return TorchCall(_function_of(info), positional, keywords), tensors


def _has_several_answers(program: Program) -> bool:
    computing = [call.op for call in program.calls if call.kind is Kind.COMPUTES]
    if not computing:
        return False
    gives_vectors = len(program.outputs) > 1 and traits.is_right_up_to_a_sign(computing[-1])
    return gives_vectors or traits.is_right_in_any_order(computing[-1])


def _program(info: OpInfo, call: TorchCall, tensors: list[Tensor]) -> Program:
    if not tensors:
        raise NoCheck("it takes no tensor")
    if any(tensor.layout is not torch.strided or dtype_name(tensor) not in dtypes.SENDABLE for tensor in tensors):
        raise NoCheck("it takes a sparse or a complex tensor")
    if "empty" in info.name or info.name.startswith("resize_"):
        raise NoCheck("its result has no defined values")
    try:
        copies = [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]
        program = torch_cases.recorded(call, copies)
        Rerun(program).outputs()
    except Untraceable as error:
        raise NoCheck("its result is random" if error.is_random else "it cannot be run again in float64") from None
    except (OutsideDomain, *NOT_RERUN):
        raise NoCheck("it cannot be run again in float64") from None
    if not program.outputs:
        raise NoCheck("it gives no tensor")
    if not all(dtype_name(output) in dtypes.NAMES for output in program.as_written.values()):
        raise NoCheck("it gives a dtype that opdiff lacks")
    if _has_several_answers(program):
        raise NoCheck("its results are right with either sign, or in any order")
    ranks = any(one.kind is Kind.RANKS or traits.picks_by_value(one.op) for one in program.calls)
    gives_indices = any(output.dtype is torch.int64 for output in program.as_written.values())
    if ranks and gives_indices and not tensors[0].is_floating_point():
        raise NoCheck("it may break ties between integers in any way")
    return program


def is_elementwise(info: OpInfo) -> bool:
    return isinstance(info, (UnaryUfuncInfo, BinaryUfuncInfo))


def _is_sorted(values: Array) -> bool:
    return values.ndim > 0 and values.shape[-1] > 2 and bool((np.diff(values) >= 0).all())


def _may_be_refilled(example: Array) -> bool:
    """False for floats whose values seem to mean something: masks, boundaries, probabilities and signs."""
    values = dtypes.widen(example)
    if not values.size or not np.isfinite(values).all() or hides_scores(values) or _is_sorted(values):
        return False
    return not (((values >= 0) & (values <= 1)).all() or (np.abs(values) == 1).all())


def _refilled(info: OpInfo, examples: dict[str, Array], dtype: str) -> list[str]:
    """The operands that get the input classes. Outside elementwise ops, an integer may be an index or a length."""
    names = [name for name, example in examples.items() if example.dtype.name == dtype and example.size]
    if is_elementwise(info):
        has_a_domain = bool(getattr(info, "rhs_make_tensor_kwargs", None))
        return [name for name in names if name == "x0" or (name == "x1" and not has_a_domain)]
    if dtypes.is_float(dtype):
        return [name for name in names if _may_be_refilled(examples[name])]
    return [name for name in names if name == "x0" and torch.float32 in info.supported_dtypes("cpu")]


def _domain(info: OpInfo) -> Domain | None:
    """A function that moves values away from the op's poles and above its lower bound, if OpInfo names either."""
    poles = getattr(info, "reference_numerics_filter", None)
    first_operand = getattr(info, "lhs_make_tensor_kwargs", None) or {}
    low = first_operand.get("low")

    def moved(values: Array) -> Array:
        wide = torch.from_numpy(np.array(dtypes.widen(values)))
        if poles:
            wide = wide.masked_fill(poles.condition(wide), poles.safe_val)
        if low is not None:
            wide = torch.where(wide < low, low + wide.abs(), wide)
        return wide.numpy()

    return moved if poles or low is not None else None


def sample_of(info: OpInfo, number: int, given: SampleInput, dtype: str) -> TorchSample:
    """Raises `NoCheck`."""
    call, tensors = call_of(info, given)
    program = _program(info, call, tensors)
    examples = {f"x{index}": np.array(as_array(tensor), order="C") for index, tensor in enumerate(tensors)}
    kind = OpKind.ELEMENTWISE if is_elementwise(info) else torch_cases.kind_of(info.name, program)
    return TorchSample(
        info.full_name,
        f"{OPINFO_SUITE}-{number}",
        dtype,
        call,
        examples,
        kind,
        _refilled(info, examples, dtype),
        domain=_domain(info),
        has_an_order="polynomial" in info.name,
        takes_large_integers=torch_cases.takes_large_integers(program),
    )


def longer(sample: TorchSample) -> TorchSample:
    """An elementwise op's sample with its tensors past a vector's width."""
    rank = max(example.ndim for example in sample.examples.values())
    shape = (*[1] * (rank - 2), 3, PAST_A_VECTOR)
    examples = {name: np.resize(x, shape) if x.ndim or name == "x0" else x for name, x in sample.examples.items()}
    return replace(sample, name=f"{sample.name}-longer", examples=examples)


def with_a_longer_axis(sample: TorchSample) -> TorchSample | None:
    """Every axis that is as long as the first operand's last one gets longer. None if the op does not take that."""
    first = sample.examples["x0"]
    if "x0" not in sample.refilled or not first.ndim or not 1 < first.shape[-1] < PAST_A_VECTOR:
        return None
    rng, examples = np.random.default_rng(0), dict(sample.examples)
    for name in sample.refilled:
        shape = [PAST_A_VECTOR if length == first.shape[-1] else length for length in examples[name].shape]
        if math.prod(shape) > _MOST_GROWN:
            return None
        examples[name] = np.asarray(rng.choice(examples[name].ravel(), shape))
    try:
        torch_cases.recorded(sample.call, [as_torch(example) for example in examples.values()])
    except (OutsideDomain, Untraceable):
        return None
    return replace(sample, name=f"{sample.name}-longer", examples=examples)


def with_gradients(info: OpInfo, number: int, given: SampleInput, dtype: str) -> TorchSample | None:
    """`given` says which of its tensors need a gradient. None if no output has one. Raises `NoCheck`."""
    sample = sample_of(info, number, given, dtype)
    call, tensors = call_of(info, given)
    of_inputs = tuple(index for index, tensor in enumerate(tensors) if tensor.requires_grad)
    leaves = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in tensors]
    try:
        with torch.enable_grad():
            outputs = call.outputs(leaves)
    except RuntimeError:
        return None
    of_outputs = tuple(index for index, output in enumerate(outputs) if output.requires_grad)
    if not of_outputs:
        return None
    rng, examples = np.random.default_rng(number), dict(sample.examples)
    for index in of_outputs:
        output = outputs[index]
        examples[f"upstream{index}"] = dtypes.cast(rng.standard_normal(output.shape), dtype_name(output))
    gradient = GradientCall(call, of_inputs, of_outputs)
    has_true_slopes = info.gradcheck_wrapper is OpInfo.gradcheck_wrapper
    return replace(
        sample, name=f"{sample.name}-grad", call=gradient, examples=examples, has_true_slopes=has_true_slopes
    )


Features = Mapping[Feature, float]
"""The features of one sample, each with its weight."""


def _kind_of_number(number: float) -> object:
    is_a_landmark = number in (-1, 0, 1) or not math.isfinite(number)
    return repr(number) if is_a_landmark else (type(number), number > 0)


def _features(path: object, value: Any) -> Iterator[tuple[Feature, float]]:
    if isinstance(value, Tensor):
        yield (path, value.dtype), 1.0
        yield (path, value.ndim, value.numel() > 0), _WEIGHT_OF_A_SHAPE
    elif isinstance(value, (list, tuple)):
        yield (path, len(value)), _WEIGHT_OF_A_SHAPE
        for item in value:
            yield from _features((path, "item"), item)
    elif type(value) in (int, float):
        yield (path, _kind_of_number(value)), 1.0
    else:
        yield (path, type(value) if callable(value) else repr(value)), 1.0


def _shows_little(first: Tensor) -> bool:
    return first.numel() < _FEW_ELEMENTS or (first.layout is torch.strided and not first.any())


def features_of(arguments: Mapping[object, Any], tensors: Sequence[Tensor]) -> Features:
    """The features of a sample of a few values, or of zeros, count for less."""
    features = dict(feature for name, value in arguments.items() for feature in _features(name, value))
    features[("broadcasts", len({tensor.shape for tensor in tensors}) > 1)] = _WEIGHT_OF_A_SHAPE
    features[("arguments", len(arguments))] = _WEIGHT_OF_A_SHAPE
    worth = _WEIGHT_OF_A_POOR_SAMPLE if not tensors or _shows_little(tensors[0]) else 1.0
    return {feature: weight * worth for feature, weight in features.items()}


def most_telling_first(samples: Mapping[int, Features], covered: set[Feature]) -> Iterator[int]:
    """The numbers of samples, for as long as one has a feature that is not covered. The caller adds to `covered`."""
    left = dict(samples)

    def gain(number: int) -> float:
        return sum(weight for feature, weight in left[number].items() if feature not in covered)

    while left and gain(best := max(left, key=gain)):
        del left[best]
        yield best
