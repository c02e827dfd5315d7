"""The cases that an ONNX sample gives: its dtypes, its longer shapes and its input classes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence

from ... import inputs
from ...core import dtypes
from ...graphs.graph import NoReference, Shape
from ...inputs import InputClass, Operand
from ...worker.backend import Unsupported
from ..case import Variant
from . import hard_inputs, onnx_operands
from .hard_inputs import PAST_A_VECTOR
from .onnx_case import OnnxCase
from .onnx_sample import OnnxSample, Shapes

_MOST_ROWS = 500
"""A sample with more is past a vector in some other axis, and would only get slow."""
_MORE_CHANNELS = 19


def _in_its_first_dtype(sample: OnnxSample) -> OnnxCase:
    """A case without variants, for trying the sample out."""
    return OnnxCase(sample, sample.dtypes[0], [])


def _operand(sample: OnnxSample, place: int, dtype: str, shape: Shape) -> Operand:
    example, own_dtype = sample.examples[place], sample.dtype_of(place, dtype)
    if place in sample.refilled and own_dtype == dtype:
        return Operand(shape, onnx_operands.domain_of(sample.node.op_type, place, dtype))
    # Runtimes want to know sizes, axes, bounds and scales when they build.
    is_constant = place in sample.weights or place in sample.sizes or (example.size == 1 and place > 0)
    return Operand(shape, inputs.given(sample.example_as(place, dtype, shape)), own_dtype, is_constant)


def _can_grow(sample: OnnxSample) -> bool:
    shape = sample.examples[sample.refilled[0]].shape
    if not shape or onnx_operands.has_fixed_shapes(sample.node):
        return False
    return 0 < shape[-1] < PAST_A_VECTOR and 0 < math.prod(shape[:-1]) <= _MOST_ROWS


def _companions(sample: OnnxSample, length: int) -> list[int]:
    """The operands, such as labels or a mask, that keep their values and have to grow with the data."""
    if length == 1 or onnx_operands.writes_by_index(sample.node):  # a repeated index would write to one place twice
        return []
    kept = [place for place in sample.examples if place not in (*sample.refilled, *sample.sizes)]
    return [place for place in kept if sample.examples[place].shape[-1:] == (length,)]


def _longer_shapes(sample: OnnxSample) -> Iterator[Shapes]:
    """Guesses at how the other operands must grow if the first one's last axis does, the likeliest first."""
    first, *others = sample.refilled
    length = sample.examples[first].shape[-1]

    def in_every_axis(place: int) -> Shape:
        return tuple(PAST_A_VECTOR if one == length else one for one in sample.examples[place].shape)

    def in_its_last_axis(place: int) -> Shape:
        return (*sample.examples[place].shape[:-1], *in_every_axis(place)[-1:])

    alone = {place: in_its_last_axis(place) for place in (first, *_companions(sample, length))}
    yield alone
    if "kernel_shape" not in sample.attributes:  # nothing checks a longer weight against it
        yield alone | {place: in_its_last_axis(place) for place in others}
        yield alone | {place: in_every_axis(place) for place in others}


def _with_more_channels(sample: OnnxSample) -> Shapes:
    """The operands' shapes with more channels, or nothing if the sample cannot have those."""
    first = sample.examples[0].shape
    if not onnx_operands.has_channels(sample.node) or math.prod(first[2:]) > _MOST_ROWS:
        return {}
    shapes = {0: (first[0], _MORE_CHANNELS, *first[2:])}
    for place in sample.examples.keys() - {0}:
        shape = sample.examples[place].shape
        shapes[place] = (*(_MORE_CHANNELS if length == first[1] else length for length in shape[:2]), *shape[2:])
    return shapes if _in_its_first_dtype(sample).is_valid_for(shapes) else {}


def _own_classes(sample: OnnxSample) -> list[InputClass]:
    """The input classes that depend on a sample's other operands: a quantizer's ties, and indices from the end."""
    op, names = sample.node.op_type, sample.names
    if op == "QuantizeLinear" and sample.refilled and sample.examples[1].size == 1:
        step = float(sample.examples[1].item())
        return [InputClass("half-steps", lambda draw: step * (draw.rng.integers(-40, 40, draw.shape) + 0.5))]
    has_free_indices = 1 in sample.examples and 1 not in sample.weights
    if op in ("Gather", "GatherElements") and has_free_indices and sample.examples[1].size > 1:
        length = sample.examples[0].shape[sample.attributes.get("axis", 0)]
        from_the_end = sample.examples[1] % length - length
        return [inputs.normal.but("negative-indices", **{names[1]: inputs.given(from_the_end)})]
    return []


def _variant(sample: OnnxSample, dtype: str, name: str, shapes: Shapes, classes: Sequence[InputClass]) -> Variant:
    operands = {
        sample.names[place]: _operand(sample, place, dtype, shapes.get(place, example.shape))
        for place, example in sample.examples.items()
    }
    attributes = {key: value for key, value in sample.attributes.items() if _is_plain(value)}
    return Variant(name).changed(operands=operands, attributes=attributes).on(*classes)


def _is_plain(value: object) -> bool:
    return isinstance(value, (int, float, str, list))


def why_left_out(sample: OnnxSample) -> str | None:
    """None if the sample gives a check."""
    names = [*(value.dtype.name for value in sample.examples.values()), *(port.dtype for port in sample.outputs)]
    if not set(names) <= set(dtypes.SENDABLE) or not sample.dtypes:
        return "it has a dtype that opdiff lacks"
    try:
        evaluation = _in_its_first_dtype(sample).evaluation({})
    except (NoReference, Unsupported):
        return "it has no reference"
    return "its result is random" if evaluation.is_random else None


def cases_of(sample: OnnxSample, wanted: Collection[str], with_hard_inputs: bool = True) -> Iterator[OnnxCase]:
    """In those of its dtypes that are wanted. The hard inputs go to the longer shapes, where there are any."""
    refills = with_hard_inputs and bool(sample.refilled)
    resizes = refills and not sample.is_of_a_model
    longer: Shapes = {}
    if resizes and _can_grow(sample):
        longer = next(filter(_in_its_first_dtype(sample).is_valid_for, _longer_shapes(sample)), {})
    wider = _with_more_channels(sample) if resizes else {}
    kind = onnx_operands.kind_of(sample.node, sample.attributes)
    examples = hard_inputs.examples({sample.names[place]: sample.examples[place] for place in sample.refilled})
    for dtype in (dtype for dtype in sample.dtypes if dtype in wanted):
        hard = hard_inputs.classes_for(kind, dtype, onnx_operands.multiplies(sample.node.op_type)) if refills else []
        on_its_own_shapes = [examples] if dtype == sample.own_dtype else []
        if not longer:
            on_its_own_shapes += hard
        elif on_its_own_shapes:
            on_its_own_shapes += hard[:1]
        if with_hard_inputs:
            on_its_own_shapes += [one for one in _own_classes(sample) if dtype in one.dtypes]
        variants = [_variant(sample, dtype, sample.name, {}, on_its_own_shapes)] if on_its_own_shapes else []
        if longer and hard:
            variants.append(_variant(sample, dtype, f"{sample.name}-longer", longer, hard))
        if wider and hard:
            variants.append(_variant(sample, dtype, f"{sample.name}-wider", wider, hard[:1]))
        if variants:
            yield OnnxCase(sample, dtype, variants)
