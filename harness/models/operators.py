"""One node in float64: by opdiff's own reference where there is one, and otherwise by ONNX's evaluator."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from opdiff.references import fused_nodes, onnx_nodes

from ..core import dtypes
from ..core.exact import INDEX, Exact
from ..oracle.settling import as_numpy
from .graph import attributes

_MOVES = """Abs Clip Compress Concat Constant ConstantOfShape DepthToSpace Dropout Expand Flatten Gather GatherElements
GatherND GlobalMaxPool Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Slice SpaceToDepth Split
Squeeze Tile TopK Transpose Trilu Unsqueeze Where"""
MOVES = frozenset(_MOVES.split())
"""Ops that round nothing."""
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
RANDOM = "its result is random"
_DRAWING = ("Bernoulli", "Multinomial", "Random")
_ON_STORED_TYPES = (
    "Bit",
    "DynamicQuantizeLinear",
    "QLinear",
    "ConvInteger",
    "QuantizeLinear",
    "DequantizeLinear",
    "Cast",
)
_WIDENS = (*dtypes.NAMES, "uint16", "uint32")
_BLOCK = 1 << 22


class NoReference(Exception):
    pass


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray)


def is_float(value: Any) -> bool:
    return is_array(value) and value.dtype.name in dtypes.ALL_FLOATS


def wide(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(wide, value)]
    plain = (
        is_array(value)
        and (is_float(value) or value.dtype.kind in "iu")
        and value.dtype.name not in ("float64", "int64")
    )
    return dtypes.widen(value) if plain else value


def _tensor(array: Any) -> Any:
    import torch

    with warnings.catch_warnings(action="ignore"):  # that a weight is read-only; no reference writes to one
        return None if array is None else torch.from_numpy(np.require(wide(array), requirements="C"))


def _by_ours(node: onnx.NodeProto, operands: Sequence[Any], types: Sequence[str], opset: int) -> list[Exact] | None:
    is_standard = node.domain in ("", "ai.onnx")
    table = onnx_nodes.OPS if is_standard and node.op_type in onnx_nodes.OPS else fused_nodes.OPS
    usable = all(x is None or (is_array(x) and x.dtype.name in _WIDENS) for x in operands)
    if node.op_type not in table or not (is_standard or node.domain == "com.microsoft") or not usable:
        return None
    call = onnx_nodes.Call(node.op_type, [*map(_tensor, operands)], types, attributes(node), opset)
    try:
        return onnx_nodes.evaluate(call, table)
    except onnx_nodes.NotCovered:
        return None


def _product(node: onnx.NodeProto, operands: Sequence[Any], types: Sequence[str], opset: int, scaled: bool) -> Exact:
    """A MatMul or a Gemm with a matrix, a few columns at a time: a large weight gets no whole float64 copy."""
    a, weight, *bias = operands
    transposed = attributes(node).get("transB")
    terms, columns = weight.shape[::-1] if transposed else weight.shape
    step, parts = max(_BLOCK // max(terms, 1), 1), []
    for start in range(0, max(columns, 1), step):
        some = slice(start, start + step)
        block = weight[some] if transposed else weight[:, some]
        added = [c if c is None or c.shape[-1:] != (columns,) else c[..., some] for c in bias]
        if node.op_type == "MatMul" and not scaled:
            parts.append(Exact(_tensor(a) @ _tensor(block)))
        else:
            parts += _by_ours(node, [a, block, *added], types, opset) or []

    def joined(field: str) -> Any:
        return np.concatenate([np.broadcast_to(getattr(one, field), one.value.shape) for one in parts], -1)

    return parts[0] if len(parts) == 1 else Exact(joined("value"), joined("scale"), joined("stored"))


def _by_onnx(
    node: onnx.NodeProto, operands: Sequence[Any], types: Sequence[str], opsets: Mapping[str, int]
) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    training = (
        node.op_type == "Dropout"
        and len(operands) > 2
        and operands[2] is not None
        and operands[2].any()
        and np.any(operands[1] != 0)
    )
    if node.op_type.startswith(_DRAWING) or training:
        raise NoReference(RANDOM)

    def stored(x: Any, dtype: str) -> Any:
        return dtypes.cast(x, dtype) if is_array(x) and dtype and x.dtype.name != dtype else x

    as_stored = [stored(x, dtype) for x, dtype in zip(operands, types)]
    # Integers keep their own types, and so does everything for an op whose meaning depends on them.
    widened = [wide(x) if is_float(x) or isinstance(x, list) else own for x, own in zip(operands, as_stored)]
    problem: Exception = NotImplementedError()
    for given in ([] if node.op_type.startswith(_ON_STORED_TYPES) else [widened]) + [as_stored]:
        try:
            feed = {name: x for name, x in zip(node.input, given) if name}
            ends = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (feed, node.output))
            evaluator = ReferenceEvaluator(
                onnx.helper.make_graph([node], "node", next(ends), next(ends)), opsets=dict(opsets)
            )
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                results = iter(evaluator.run(None, feed))
            return [next(results) if name else None for name in node.output]
        except Exception as error:  # the evaluator's ops raise whatever numpy does
            problem = error
    raise NoReference(
        f"no reference for {node.domain} {node.op_type}".replace("  ", " ")
        if isinstance(problem, NotImplementedError)
        else f"ONNX's evaluator fails on it: {str(problem)[:120]}"
    )


def evaluate(
    node: onnx.NodeProto,
    operands: Sequence[Any],
    types: Sequence[str],
    output_types: Sequence[str | None],
    opsets: Mapping[str, int],
    scaled: bool,
) -> list[Exact]:
    """One Exact for each output, with its dtype in the model. Its scale is None where no reference knows it."""
    opset, ours = opsets.get("", 1), None
    if node.op_type == "Gather" and is_array(operands[0]):  # an embedding table is not worth widening
        ours = [Exact(wide(np.asarray(np.take(operands[0], operands[1], attributes(node).get("axis", 0)))))]
        ours = ours if ours[0].value.dtype.name in ("float64", "int64", "bool") else None
    elif node.op_type in ("MatMul", "Gemm") and is_float(operands[1]) and operands[1].ndim == 2 and opset > 6:
        ours = [_product(node, operands, types, opset, scaled)]
    else:
        ours = _by_ours(node, operands, types, opset)
    floats = next((dtype for dtype in types if dtype in dtypes.ALL_FLOATS), "float32")
    outputs = []
    for exact, dtype in zip(ours or [], output_types):
        typed = replace(exact if scaled else Exact(exact.value), dtype=dtype or exact.dtype)
        settled = as_numpy(typed, types[0] if types[0] in dtypes.INTEGERS else floats)
        outputs.append(replace(settled, dtype="int64") if settled.dtype == INDEX else settled)
    if any(node.output[len(outputs) :]):
        values = _by_onnx(node, operands, types, opsets)
        for value, dtype in list(zip(values, output_types))[len(outputs) :]:
            value = np.asarray(value) if isinstance(value, np.generic) else value
            own = (floats if is_float(value) else value.dtype.name) if is_array(value) else ""
            outputs.append(Exact(wide(value), 0.0 if node.op_type in MOVES else None, dtype=dtype or own))
    return outputs
