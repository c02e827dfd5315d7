"""What the operands of an ONNX op are for, and so which of them can take other values and other dtypes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from ... import inputs
from ...core import dtypes
from ...core.tensor import Array
from ...graphs.graph import Trait
from ...graphs.onnx import traits
from ...graphs.onnx.building import element_type
from ...inputs import Draw, Fill
from .hard_inputs import OpKind

Schema = onnx.defs.OpSchema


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
_WITH_CHANNELS = _names("BatchNormalization Conv ConvTranspose InstanceNormalization")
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


def formal(schema: Schema, place: int) -> Schema.FormalParameter:
    return schema.inputs[min(place, len(schema.inputs) - 1)]


def takes(schema: Schema, place: int, dtype: str) -> bool:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})" in formal(schema, place).types


def data_places(node: onnx.NodeProto, schema: Schema | None, values: Sequence[Array | None]) -> list[int]:
    """The operands that may hold any values. They all have the dtype of the first, which is the one under test."""
    sizes = traits.size_places(node.op_type, node.input)
    free = [place for place, value in enumerate(values) if value is not None and place not in sizes]
    if schema is None:  # a runtime's own op
        return [place for place in free[:1] if dtypes.is_float(np.asarray(values[place]).dtype.name)]

    def is_data(place: int) -> bool:
        name = formal(schema, place).name
        is_a_class_weight = node.op_type.endswith("Loss") and name.startswith("weight")
        return not (name in _MEANINGFUL or name.endswith(("_scale", "_zero_point")) or is_a_class_weight)

    places = [] if node.op_type in _ALL_MEANINGFUL else list(filter(is_data, free))
    return [place for place in places if shares_the_dtype(schema, values, place, places[0])]


def shares_the_dtype(schema: Schema, values: Sequence[Array | None], place: int, first: int) -> bool:
    """Whether an operand has the first one's dtype by rule, or is a float that has it in this sample."""
    value, first_value = values[place], values[first]
    if value is None or first_value is None:
        return False
    if formal(schema, place).type_str == formal(schema, first).type_str:
        return True
    return value.dtype == first_value.dtype and (dtypes.is_float(value.dtype.name) or schema.name == "Pow")


def other_dtypes(schema: Schema, first: int) -> list[str]:
    """The dtypes of the operand at `first` in which the op has one right answer."""
    if schema.name in _IN_THEIR_OWN_DTYPE:
        return []
    names = dtypes.ALL_FLOATS if schema.name in _NEED_FLOATS else dtypes.NAMES
    has_float32_steps = "stash_type" in schema.attributes
    return [name for name in names if takes(schema, first, name) and not (name == "float64" and has_float32_steps)]


def kind_of(node: onnx.NodeProto, attributes: Mapping[str, object]) -> OpKind:
    if node.op_type in _ORDERS:
        return OpKind.ORDERS
    if node.op_type in _REDUCES:
        return OpKind.REDUCES
    if traits.traits_of(node.op_type, attributes) & (Trait.MOVES | Trait.COMPARES | Trait.CASTS | Trait.READS_SHAPE):
        return OpKind.MOVES
    return OpKind.ELEMENTWISE if node.op_type in _ELEMENTWISE else OpKind.COMBINES


def has_fixed_shapes(node: onnx.NodeProto) -> bool:
    """Whether a table that comes with the sample is made for its lengths."""
    return node.op_type in ("ReverseSequence", "RotaryEmbedding")


def has_channels(node: onnx.NodeProto) -> bool:
    """Whether its second axis holds channels, of which its weights and statistics have one for each."""
    return node.op_type in _WITH_CHANNELS or node.op_type.endswith("Pool")


def writes_by_index(node: onnx.NodeProto) -> bool:
    return "Scatter" in node.op_type or node.op_type == "MaxUnpool"


def multiplies(op: str) -> bool:
    return op in _MULTIPLIES


def domain_of(op: str, place: int, dtype: str) -> Fill | None:
    """The fill of an operand that cannot take every value of an input class."""
    return _INTEGER_DOMAINS.get(op) if place == 1 and dtype in dtypes.INTEGERS else None
