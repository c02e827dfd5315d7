"""An ONNX node with example values: what its operands are for, and which can take other values and other dtypes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from ... import inputs
from ...core import dtypes
from ...core.tensor import Array
from ...graphs.graph import Port, Shape, Trait
from ...graphs.onnx import traits
from ...graphs.onnx.building import element_type
from ...graphs.onnx.semantics import attributes_of, schema_of
from ...graphs.values import is_float
from ...inputs import Draw, Fill, InputClass, Operand
from ...inputs.roles import hides_scores
from .hard_inputs import OpKind, classes_for

Schema = onnx.defs.OpSchema
Shapes = Mapping[int, Shape]
"""By the place of an operand."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MEANINGFUL = _names(
    "attn_mask batch_indices beta boxes condition constant_value cos_cache decay depth grid indices input_var "
    "iou_threshold max min offset ratio rois score_threshold sin_cache target_type var window"
)
"""By their names in the schemas, the operands whose values must keep some order, range or meaning."""
_ALL_MEANINGFUL = _names("BitCast DequantizePacked If Loop MelWeightMatrix NonMaxSuppression Pack Scan Unpack")
_IN_THEIR_OWN_DTYPE = _names("ConvInteger DequantizeLinear MatMulInteger QLinearConv QLinearMatMul")
_NEED_FLOATS = _names("Erf Gemm GridSample ReduceL2 ReduceLogSum ReduceLogSumExp Resize Shrink Upsample")
"""Their schemas take integers, and nothing says how their results are rounded."""
_ELEMENTWISE = _names(
    "Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Celu Cos Cosh "
    "Div Elu Erf Exp Expm1 Floor Gelu HardSigmoid HardSwish LeakyRelu Log Log1p Mish Mod Mul Not Or Pow PRelu "
    "Reciprocal Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Swish Tan Tanh ThresholdedRelu Xor"
)
_ORDERS = _names("ArgMax ArgMin GlobalMaxPool Hardmax MaxPool TopK Unique")
_REDUCES = _names("CumSum LogSoftmax Mean ReduceL1 ReduceLogSumExp ReduceMean ReduceSum ReduceSumSquare Softmax Sum")
_MULTIPLIES = _names("CumProd Div Einsum MatMul Mod Mul Pow PRelu ReduceProd ReduceSumSquare ScatterElements ScatterND")


def _divisors(draw: Draw) -> Array:
    signs = 1 if draw.dtype.startswith("u") else draw.signs()
    return np.asarray(signs * draw.rng.integers(2, 10, draw.shape))


_INTEGER_DOMAINS: Mapping[str, Fill] = {
    "BitShift": lambda draw: draw.rng.integers(0, 8 * dtypes.numpy_dtype(draw.dtype).itemsize, draw.shape),
    "Div": _divisors,
    "Mod": _divisors,
    "Pow": inputs.integers(0, 2),
}
"""The values of the second operand for which these ops are defined on any integers."""


def _formal(schema: Schema, place: int) -> Schema.FormalParameter:
    return schema.inputs[min(place, len(schema.inputs) - 1)]


def _has_the_same_type(schema: Schema, place: int, first: int) -> bool:
    return bool(_formal(schema, place).type_str == _formal(schema, first).type_str)


