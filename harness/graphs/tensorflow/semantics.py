"""What a node of a TensorFlow graph means: TensorFlow's own op in float64."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.context import context
from tensorflow.python.eager.execute import execute

from ...core.arithmetic import Sums
from ...core.exact import Effort, Exact
from ...core.tensor import Array
from ...references import reductions
from ...references._base import Tensor
from ...worker.backend import GRAPH_DEF
from ..graph import (
    Computation,
    Evaluation,
    Graph,
    InputsRejected,
    Node,
    NoReference,
    RunBody,
    Semantics,
    Shape,
    Trait,
    Value,
    traits_in,
)
from ..values import as_numpy, in_torch, is_float, widened_array

_OPS_BY_TRAIT = {
    Trait.MOVES: """Abs BatchToSpaceND BroadcastTo ConcatV2 DepthToSpace ExpandDims Fill GatherNd GatherV2 Identity
        IdentityN Max MaxPool Maximum Min Minimum MirrorPad Neg OneHot Pack Pad PadV2 Relu Relu6 Reshape ReverseV2
        Select SelectV2 Slice SpaceToBatchND SpaceToDepth Split SplitV Squeeze StopGradient StridedSlice Tile TopKV2
        Transpose Unpack ZerosLike""",
    Trait.COPIES: "Identity StopGradient",
    Trait.CASTS: "Cast",
    Trait.COMPARES: "Equal Greater GreaterEqual IsInf IsNan Less LessEqual NotEqual Where",
    Trait.FINDS_SPECIALS: "IsInf IsNan",
    Trait.STEPS: "Ceil Floor FloorDiv FloorMod Round Sign",
    Trait.BOUNDS: "Maximum Minimum",
    Trait.SLICES: "Slice StridedSlice",
    Trait.ROUNDS_ONCE: "Add AddV2 BiasAdd Cast Ceil Floor Mul Round Sign Sub",
    Trait.MULTIPLIES: "BatchMatMulV2 Conv2D Conv2DBackpropInput Conv3D DepthwiseConv2dNative Einsum MatMul",
    Trait.SUMS: "AddN Cumsum Range Sum",
    Trait.SCALES: "FusedBatchNormV3 Mul RealDiv",
    Trait.NORMALIZES_BY_CONSTANTS: "FusedBatchNormV3",
    Trait.READS_SHAPE: "Rank Shape Size",
    Trait.MAY_SKIP_ZEROS: "ResizeArea ResizeBicubic ResizeBilinear ScaleAndTranslate",
}
_EXACT = Trait.MOVES | Trait.COMPARES | Trait.STEPS | Trait.READS_SHAPE | Trait.CASTS
_RANKS = ("Max", "MaxPool", "Min", "TopKV2")
"""What these ops make of a NaN depends on the kernel."""
_SUMS: Mapping[str, Callable[[Tensor, list[int], Mapping[str, Any]], Exact]] = {
    "Cumsum": lambda x, axes, given: reductions.cum_sum(x, axes[0], given["exclusive"], given["reverse"]),
    "Mean": lambda x, axes, given: reductions.reduce_mean(x, axes, given["keep_dims"]),
    "Sum": lambda x, axes, given: reductions.reduce_sum(x, axes, given["keep_dims"]),
}
"""The catalogue's references, which have written scales."""
_NO_SUCH_KERNEL = (
    "No OpKernel",
    "Could not find device",
    "not in the list of allowed",
    "not in list of allowed",
    "was expected to be a",
)


def traits_of(op: str) -> Trait:
    return traits_in(_OPS_BY_TRAIT, op)


