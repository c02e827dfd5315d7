"""New ONNX models, made from the nodes of one that was read."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import onnx
from google.protobuf.message import Message
from onnx import TensorProto, helper, numpy_helper

from ...core import dtypes
from ..graph import Graph, Node
from ..model_file import Part
from .building import element_type
from .reading import is_stored_tensor
from .semantics import proto_of

_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4


def _copy_of(node: Node) -> onnx.NodeProto:
    proto = onnx.NodeProto()
    proto.CopyFrom(proto_of(node))
    proto.output[:] = node.outputs
    return proto


def _output(name: str, dtype: str | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), None) if dtype else onnx.ValueInfoProto(name=name)


def part_of(model: onnx.ModelProto, graph: Graph, stored: Mapping[str, TensorProto], part: Part) -> onnx.ModelProto:
    weights = [numpy_helper.from_array(array, name) for name, array in part.as_constants.items()]
    for name in dict.fromkeys(name for node in part.nodes for name in node.reads if name in stored):
        weight = TensorProto()
        weight.CopyFrom(stored[name])
        weight.name = name
        weights.append(weight)

    # The model's own inputs and outputs stay as they are declared: runtimes choose kernels and fusions by that.
    declared_inputs = {value.name: value for value in model.graph.input}
    declared_outputs = {value.name: value for value in model.graph.output}
    inputs = [
        declared_inputs.get(name) or helper.make_tensor_value_info(name, element_type(array.dtype.name), array.shape)
        for name, array in part.inputs.items()
    ]
    originals = {name: original for node in part.nodes for name, original in zip(node.outputs, proto_of(node).output)}
    outputs = [declared_outputs.get(name) or _output(name, graph.dtypes.get(originals[name])) for name in part.outputs]
    body = helper.make_graph([_copy_of(node) for node in part.nodes], "part", inputs, outputs, weights)
    ir_version = max(model.ir_version, _FIRST_IR_WITH_PLAIN_INITIALIZERS)
    return helper.make_model(body, opset_imports=model.opset_import, ir_version=ir_version)


def _with_casts(graph: Graph, kept: Collection[Node]) -> Iterator[onnx.NodeProto]:
    """The graph's nodes in order. The kept ones compute in float32, with a cast wherever they meet the others."""

    def halves(names: Collection[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if graph.dtypes.get(name) in dtypes.HALVES]

    widened: set[str] = set()
    for node in graph.nodes:
        proto = _copy_of(node)
        if node not in kept:
            yield proto
            continue
        inputs, outputs = halves(node.inputs), halves(node.outputs)
        wide = {name: f"{name}/float32" for name in (*inputs, *outputs)}
        for name in inputs:
            if name not in widened:
                yield helper.make_node("Cast", [name], [wide[name]], to=TensorProto.FLOAT)
        widened.update(wide)

        proto.input[:] = [wide.get(name, name) for name in node.inputs]
        proto.output[:] = [wide.get(name, name) for name in node.outputs]
        for attribute in proto.attribute:
            if node.op == "Cast" and attribute.name == "to" and outputs:
                attribute.i = TensorProto.FLOAT
        yield proto

        for name in outputs:
            is_needed_in_half = name in graph.outputs or any(user not in kept for user in graph.consumers.get(name, ()))
            if is_needed_in_half:
                yield helper.make_node("Cast", [wide[name]], [name], to=element_type(graph.dtypes[name]))


def in_float32(model: onnx.ModelProto, graph: Graph, kept: Collection[Node]) -> onnx.ModelProto:
    mixed = onnx.ModelProto()
    mixed.CopyFrom(model)
    del mixed.graph.node[:], mixed.graph.value_info[:]
    mixed.graph.node.extend(node for node in model.graph.node if is_stored_tensor(node))
    mixed.graph.node.extend(_with_casts(graph, set(kept)))
    return mixed


def strip_metadata(message: Message) -> None:
    """Removes every doc string and metadata entry, at any depth. Exporters put source lines and paths there."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                strip_metadata(inner)
