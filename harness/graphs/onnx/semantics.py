"""What ONNX's nodes mean: opdiff's own reference where there is one, and otherwise ONNX's evaluator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opdiff.references import fused_nodes, onnx_nodes
from opdiff.references._effort import scales_with

from ...core import dtypes
from ...core.errors import UsageError
from ...core.exact import INDEX, Effort, Exact, Leeway
from ...core.numerics import magnitudes, rms
from ...core.tensor import Array
from .. import wide_products
from ..graph import (
    Evaluation,
    Graph,
    Grid,
    InputsRejected,
    Node,
    NoReference,
    QuantizedWeight,
    RunBody,
    Shape,
    Trait,
    Value,
)
from ..values import as_numpy, for_a_reference, is_array, is_float, widened
from . import control_flow, evaluator
from .building import element_type

_STANDARD = ("", "ai.onnx")
_DRAWING = ("Bernoulli", "Multinomial", "Random")
_REFERENCES_TAKE = (*dtypes.NAMES, "uint16", "uint32")
_UINT8_STEPS = 255
_WEIGHT_PLACES: Mapping[str, tuple[int, int | None, int]] = {
    "DequantizeLinear": (0, 1, 2),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (3, 4, 5)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (1, None, 3)),
}
"""By op, the places of the integers, of their scale and of their zero point."""


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {"" if opset.domain in _STANDARD else opset.domain: opset.version for opset in model.opset_import}


def schema_of(op: str, domain: str, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    domain = "" if domain in _STANDARD else domain
    version = opsets.get(domain, 1)
    return onnx.defs.get_schema(op, version, domain) if onnx.defs.has(op, version, domain) else None


def attributes_of(attributes: Iterable[onnx.AttributeProto]) -> dict[str, Any]:
    """The attributes that are not graphs, with their bytes as text."""

    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return [decoded(item) for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {one.name: decoded(helper.get_attribute_value(one)) for one in attributes if not one.HasField("g")}


def _default_attributes(op: str, domain: str, opsets: Mapping[str, int]) -> dict[str, Any]:
    schema = schema_of(op, domain, opsets)
    declared = schema.attributes.values() if schema else ()
    return attributes_of(attribute.default_value for attribute in declared if attribute.default_value.name)


def proto_of(node: Node) -> onnx.NodeProto:
    assert isinstance(node.native, onnx.NodeProto)
    return node.native


def _is_random(node: Node, operands: Sequence[Value]) -> bool:
    if node.op == "Dropout" and len(operands) > 2 and is_array(operands[2]):
        return bool(operands[2].any() and np.any(operands[1] != 0))
    return node.op.startswith(_DRAWING)


def _dtype_name(value: Value) -> str:
    """The name is empty for a sequence, and for an operand that is left out."""
    return value.dtype.name if is_array(value) else ""


def _interpolates_integers(node: Node, output: Array) -> bool:
    return node.op == "Resize" and output.dtype.kind == "i" and node.attributes["mode"] != "nearest"


def _by_control_flow(node: Node, operands: Sequence[Value], run: RunBody) -> list[Value]:
    try:
        return control_flow.OPS[node.op](node, operands, run)
    except UsageError:
        raise
    except ValueError as error:
        raise InputsRejected.because(str(error)) from error


def _guessed_scale(node: Node, value: Array) -> Array:
    size = magnitudes(value)
    if node.op in ("DFT", "STFT"):  # every output adds up all the inputs
        return np.asarray(size + size.max(initial=0.0))
    return np.asarray(size + rms(value))


def _along_axis(node: Node, parameter: Array, x: Array) -> Array:
    """A quantizer's scale or zero point, in a shape that broadcasts to its input."""
    axis, block_size = node.attributes.get("axis", 1), node.attributes.get("block_size", 0)
    assert isinstance(axis, int) and isinstance(block_size, int)
    axis %= max(x.ndim, 1)
    parameter = dtypes.widen(parameter)
    if block_size:
        return np.asarray(parameter.repeat(block_size, axis).take(range(x.shape[axis]), axis))
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis)) if parameter.size > 1 else parameter.reshape(())


