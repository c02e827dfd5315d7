"""From the first subgraph of a .tflite to a `Graph`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...core import dtypes
from ...core.tensor import Array
from ..graph import Constant, Graph, Node, Port, Trait, in_order, traits_in
from . import traits
from .semantics import Native, Quantization, TfliteSemantics

_TYPES: dict[int, str] = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}
_OPS: dict[int, str] = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
_LONGEST_NAME = 60


def as_list(vector: Any) -> list[Any]:
    """The schema gives None for an empty vector."""
    if vector is None:
        return []
    return vector.tolist() if isinstance(vector, np.ndarray) else list(vector)


def op_of(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    if code.customCode:
        return str(code.customCode, errors="replace")
    return _OPS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")


def dtype_of(tensor: Any) -> str:
    """Integers of 4 bits are read as int8."""
    return _TYPES.get(tensor.type, "unknown").replace("int4", "int8")


def quantization_of(tensor: Any) -> Quantization | None:
    how = tensor.quantization
    if how is None or not as_list(how.scale) or "int" not in dtype_of(tensor):
        return None
    trailing = len(as_list(tensor.shape)) - 1 - how.quantizedDimension
    shape = (-1, *[1] * max(trailing, 0)) if len(how.scale) > 1 else ()
    zero_point = np.resize(as_list(how.zeroPoint) or [0], len(how.scale))
    return Quantization(np.array(how.scale, np.float64).reshape(shape), zero_point.astype(np.float64).reshape(shape))


def _stored(tensor: Any, data: Array) -> Array:
    shape = as_list(tensor.shape)
    if tensor.type == schema.TensorType.INT4:  # two to a byte, the low half first
        halves = np.stack([data.view(np.int8) << 4, data.view(np.int8)], -1) >> 4
        return halves.ravel()[: math.prod(shape)].reshape(shape)
    return np.frombuffer(data.tobytes(), dtypes.numpy_dtype(dtype_of(tensor)), math.prod(shape)).reshape(shape)


def tensor_names(model: Any) -> list[str]:
    """Inputs and outputs have their signature's names. A converter joins the names of all that it has fused."""
    signature = next((one for one in as_list(model.signatureDefs) if one.subgraphIndex == 0), None)
    declared = [*as_list(signature.outputs), *as_list(signature.inputs)] if signature else []
    ends = {one.tensorIndex: one.name for one in declared}
    subgraph, names = model.subgraphs[0], dict[int, str]()
    results = [index for operator in as_list(subgraph.operators) for index in as_list(operator.outputs)]
    taken: set[str] = set()
    for index in dict.fromkeys((*ends, *as_list(subgraph.inputs), *results, *range(len(subgraph.tensors)))):
        written = ends.get(index) or subgraph.tensors[index].name or b"tensor"
        name = written.decode(errors="replace").partition(";")[0][-_LONGEST_NAME:]
        names[index] = f"{name}#{index}" if name in taken else name
        taken.add(name)
    return [names[index] for index in range(len(subgraph.tensors))]


