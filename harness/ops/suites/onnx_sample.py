"""An ONNX node with example values."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from ...core import dtypes
from ...core.tensor import Array
from ...graphs.graph import Port, Shape
from ...graphs.onnx import traits
from ...graphs.onnx.semantics import attributes_of, schema_of
from ...inputs.roles import hides_scores
from . import onnx_operands

Shapes = Mapping[int, Shape]
"""By the place of an operand."""


def _clipped_to(values: Array, dtype: str) -> Array:
    """The values within the dtype's range, since wrapping or overflowing would change what they mean."""
    if values.dtype.name == dtype or dtype == "bool":
        return values
    wide = values.astype(np.float64)
    if not dtypes.is_float(dtype):
        return wide.clip(*dtypes.integer_range(dtype))
    largest = dtypes.limits(dtype).max
    return np.where(np.isinf(wide), wide, wide.clip(-largest, largest))


@dataclass(frozen=True, eq=False)
class OnnxSample:
    op: str
    """The op's name as check ids spell it."""
    name: str
    """The name of its variant."""
    node: onnx.NodeProto
    opsets: Mapping[str, int]
    values: Sequence[Array | None]
    """One for each of the node's inputs."""
    outputs: Sequence[Port]
    weights: Collection[int] = ()
    """The places of the operands that a model stores."""
    is_of_a_model: bool = False
    """A sample from a model keeps its opset and its shapes, which are what matters there."""

    @cached_property
    def schema(self) -> onnx.defs.OpSchema | None:
        return schema_of(self.node.op_type, self.node.domain, self.opsets)

    @cached_property
    def examples(self) -> dict[int, Array]:
        """By their places. A tensor that the node reads twice is one operand, at its first place."""
        inputs = list(self.node.input)
        given = {place: value for place, value in enumerate(self.values) if value is not None}
        return {place: value for place, value in given.items() if inputs.index(inputs[place]) == place}

    @property
    def attributes(self) -> Mapping[str, Any]:
        return attributes_of(self.node.attribute)

    @cached_property
    def _data(self) -> list[int]:
        places = onnx_operands.data_places(self.node, self.schema, self.values)
        return [place for place in places if place in self.examples]

    @cached_property
    def refilled(self) -> list[int]:
        """The places of the operands that get the input classes."""
        varying = [place for place in self._data if place not in self.weights]
        return [
            place for place in varying if not (self.is_of_a_model and hides_scores(dtypes.widen(self.examples[place])))
        ]

    @property
    def own_dtype(self) -> str:
        if self._data:
            return self.examples[self._data[0]].dtype.name
        names = [*(port.dtype for port in self.outputs), *(value.dtype.name for value in self.examples.values())]
        return next((name for name in names if name in dtypes.ALL_FLOATS), names[0])

    @property
    def dtypes(self) -> list[str]:
        """The dtypes in which it can be checked. Its own comes first, if opdiff has that."""
        others = onnx_operands.other_dtypes(self.schema, self._data[0]) if self.schema and self._data else []
        return [name for name in dict.fromkeys((self.own_dtype, *others)) if name in dtypes.NAMES]

    @cached_property
    def names(self) -> dict[int, str]:
        """The operands' names in the schema, numbered where one stands for several."""
        names = {
            place: onnx_operands.formal(self.schema, place).name if self.schema else "x" for place in self.examples
        }
        written = list(names.values())
        return {place: name if written.count(name) == 1 else f"{name}{place}" for place, name in names.items()}

    @cached_property
    def sizes(self) -> list[int]:
        """The places of the operands that give sizes."""
        return traits.size_places(self.node.op_type, self.node.input)

    def dtype_of(self, place: int, under_test: str) -> str:
        own = self.examples[place].dtype.name
        if under_test == self.own_dtype or self.schema is None or place in self.sizes:
            return own
        first = self._data[0]
        if not onnx_operands.shares_the_dtype(self.schema, self.values, place, first):
            return own
        formal, first_formal = onnx_operands.formal(self.schema, place), onnx_operands.formal(self.schema, first)
        has_the_same_type = formal.type_str == first_formal.type_str
        is_a_float_setting = not has_the_same_type and place not in self._data
        if is_a_float_setting and not dtypes.is_float(under_test):
            return own
        return under_test if onnx_operands.takes(self.schema, place, under_test) else own

    def example_as(self, place: int, under_test: str, shape: Shape) -> Array:
        """An operand's example in the dtype that it has in that check, with each axis repeated up to its length."""
        dtype = self.dtype_of(place, under_test)
        values = dtypes.cast(_clipped_to(self.examples[place], dtype), dtype)
        for axis, length in enumerate(shape):
            if length != values.shape[axis]:
                values = values.take(range(length), axis, mode="wrap")
        return values