def takes(schema: Schema, place: int, dtype: str) -> bool:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})" in _formal(schema, place).types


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
    def schema(self) -> Schema | None:
        return schema_of(self.node.op_type, self.node.domain, self.opsets)

    @cached_property
    def examples(self) -> dict[int, Array]:
        """By their places. A tensor that the node reads twice is one operand, at its first place."""
        reads = list(self.node.input)
        given = {place: value for place, value in enumerate(self.values) if value is not None}
        return {place: value for place, value in given.items() if reads.index(reads[place]) == place}

    @property
    def attributes(self) -> Mapping[str, Any]:
        return attributes_of(self.node.attribute)

    def _shares_the_dtype(self, schema: Schema, place: int, first: int) -> bool:
        """Whether an operand has the first one's dtype by rule, or is a float that has it in this sample."""
        own, firsts = (np.asarray(self.values[one]).dtype.name for one in (place, first))
        has_it_here = own == firsts and (dtypes.is_float(own) or schema.name == "Pow")
        return has_it_here or _has_the_same_type(schema, place, first)

    @cached_property
    def _data(self) -> list[int]:
        """The operands that may hold any values. They all have the dtype of the first, which is the one under test."""
        op, schema = self.node.op_type, self.schema
        free = [place for place, value in enumerate(self.values) if value is not None and place not in self.sizes]
        if schema is None:  # a runtime's own op
            return [place for place in free[:1] if is_float(self.examples.get(place))]

        def is_data(place: int) -> bool:
            name = _formal(schema, place).name
            is_a_class_weight = op.endswith("Loss") and name.startswith("weight")
            return not (name in _MEANINGFUL or name.endswith(("_scale", "_zero_point")) or is_a_class_weight)

        data = [] if op in _ALL_MEANINGFUL else list(filter(is_data, free))
        return [place for place in data if place in self.examples and self._shares_the_dtype(schema, place, data[0])]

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
        """The dtypes in which it has one right answer. Its own comes first, if opdiff has that."""
        op, schema, others = self.node.op_type, self.schema, []
        if schema and self._data and op not in _IN_THEIR_OWN_DTYPE:
            names = dtypes.ALL_FLOATS if op in _NEED_FLOATS else dtypes.NAMES
            has_float32_steps = "stash_type" in schema.attributes
            taken = [name for name in names if takes(schema, self._data[0], name)]
            others = [name for name in taken if not (name == "float64" and has_float32_steps)]
        return [name for name in dict.fromkeys((self.own_dtype, *others)) if name in dtypes.NAMES]

    @property
    def kind(self) -> OpKind:
        op = self.node.op_type
        if op in _ORDERS:
            return OpKind.ORDERS
        if op in _REDUCES:
            return OpKind.REDUCES
        if traits.traits_of(op, self.attributes) & (Trait.MOVES | Trait.COMPARES | Trait.CASTS | Trait.READS_SHAPE):
            return OpKind.MOVES
        return OpKind.ELEMENTWISE if op in _ELEMENTWISE else OpKind.COMBINES

    def hard_classes(self, dtype: str) -> list[InputClass]:
        return classes_for(self.kind, dtype, multiplies=self.node.op_type in _MULTIPLIES)

    @cached_property
    def names(self) -> dict[int, str]:
        """The operands' names in the schema, numbered where one stands for several."""
        names = {place: _formal(self.schema, place).name if self.schema else "x" for place in self.examples}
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
        is_a_float_setting = not _has_the_same_type(self.schema, place, self._data[0]) and place not in self._data
        if is_a_float_setting and not dtypes.is_float(under_test):
            return own
        follows = self._shares_the_dtype(self.schema, place, self._data[0]) and takes(self.schema, place, under_test)
        return under_test if follows else own

    def example_as(self, place: int, under_test: str, shape: Shape) -> Array:
        """An operand's example in the dtype that it has in that check, with each axis repeated up to its length."""
        dtype = self.dtype_of(place, under_test)
        values = dtypes.cast(_clipped_to(self.examples[place], dtype), dtype)
        for axis, length in enumerate(shape):
            if length != values.shape[axis]:
                values = values.take(range(length), axis, mode="wrap")
        return values

    def operand(self, place: int, under_test: str, shape: Shape) -> Operand:
        dtype = self.dtype_of(place, under_test)
        if place in self.refilled and dtype == under_test:
            may_have_a_domain = place == 1 and dtype in dtypes.INTEGERS
            return Operand(shape, _INTEGER_DOMAINS.get(self.node.op_type) if may_have_a_domain else None)
        # Runtimes want to know sizes, axes, bounds and scales when they build.
        is_constant = place in self.weights or place in self.sizes or (self.examples[place].size == 1 and place > 0)
        return Operand(shape, inputs.given(self.example_as(place, under_test, shape)), dtype, is_constant)
