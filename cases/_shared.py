"""Pieces that several cases are made of."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence

from opdiff import Case, Exact, Library, Value, Variant, dtypes, inputs
from opdiff.inputs import tensor

FLOATS_AND_INTEGERS = (*dtypes.ALL_FLOATS, "int8", "uint8", "int32", "int64")
EVERY_CLASS = (*inputs.EVERY_FLOAT, *inputs.INTEGER)
ONLY_ONNX = ("torch", "tensorflow")
"""The formats to leave out of a variant that only ONNX can express."""
MANY = 73859
"""More rows than a CUDA grid has along y, and a longer row than one block can hold."""


def elementwise() -> list[Variant]:
    """The shapes for an op on one tensor. 1041 elements leave a tail after any vector width."""
    return [
        Variant("3x347", x=tensor(3, 347)),
        Variant("every-value", x=tensor(2**16)).on(inputs.every_value).only(*dtypes.HALVES).full(),
        Variant("one", x=tensor(1)).on(inputs.normal, inputs.wide).only("float32").full(),
        Variant("empty", x=tensor(0, 3)).on(inputs.normal).only("float32").full(),
        Variant("tiles", x=tensor(131, 263)).size(),
        Variant("whole-tiles", x=tensor(128, 256)).size().only(*dtypes.FLOATS).full(),
        Variant("many-rows", x=tensor(MANY, 3)).size().only(*dtypes.FLOATS).full(),
    ]


def math_function(
    name: str,
    reference: Callable[..., Exact],
    classes: Sequence[inputs.InputClass] = inputs.EVERY_FLOAT,
    in_dtypes: Sequence[str] = dtypes.ALL_FLOATS,
) -> Case:
    """The case for a function of one value that torch, ONNX and TensorFlow all have under this name."""
    case = Case(name, reference, elementwise(), classes, in_dtypes)
    case.torch(lambda torch, x: getattr(torch, name)(x))
    case.onnx(lambda op, x: getattr(op, name.title())(x))
    case.tensorflow(lambda tf, x: getattr(tf.math, name)(x))
    return case


def grow_rows(case: Case, on: Sequence[inputs.InputClass] = (), vectors: Sequence[str] = ()) -> None:
    """The sizes for an op along the last axis. `vectors` names the operands that are as long as a row."""
    for name, rows, length, classes in (
        ("tiles", 131, 263, ()),
        ("whole-tiles", 128, 256, ()),
        ("past-a-block", 17, 4224 + 3, on),
        ("longest-rows", 2, MANY, on),
        ("many-rows", MANY, 5, ()),
    ):
        shapes: dict[str, Value] = {"x": (rows, length), **dict.fromkeys(vectors, (length,))}
        case.grow(name, on=classes, **shapes)


def quick_first(*variants: Variant) -> list[Variant]:
    """The first for the quick suite, and the others for the full one."""
    return [variants[0], *(variant.full() for variant in variants[1:])]


def channels_last(tf: Library, function: Callable[[Value], Value], x: Value) -> Value:
    """Applies a TensorFlow op, whose CPU kernels want [batch, ..., channels], to [batch, channels, ...]."""
    rank = len(x.shape)
    return tf.transpose(function(tf.transpose(x, [0, *range(2, rank), 1])), [0, rank - 1, *range(1, rank - 1)])


def in_float32(tf: Library, function: Callable[..., Value], *tensors: Value) -> Value:
    """For what TensorFlow has no single op for: the steps run in float32, as they do in Keras under half precision."""
    dtype = tensors[0].dtype
    if dtype.size >= 4:
        return function(*tensors)
    return tf.nest.map_structure(lambda y: tf.cast(y, dtype), function(*(tf.cast(x, "float32") for x in tensors)))


def rounded(torch: Library, x: Value, dtype: str) -> Value:
    """For faults: the float64 tensor after a trip through a narrower dtype."""
    return x.to(getattr(torch, dtype)).double()


def running_sum(torch: Library, terms: Value, dim: int, dtype: str) -> Value:
    """For faults: a sum whose accumulator is a half type: the one under test, or else float16."""
    narrow = getattr(torch, dtype if dtype in dtypes.HALVES else "float16")
    total = torch.zeros_like(terms.sum(dim))
    for term in terms.unbind(dim):
        total = (total + term).to(narrow).double()
    return total


def _near_steps(draw: inputs.Draw) -> Value:
    """Whole and half numbers and their neighbours, up to where every value of the dtype is whole."""
    eps = dtypes.limits(draw.dtype).eps
    steps = (2 * draw.log_uniform(0.3, 4 / eps)).round() / 2
    return steps * (1 + draw.rng.integers(-1, 2, draw.shape) * eps * 0.6)


NEAR_STEPS = inputs.InputClass("near-steps", _near_steps)
NEAR_ONE = inputs.InputClass("near-one", lambda draw: 1 + draw.log_uniform(1e-6, 0.5))


def with_changed(op: Callable[..., Value], **changes: Value) -> Callable[..., Value]:
    """A fault: a reference or a torch builder, right but for some of its operands or attributes.

    A change is the new value, or a function of the right one.
    """

    def fault(torch: Library, *tensors: Value, **attributes: Value) -> Value:
        names = inspect.signature(op).parameters
        is_a_builder = "torch" in names
        arguments = dict(zip(names, (torch, *tensors) if is_a_builder else tensors), **attributes)
        for name, change in changes.items():
            arguments[name] = change(arguments[name]) if callable(change) else change
        outputs = op(**arguments)
        if is_a_builder:
            return outputs
        return [output.value for output in outputs] if isinstance(outputs, tuple) else outputs.value

    return fault


def overflowing(torch: Library, mean: Value, terms: int, dtype: str) -> Value:
    """For faults: a mean whose sum was held in the dtype."""
    return torch.where(rounded(torch, mean * terms, dtype).isinf(), mean * torch.inf, mean)