def computation_of(operation: Any) -> Computation | None:
    """None for an op that rounds once at most. The traced shapes say how many terms its sums have."""
    traits = traits_of(operation.type)
    if (
        traits & (_EXACT | Trait.ROUNDS_ONCE)
        or operation.type in _SUMS
        or not operation.inputs
        or not operation.outputs
    ):
        return None
    result, *operands = (one.shape.num_elements() or 1 for one in (operation.outputs[0], *operation.inputs))
    terms, multiplies = max(max(operands) // result, 1), bool(traits & Trait.MULTIPLIES)
    if "exclusive" in attributes_of(operation) and operation.inputs[0].shape.rank:  # it runs along an axis
        terms = max(length or 1 for length in operation.inputs[0].shape)
    if multiplies and len(operands) > 1 and operation.inputs[1].shape.rank:
        terms = max(terms, operands[1] // (operation.inputs[1].shape[-1] or 1))
    sums = Sums.PRODUCTS if multiplies else Sums.REDUCTIONS
    factors = (0, 1) if multiplies else ()
    return Computation(terms, sums, factors, adds_its_operands=terms > 1, stores_its_steps=not multiplies)


def attributes_of(operation: Any) -> dict[str, Any]:
    return {one.name: operation.get_attr(one.name) for one in operation.op_def.attr}


def calls_a_function(operation: Any) -> bool:
    return any(one.type == "func" for one in operation.op_def.attr)


def _called(operation: Any, operands: Sequence[Array], in_float64: bool) -> list[Array]:
    """It goes through eager mode's own entry, since the functions of tf.raw_ops rename inputs and attributes."""

    def wide(dtype: Any) -> Any:
        return tf.float64 if in_float64 and dtype.is_floating else dtype

    def encoded(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [encoded(name, item) for item in value]
        if not isinstance(value, tf.DType):
            return value
        is_a_narrow_cast = name == "DstT" and value.size <= 2
        return (value if is_a_narrow_cast else wide(value)).as_datatype_enum

    attributes = [part for name, value in attributes_of(operation).items() for part in (name, encoded(name, value))]
    with tf.device("/CPU:0"):
        tensors = [tf.constant(x.astype(wide(one.dtype).as_numpy_dtype)) for x, one in zip(operands, operation.inputs)]
        outputs = execute(operation.type.encode(), len(operation.outputs), tensors, tuple(attributes), context())
    return [widened_array(np.asarray(output.numpy())) for output in outputs]


def _outputs(operation: Any, operands: Sequence[Array]) -> list[Array]:
    """An op that has no float64 kernel, as a resize or a fused norm, runs in its own type."""
    for in_float64 in (True, False):
        try:
            return _called(operation, operands, in_float64)
        except tf.errors.OpError as error:
            if not any(words in str(error) for words in _NO_SUCH_KERNEL):
                raise InputsRejected.because(str(error)[:160]) from None
    raise NoReference(f"TensorFlow has no kernel for {operation.type} on a CPU")


class TensorFlowSemantics(Semantics):
    format = GRAPH_DEF

    def evaluate(self, graph: Graph, node: Node, operands: Sequence[Value], effort: Effort, run: RunBody) -> Evaluation:
        operation: Any = node.native
        if calls_a_function(operation) or operation.op_def.is_stateful:
            raise NoReference(f"no reference for {node.op}")
        arrays = [np.asarray(operand) for operand in operands]
        if node.op in _RANKS and np.isnan(arrays[0]).any():
            raise NoReference(f"TensorFlow does not say how {node.op} ranks a NaN")
        values = _outputs(operation, arrays)
        if any(value.dtype.kind == "c" for value in values):
            raise NoReference(f"no reference for {node.op} in complex numbers")
        if node.op in _SUMS and is_float(arrays[0]) and arrays[0].ndim and arrays[1].size:
            exact = _SUMS[node.op](in_torch(arrays[0]), arrays[1].ravel().tolist(), attributes_of(operation))
            return Evaluation([as_numpy(exact, operation.outputs[0].dtype.name)])
        is_scaled = effort is not Effort.NONE and not node.has(_EXACT)
        exacts = [Exact(value, value if is_scaled and value.dtype.kind == "f" else 0.0) for value in values]
        outputs = [
            as_numpy(replace(exact, dtype=one.dtype.name), "float32") for exact, one in zip(exacts, operation.outputs)
        ]
        return Evaluation(outputs, guessed=() if node.has(_EXACT) else range(len(outputs)))

    def shapes(self, graph: Graph, node: Node, shapes: Mapping[str, Shape], known: Mapping[str, Array]) -> list[Shape]:
        operation: Any = node.native
        traced = [one.shape for one, name in zip(operation.outputs, node.outputs) if name]
        if not all(shape.is_fully_defined() for shape in traced):
            raise NoReference("its shapes depend on values")
        return [tuple(shape) for shape in traced]
