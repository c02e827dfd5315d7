"""New models made from a graph. The user's files are never written."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx
from google.protobuf.message import Message
from onnx import TensorProto, helper, numpy_helper

from ..core import dtypes
from ..core.tensor import Array
from ..formats.onnx.building import element_type
from .graph import Graph, reads

_NEAR = 16
_SENDABLE = (*dtypes.NAMES, "uint16", "uint32", "uint64")


def _output(graph: Graph, name: str) -> onnx.ValueInfoProto:
    dtype = graph.types.get(name)
    return helper.make_tensor_value_info(name, element_type(dtype), None) if dtype else onnx.ValueInfoProto(name=name)


def can_expose(graph: Graph, name: str) -> bool:
    return bool(name) and graph.types.get(name, "float32") in _SENDABLE


def exposed(graph: Graph) -> onnx.ModelProto:
    """With every node's tensors as further outputs."""
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    model.graph.output.extend(
        _output(graph, name) for name in graph.producers if name not in graph.outputs and can_expose(graph, name)
    )
    return model


def ends(graph: Graph, nodes: Sequence[onnx.NodeProto]) -> tuple[list[str], list[str]]:
    """What these nodes take from the rest of the graph, constants apart, and what they give to it."""
    inside = {id(node) for node in nodes}
    made = {name: None for node in nodes for name in node.output if name}
    taken = {name: None for node in nodes for name in reads(node) if name not in made and name not in graph.constants}
    given = [
        n for n in made if n in graph.outputs or any(id(user) not in inside for user in graph.consumers.get(n, []))
    ]
    return list(taken), given or list(made)[-1:]


def leading_up_to(graph: Graph, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The node and its nearest ancestors, as many as any fusion takes, in the graph's order."""
    near = [node]
    for one in near:
        before = [graph.producers[name] for name in reads(one) if name in graph.producers]
        near += [other for other in before if len(near) < _NEAR and all(other is not known for known in near)]
    ids = set(map(id, near))
    return [one for one in graph.nodes if id(one) in ids]


def excerpt(
    graph: Graph,
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, Array],
    outputs: Iterable[str],
    whole: bool = False,
) -> onnx.ModelProto:
    """A model of these nodes alone. `whole` puts its weights inside it."""
    weights = []
    for name in dict.fromkeys(name for node in nodes for name in reads(node) if name in graph.constants):
        weight = TensorProto()
        weight.CopyFrom(numpy_helper.from_array(graph.constant(name)) if whole else graph.constants[name])
        weight.name = name
        weights.append(weight)
    fed = [helper.make_tensor_value_info(name, element_type(x.dtype.name), x.shape) for name, x in inputs.items()]
    body = helper.make_graph(nodes, "excerpt", fed, [_output(graph, name) for name in outputs], weights)
    return helper.make_model(body, opset_imports=graph.model.opset_import, ir_version=max(graph.model.ir_version, 4))


def in_float32(graph: Graph, keep: Collection[int]) -> onnx.ModelProto:
    """With the nodes at these indices in float32, and casts around each run of them."""
    nodes: list[onnx.NodeProto] = []
    wide: dict[str, str] = {}
    kept = {id(graph.nodes[index]) for index in keep}
    for original in graph.nodes:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        after = []
        for names, is_input in ((node.input, True), (node.output, False)) if id(original) in kept else ():
            for place, name in enumerate(names):
                if graph.types.get(name) not in dtypes.HALVES:
                    continue
                if is_input and name not in wide:
                    nodes.append(helper.make_node("Cast", [name], [f"{name}/float32"], to=TensorProto.FLOAT))
                elif not is_input and (
                    name in graph.outputs or any(id(n) not in kept for n in graph.consumers.get(name, []))
                ):
                    after.append(
                        helper.make_node("Cast", [f"{name}/float32"], [name], to=element_type(graph.types[name]))
                    )
                names[place] = wide.setdefault(name, f"{name}/float32")
        if node.op_type == "Cast" and node.output[0] != original.output[0]:
            next(attribute for attribute in node.attribute if attribute.name == "to").i = TensorProto.FLOAT
        nodes += [node, *after]
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    constants = [
        node for node in graph.model.graph.node if node.op_type == "Constant" and node.output[0] in graph.constants
    ]
    del model.graph.node[:], model.graph.value_info[:]
    model.graph.node.extend([*constants, *nodes])
    return model


def strip_metadata(message: Message) -> None:
    """Removes every doc string and metadata entry, at any depth. Exporters put source lines and paths there."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                strip_metadata(inner)