class OnnxSemantics:
    format = "onnx"

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.opsets = opsets
        self.defaults = cache(partial(_default_attributes, opsets=opsets))
        self._evaluator_of = cache(lambda node: evaluator.Evaluator(proto_of(node), opsets))
        self._attributes = cache(lambda node: attributes_of(proto_of(node).attribute))
        """The attributes that the file spells out."""

    def _at_their_defaults(self, node: Node) -> set[str]:
        """The attributes that nobody needs to read, since the file spells out what they would be anyway."""
        defaults = self.defaults(node.op, proto_of(node).domain)
        return {key for key, value in self._attributes(node).items() if key in defaults and value == defaults[key]}

    def _by_reference(self, node: Node, operands: Sequence[Value], types: Sequence[str], effort: Effort) -> list[Exact]:
        """The node's first outputs, or none if the references do not cover it."""
        domain = proto_of(node).domain
        table = onnx_nodes.OPS if domain in _STANDARD and node.op in onnx_nodes.OPS else fused_nodes.OPS
        takes_operands = all(x is None or (is_array(x) and x.dtype.name in _REFERENCES_TAKE) for x in operands)
        if node.op not in table or domain not in (*_STANDARD, "com.microsoft") or not takes_operands:
            return []
        tensors = [for_a_reference(operand) for operand in operands]
        opset = self.opsets.get("", 1)
        attributes, unread = self._attributes(node), self._at_their_defaults(node)
        call = onnx_nodes.Call(node.op, tensors, types, attributes, opset, unread, len(node.outputs))
        try:
            with scales_with(effort):
                return onnx_nodes.evaluate(call, table)
        except (onnx_nodes.NotCovered, NotImplementedError):
            return []
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:  # how torch refuses operands
            raise InputsRejected.because(str(error)[:160]) from error

    def _in_blocks(self, node: Node, operands: Sequence[Value], types: Sequence[str], effort: Effort) -> list[Exact]:
        x, weight, *biases = operands
        assert is_array(weight)
        is_transposed = node.attributes.get("transB")
        blocks = []
        for block, bias in wide_products.column_blocks(weight.T if is_transposed else weight, biases):
            blocks += self._by_reference(node, [x, block.T if is_transposed else block, *bias], types, effort)
        return [wide_products.joined(blocks)] if blocks else []

    def _by_own_reference(
        self, node: Node, operands: Sequence[Value], types: Sequence[str], effort: Effort
    ) -> list[Exact]:
        first, second = [*operands, None, None][:2]
        if node.op == "Gather" and is_array(first) and is_array(second) and first.dtype.name in _REFERENCES_TAKE:
            try:  # an embedding table is not worth widening
                return [Exact(dtypes.widen(np.take(first, second, self._attributes(node).get("axis", 0))))]
            except IndexError as error:
                raise InputsRejected.because(str(error)) from error
        if node.op in ("MatMul", "Gemm") and wide_products.is_a_large_matrix(second):
            return self._in_blocks(node, operands, types, effort)
        return self._by_reference(node, operands, types, effort)

    def _by_evaluator(self, node: Node, operands: Sequence[Value], types: Sequence[str]) -> list[Value]:
        set_by_the_file = self._attributes(node).keys() - self._at_their_defaults(node)
        if unread := set_by_the_file.intersection(evaluator.UNREAD.get(node.op, ())):
            raise NoReference(f"no reference for {node.op} with the attribute {min(unread)}")
        return self._evaluator_of(node)(operands, types)

    def evaluate(self, graph: Graph, node: Node, operands: Sequence[Value], effort: Effort, run: RunBody) -> Evaluation:
        types = [graph.dtypes.get(name) or _dtype_name(operand) for name, operand in zip(node.inputs, operands)]
        float_type = next((dtype for dtype in types if dtype in dtypes.ALL_FLOATS), "float32")
        scaled = effort is not Effort.NONE
        outputs = []
        for exact, name in zip(self._by_own_reference(node, operands, types, effort), node.outputs):
            typed = replace(exact if scaled else Exact(exact.value), dtype=graph.dtypes.get(name) or exact.dtype)
            settled = as_numpy(typed, types[0] if types[0] in dtypes.INTEGERS else float_type)
            outputs.append(replace(settled, dtype="int64") if settled.dtype == INDEX else settled)
        has_every_wanted_output = not any(node.outputs[len(outputs) :])
        if has_every_wanted_output:
            return Evaluation(outputs)

        if node.bodies and node.op in control_flow.OPS:
            values = _by_control_flow(node, operands, run)
        else:
            values = self._by_evaluator(node, operands, types)
        is_exact = node.has(Trait.MOVES | Trait.COMPARES | Trait.STEPS | Trait.READS_SHAPE)
        guessed = range(0) if is_exact else range(len(outputs), len(node.outputs))
        for value, name in list(zip(values, node.outputs))[len(outputs) :]:
            own_dtype = float_type if is_float(value) else _dtype_name(value)
            wide = widened(value)
            scale = _guessed_scale(node, wide) if scaled and is_float(wide) and not is_exact else 0.0
            exact = Exact(wide, scale, dtype=graph.dtypes.get(name) or own_dtype)
            if is_array(wide) and _interpolates_integers(node, wide):  # ONNX does not say how those are rounded
                exact = replace(exact, leeway=(Leeway(True, wide - 1), Leeway(True, wide + 1)))
            outputs.append(exact)
        return Evaluation(outputs, guessed, is_random=_is_random(node, operands))

    def shapes(self, graph: Graph, node: Node, shapes: Mapping[str, Shape], known: Mapping[str, Array]) -> list[Shape]:
        proto = proto_of(node)
        schema = schema_of(node.op, proto.domain, self.opsets)
        if schema is None or node.bodies or not all(graph.dtypes.get(name) for name in node.reads):
            raise NoReference("ONNX cannot infer its shapes")
        types = {
            name: helper.make_tensor_type_proto(element_type(graph.dtypes[name]), shapes[name]) for name in node.reads
        }
        data = {
            name: numpy_helper.from_array(dtypes.cast(known[name], graph.dtypes[name]))
            for name in node.reads
            if name in known and graph.dtypes[name] in dtypes.NAMES
        }
        opsets = [helper.make_opsetid(domain, version) for domain, version in self.opsets.items()]
        try:
            inferred = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
            raise NoReference(str(error)) from error
        tensors = [inferred[name].tensor_type for name in node.writes if name in inferred]
        is_known = all(
            one.HasField("shape") and all(dim.HasField("dim_value") for dim in one.shape.dim) for one in tensors
        )
        if not is_known or len(tensors) < len(node.writes):
            raise NoReference("its shapes depend on values")
        return [tuple(dim.dim_value for dim in tensor.shape.dim) for tensor in tensors]

    def grid(self, graph: Graph, node: Node, operands: Sequence[Value]) -> Grid | None:
        x, scale, zero_point = [*operands, None, None][:3]
        if not is_float(x):
            return None
        if node.has(Trait.CALIBRATES):
            low, high = np.asarray(x.min(initial=0)), np.asarray(x.max(initial=0))
            return Grid(np.asarray((high - low) / _UINT8_STEPS), low, high)
        dtype = graph.dtypes.get(node.outputs[0], "")
        if not is_array(scale) or "int" not in dtype:
            return None
        step = _along_axis(node, scale, x)
        zero = _along_axis(node, zero_point, x) if is_array(zero_point) else 0
        lowest, highest = dtypes.integer_range(dtype)
        return Grid(step, np.asarray((lowest - zero) * step), np.asarray((highest - zero) * step))

    def quantized_weight(self, graph: Graph, node: Node) -> QuantizedWeight | None:
        places = _WEIGHT_PLACES.get(node.op, ())
        names = [node.inputs[place] if place is not None and place < len(node.inputs) else "" for place in places]
        if not names or not names[0] or not all(name in graph.constants for name in names if name):
            return None
        stored, scale, zero_point = (graph.constants[name].read() if name else None for name in names)
        if stored is None or "int" not in stored.dtype.name:
            return None

        def by_channel(parameter: Array) -> Array:
            if node.op == "DequantizeLinear":
                return _along_axis(node, parameter, stored)
            return dtypes.widen(parameter).reshape(-1, *[1] * (stored.ndim - 1 if "Conv" in node.op else 0))

        zero = 0.0 if zero_point is None else by_channel(zero_point.astype(np.float32))
        return QuantizedWeight(names[0], stored.astype(np.float64) - zero, None if scale is None else by_channel(scale))

    def first_arguments(self, node: Node, operands: Sequence[Value]) -> list[Value]:
        return control_flow.first_arguments(node, operands)
