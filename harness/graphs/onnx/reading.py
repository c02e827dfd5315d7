"""From an ONNX model to a `Graph`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from opdiff.references.onnx_nodes import dtype_of

from ...core.errors import UsageError
from ..graph import Constant, Graph, Node, Port, in_order
from . import traits, weights
from .semantics import OnnxSemantics, attributes_of, opsets_of, schema_of
from .weights import bodies_of


def stored_tensors(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    """The initializers, and the tensors of Constant nodes."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    return tensors | {node.output[0]: node.attribute[0].t for node in graph.node if is_stored_tensor(node)}


def is_stored_tensor(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and [attribute.name for attribute in node.attribute] == ["value"]


def port_of(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else value.type.WhichOneof("value") or ""
    if not tensor.HasField("shape"):
        return Port(value.name, dtype)
    dims = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in tensor.shape.dim
    )
    return Port(value.name, dtype, tuple(dims))


def _dtypes_in(values: Iterable[onnx.ValueInfoProto]) -> dict[str, str]:
    dtypes = {}
    for value in values:
        if value.type.tensor_type.elem_type:
            dtypes[value.name] = dtype_of(value.type.tensor_type.elem_type)
        elif value.type.WhichOneof("value") not in (None, "tensor_type"):
            dtypes[value.name] = ""
    return dtypes


class _Reader:
    def __init__(self, model: onnx.ModelProto, name: str, folder: Path | None) -> None:
        self.name = name
        self.folder = folder
        self.semantics = OnnxSemantics(opsets_of(model))

    def _node(self, proto: onnx.NodeProto, name: str, constants: Mapping[str, Constant]) -> Node:
        op, inputs = proto.op_type, tuple(proto.input)
        attributes = self.semantics.defaults(op, proto.domain) | attributes_of(proto.attribute)
        for key, value in attributes.items():
            if isinstance(value, TensorProto):
                attributes[key] = weights.read(value, self.folder).tolist()
        schema = schema_of(op, proto.domain, self.semantics.opsets)
        # Sorted backwards, an If's then_branch comes before its else_branch.
        bodies = sorted(bodies_of(proto).items(), reverse=True)
        return Node(
            name=name,
            op=op,
            inputs=inputs,
            outputs=tuple(proto.output),
            attributes=attributes,
            definition=f"{op}-{schema.since_version}" if schema else f"{proto.domain}.{op}",
            case=traits.case_of(op),
            native=proto,
            traits=traits.traits_of(op, attributes),
            bodies={key: replace(self.graph(body, constants), is_a_body=True) for key, body in bodies},
            shape_operands=traits.size_places(op, inputs),
            indices=traits.index_places(op, inputs, attributes, constants),
        )

    def graph(self, proto: onnx.GraphProto, outer_constants: Mapping[str, Constant]) -> Graph:
        """The graph knows only its constants' dtypes so far."""
        constants = {
            name: Constant(dtype_of(tensor.data_type), tuple(tensor.dims), partial(weights.read, tensor, self.folder))
            for name, tensor in stored_tensors(proto).items()
        }
        visible = ChainMap(constants, dict(outer_constants))
        nodes: dict[str, Node] = {}
        for node in proto.node:
            if not is_stored_tensor(node):
                is_named = node.name and node.name not in nodes
                name = node.name if is_named else f"{node.op_type} -> {next(filter(None, node.output), len(nodes))}"
                nodes[name] = self._node(node, name, visible)
        return Graph(
            name=self.name,
            inputs=[port_of(value) for value in proto.input if value.name not in constants],
            outputs=[value.name for value in proto.output],
            nodes=in_order(list(nodes.values()), self.name),
            constants=constants,
            dtypes={name: constant.dtype for name, constant in constants.items()},
            semantics=self.semantics,
        )


def _with_inferred_types(model: onnx.ModelProto, nodes: Sequence[Node]) -> onnx.GraphProto:
    """The graph without weights or shapes. Exporters declare wrong shapes, and the weights would only be copied."""
    stored = stored_tensors(model.graph)
    inputs = [helper.make_tensor_value_info(name, tensor.data_type, None) for name, tensor in stored.items()]
    for value in model.graph.input:
        if value.name not in stored:
            element_type = value.type.tensor_type.elem_type
            inputs.append(helper.make_tensor_value_info(value.name, element_type, None) if element_type else value)
    protos = [node.native for node in nodes if isinstance(node.native, onnx.NodeProto)]
    bare = helper.make_model(helper.make_graph(protos, "types", inputs, []), opset_imports=model.opset_import)
    try:
        return onnx.shape_inference.infer_shapes(bare).graph
    except onnx.shape_inference.InferenceError:
        return bare.graph


def _add_dtypes(graph: Graph, inferred: onnx.GraphProto) -> None:
    graph.dtypes.update(_dtypes_in((*inferred.input, *inferred.value_info, *inferred.output)))
    by_outputs = {tuple(node.output): node for node in inferred.node}
    for node in graph.nodes:
        for key, body in node.bodies.items():
            body.dtypes.update({name: graph.dtypes[name] for name in body.captured if name in graph.dtypes})
            _add_dtypes(body, bodies_of(by_outputs[node.outputs])[key])


def graph_of(model: onnx.ModelProto, name: str, folder: Path | None) -> Graph:
    """`model` has no local functions, and `folder` holds its external data."""
    graph = _Reader(model, name, folder).graph(model.graph, {})
    if graph.captured:
        missing = graph.captured[0]
        readers = graph.consumers.get(missing)
        what = f"{missing!r} before {readers[0].name} needs it" if readers else f"the output {missing!r}"
        raise UsageError(f"{name}: nothing computes {what}")
    graph.dtypes.update(_dtypes_in(model.graph.output))
    _add_dtypes(graph, _with_inferred_types(model, graph.nodes))
    return graph