class _Reader:
    def __init__(self, model: Any, names: Sequence[str]) -> None:
        self.model = model
        self.tensors = model.subgraphs[0].tensors
        self.names = names
        self.dtypes = {name: dtype_of(tensor) for name, tensor in zip(names, self.tensors)}
        self.nodes: list[Node] = []
        self.inner: set[str] = set()
        self.constants: dict[str, Constant] = {}
        written = {index for operator in as_list(model.subgraphs[0].operators) for index in as_list(operator.outputs)}
        for index, (name, tensor) in enumerate(zip(names, self.tensors)):
            data, shape = model.buffers[tensor.buffer].data, tuple(as_list(tensor.shape))
            is_given = index in written or index in as_list(model.subgraphs[0].inputs)
            dtype = self.dtypes[name]
            if is_given or tensor.sparsity is not None or dtype not in dtypes.SENDABLE:
                continue
            if data is not None and len(data):
                self.constants[name] = Constant(dtype, shape, partial(_stored, tensor, data))
            elif not tensor.isVariable:
                self.constants[name] = Constant(dtype, shape, partial(np.zeros, shape, dtype))

    def _add_quantizer(self, name: str, trait: Trait, source: str, result: str, native: Native) -> None:
        op, case = ("QUANTIZE", "quantize_linear") if trait is Trait.QUANTIZES else ("DEQUANTIZE", "dequantize_linear")
        assert native.quantization
        attributes = {key: value.tolist() for key, value in vars(native.quantization).items()}
        self.nodes.append(Node(name, op, (source,), (result,), attributes, op, case, native, trait))

    def _inside(self, name: str) -> str:
        self.inner.add(name)
        self.dtypes[name] = "float32"
        return name

    def _operand(self, name: str, operator: Any, place: int, index: int) -> str:
        if index < 0:
            return ""
        how = quantization_of(self.tensors[index])
        if how is None:
            return self.names[index]
        inner = self._inside(f"{name}/input {place}")
        self._add_quantizer(inner, Trait.DEQUANTIZES, self.names[index], inner, Native(operator, [None], how))
        return inner

    def _tables(self, op: str, inputs: Sequence[int], options: dict[str, Any]) -> dict[int, int | None]:
        if op not in traits.TABLES:
            return {}
        place, table_place = traits.TABLES[op]
        table = self.constants.get(self.names[inputs[table_place]])
        if table is None:
            return {place: None}
        return {place: min(table.shape) if op == "GATHER_ND" else table.shape[options.get("axis", 0)]}

    def add(self, operator: Any) -> None:
        op, inputs, outputs = op_of(self.model, operator), as_list(operator.inputs), as_list(operator.outputs)
        name = self.names[outputs[0]] if outputs else f"{op}#{len(self.nodes)}"
        given = quantization_of(self.tensors[inputs[0]]) if inputs and inputs[0] >= 0 else None
        made = [quantization_of(self.tensors[index]) for index in outputs]
        if op == "DEQUANTIZE" and self.names[inputs[0]] in self.constants:
            self.inner.add(name)  # XNNPACK widens it once, for the ops that read it, and never fills the tensor
        if (op == "QUANTIZE" and given is None) or (op == "DEQUANTIZE" and given is not None):
            trait = Trait.DEQUANTIZES if given else Trait.QUANTIZES
            self._add_quantizer(name, trait, self.names[inputs[0]], name, Native(operator, outputs, given or made[0]))
            return
        operands = tuple(self._operand(name, operator, place, index) for place, index in enumerate(inputs))
        results = tuple(
            self._inside(f"{self.names[i]}/unrounded") if how else self.names[i] for i, how in zip(outputs, made)
        )
        held = vars(operator.builtinOptions) if operator.builtinOptions else {}
        options = {key: as_list(value) if isinstance(value, np.ndarray) else value for key, value in held.items()}
        own_traits = Trait.CASTS | Trait.ROUNDS_ONCE if op == "DEQUANTIZE" else traits_in(traits.OPS_BY_TRAIT, op)
        has_integer_weights = any(quantization_of(self.tensors[index]) for index in inputs if index >= 0)
        is_hybrid = bool(own_traits & Trait.MULTIPLIES) and has_integer_weights and not any(made)
        native = Native(operator, [None if how else index for index, how in zip(outputs, made)], None, is_hybrid)
        node = Node(
            name=name,
            op=op,
            inputs=operands,
            outputs=results,
            attributes=options,
            definition=op,
            case=traits.CASES.get(op, op.lower()),
            native=native,
            traits=own_traits,
            shape_operands=[place for place in traits.SIZES.get(op, ()) if place < len(operands) and operands[place]],
            indices=self._tables(op, inputs, options),
        )
        self.nodes.append(node)
        for index, result, how in zip(outputs, results, made):
            if how:
                output = self.names[index]
                self._add_quantizer(
                    f"{output}/quantized", Trait.QUANTIZES, result, output, Native(operator, [index], how)
                )

    def port(self, index: int) -> Port:
        tensor = self.tensors[index]
        dims = as_list(tensor.shapeSignature) or as_list(tensor.shape)
        return Port(self.names[index], dtype_of(tensor), tuple(dim if dim >= 0 else "" for dim in dims))


def graph_of(model: Any, names: Sequence[str], name: str) -> Graph:
    reader, subgraph = _Reader(model, names), model.subgraphs[0]
    for operator in as_list(subgraph.operators):
        reader.add(operator)
    return Graph(
        name=name,
        inputs=[reader.port(index) for index in as_list(subgraph.inputs)],
        outputs=[names[index] for index in as_list(subgraph.outputs)],
        nodes=in_order(reader.nodes, name),
        constants=reader.constants,
        dtypes=reader.dtypes,
        semantics=TfliteSemantics(),
        inner=frozenset(reader.inner),
    )
