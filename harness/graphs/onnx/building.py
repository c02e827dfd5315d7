"""The `op` that ONNX builders are handed: `op.Gelu(x, approximate="tanh")` adds a node and returns its output."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...core import dtypes
from ...core.tensor import Array

OPSET = 23


class NoSuchOp(AttributeError):
    """ONNX has no op of that name in the opset."""


class TypeNotAllowed(Exception):
    """ONNX does not define the op for a dtype."""

    def __init__(self, op: str, parameter: str, dtype: str, opset: int) -> None:
        super().__init__(f"ONNX's {op} (opset {opset}) does not take {dtype} as {parameter}")
        self.dtype = dtype


@dataclass(frozen=True)
class Symbol:
    """A tensor in the graph."""

    name: str
    type: onnx.TypeProto

    @property
    def dtype(self) -> str:
        return helper.tensor_dtype_to_np_dtype(self.type.tensor_type.elem_type).name

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(d.dim_value if d.HasField("dim_value") else None for d in self.type.tensor_type.shape.dim)


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(dtypes.numpy_dtype(dtype))


class OnnxBuilder:
    """As a node's input, a Python float takes the dtype of the node's first tensor, and an int or a list is int64.

    `outputs=n` asks for several outputs. To build for an older opset, set `op.opset` before the first node.
    """

    def __init__(self, name: str, opset: int = OPSET) -> None:
        self.opset = opset
        self._name = name
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[Symbol] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def input(self, name: str, dtype: str, shape: Sequence[int]) -> Symbol:
        self._inputs.append(Symbol(name, helper.make_tensor_type_proto(element_type(dtype), shape)))
        return self._inputs[-1]

    def constant(self, values: Any, dtype: str, name: str = "") -> Symbol:
        array: Array = dtypes.cast(values, dtype)
        name = name or f"constant_{len(self._constants)}"
        self._constants[name] = numpy_helper.from_array(array, name)
        return Symbol(name, helper.make_tensor_type_proto(element_type(dtype), array.shape))

    def stored_as(self, weight: Symbol, dtype: str) -> Symbol:
        """A constant in a type that holds its values and that no operand can have, such as int4."""
        return self.constant(numpy_helper.to_array(self._constants.pop(weight.name)), dtype, weight.name)

    def cast(self, value: Symbol, dtype: str) -> Symbol:
        """Cast, unless the value has that dtype already."""
        return value if value.dtype == dtype else self.Cast(value, to=element_type(dtype))

    def quantized(self, value: Symbol, scale: float, dtype: str) -> Symbol:
        """Through a symmetric QuantizeLinear and DequantizeLinear."""
        stored = {"qint8": "int8", "qint16": "int16", "float8": "float8_e4m3fn"}[dtype]
        grid = self.constant(scale, "float32"), self.constant(0, stored)
        dequantized: Symbol = self.DequantizeLinear(self.QuantizeLinear(value, *grid), *grid)
        return dequantized

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if not op[0].isupper() or not onnx.defs.has(op, self.opset):
            raise NoSuchOp(f"ONNX has no op {op!r} in opset {self.opset}")
        return lambda *inputs, outputs=1, **attributes: self._add(op, inputs, outputs, attributes)

    def _add(self, op: str, given: Sequence[Any], count: int, attributes: dict[str, Any]) -> Any:
        schema = onnx.defs.get_schema(op, self.opset)
        like = next((value.dtype for value in given if isinstance(value, Symbol) and value.dtype != "bool"), "float32")
        inputs = [self._symbol(value, like) for value in given]
        while inputs and inputs[-1] is None:
            inputs.pop()
        for index, value in enumerate(inputs):
            parameter = schema.inputs[min(index, len(schema.inputs) - 1)]
            if value is not None and _type_text(value) not in parameter.types:
                raise TypeNotAllowed(op, parameter.name, value.dtype, self.opset)
        name = f"{op}_{len(self._nodes)}"
        names = [f"{name}_{index}" for index in range(count)]
        node = helper.make_node(op, [value.name if value else "" for value in inputs], names, name)
        node.attribute.extend(self._attributes(schema, attributes))
        types = {value.name: value.type for value in inputs if value}
        data = {name: self._constants[name] for name in types if name in self._constants}
        opsets = [helper.make_opsetid("", self.opset)]
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
        self._nodes.append(node)
        # An op that is defined as a function may have no inference of its own; it keeps its input's type.
        results = [Symbol(name, inferred.get(name) or types[node.input[0]]) for name in names]
        return results[0] if count == 1 else results

    def _attributes(self, schema: onnx.defs.OpSchema, settings: dict[str, Any]) -> Iterator[onnx.AttributeProto]:
        for key, setting in settings.items():
            declared = schema.attributes.get(key)
            # An opset from before an attribute existed behaves as if it were 0.
            is_implied = declared is None and self.opset != OPSET and not setting
            if setting is None or is_implied:
                continue
            if declared is not None and declared.type == onnx.defs.OpSchema.AttrType.FLOAT:
                setting = float(setting)
            elif isinstance(setting, bool):
                setting = int(setting)
            yield helper.make_attribute(key, setting)

    def _symbol(self, value: Any, like: str) -> Symbol | None:
        if value is None or isinstance(value, Symbol):
            return value
        if isinstance(value, (np.ndarray, np.generic)):
            return self.constant(value, value.dtype.name)
        return self.constant(value, like if np.asarray(value).dtype.kind == "f" else "int64")

    def model(self, outputs: Symbol | Sequence[Symbol]) -> onnx.ModelProto:
        declared = []
        for output in [outputs] if isinstance(outputs, Symbol) else outputs:
            if not isinstance(output, Symbol):
                raise TypeError(f"the builder returned a {type(output).__name__}, not the output of a node")
            declared.append(helper.make_value_info(output.name, output.type))
        inputs = [helper.make_value_info(value.name, value.type) for value in self._inputs]
        graph = helper.make_graph(self._nodes, self._name, inputs, declared, list(self._constants.values()))
        opsets = [helper.make_opsetid("", self.opset)]
        # The oldest IR version that holds the opset, since runtimes refuse one that is newer than they are.
        model = helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
        onnx.checker.check_model(model, full_check=True)
        return model


def _type_text(value: Symbol) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()})"
