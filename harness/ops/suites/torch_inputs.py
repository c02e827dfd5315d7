"""The input classes and the variant of a torch sample."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ... import inputs
from ...core import dtypes
from ...core.tensor import Array
from ...inputs import Draw, Fill, InputClass, Operand
from ...inputs.roles import hides_scores
from ..case import Variant
from . import hard_inputs
from .hard_inputs import OpKind
from .torch_cases import Domain, TorchSample


def _is_sorted(values: Array) -> bool:
    return values.ndim > 0 and values.shape[-1] > 2 and bool((np.diff(values) >= 0).all())


def may_be_refilled(example: Array) -> bool:
    """False for floats whose values seem to mean something: masks, boundaries, probabilities and signs."""
    values = dtypes.widen(example)
    if not values.size or not np.isfinite(values).all() or hides_scores(values) or _is_sorted(values):
        return False
    return not (((values >= 0) & (values <= 1)).all() or (np.abs(values) == 1).all())


def _positive(fill: Fill, draw: Draw) -> Array:
    return np.asarray(np.abs(fill(draw)))


def _within(domain: Domain, fill: Fill, draw: Draw) -> Array:
    return domain(dtypes.cast(fill(draw), draw.dtype))


def _fitted_to(sample: TorchSample, input_class: InputClass) -> InputClass:
    """An operand after the first that has no negative example, such as a variance, gets no negative value."""
    first, *others = [name for name in sample.examples if name in sample.refilled]
    rest = inputs.normal.fill if sample.has_an_order else input_class.rest or input_class.fill
    fills: dict[str, Fill] = {
        name: partial(_positive, rest) if (dtypes.widen(sample.examples[name]) >= 0).all() else rest for name in others
    }
    if sample.domain:
        fills[first] = partial(_within, sample.domain, input_class.fill)
    return input_class.but(**fills)


def hard_classes(sample: TorchSample, dtype: str) -> list[InputClass]:
    classes = hard_inputs.classes_for(sample.kind, dtype, multiplies=sample.kind is not OpKind.MOVES)
    if dtype in dtypes.INTEGERS and not sample.takes_large_integers:
        classes = classes[:1]
    return [_fitted_to(sample, one) for one in classes] if sample.refilled else []


def examples_of(sample: TorchSample) -> InputClass:
    return hard_inputs.examples({name: sample.examples[name] for name in sample.refilled})


def _operand(sample: TorchSample, name: str) -> Operand:
    example = sample.examples[name]
    if name in sample.refilled:
        return Operand(example.shape)
    return Operand(example.shape, inputs.given(example), example.dtype.name, name in sample.weights)


def variant_of(sample: TorchSample, classes: Sequence[InputClass]) -> Variant:
    operands = {name: _operand(sample, name) for name in sample.examples}
    return Variant(sample.name).changed(operands=operands, attributes={"call": str(sample.call)}).on(*classes)
