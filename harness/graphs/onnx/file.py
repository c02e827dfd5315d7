"""An ONNX file, and the new models that are made from its nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, helper, numpy_helper
from onnx.inliner import inline_local_functions

from ...core import dtypes
from ...core.errors import UsageError
from ...core.lookalikes import refuse_lfs_pointer
from ..graph import Graph, Node, Port
from ..model_file import Executable, Part
from . import reading, weights
from .building import element_type
from .semantics import proto_of

_SPILL_BYTES = 32 << 20
_MOST_INLINE_BYTES = 1 << 30

_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4


def _copy_of(node: Node) -> onnx.NodeProto:
    proto = onnx.NodeProto()
    proto.CopyFrom(proto_of(node))
    proto.output[:] = node.outputs
    return proto


def _output(name: str, dtype: str | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), None) if dtype else onnx.ValueInfoProto(name=name)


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


def _strip_metadata(message: Message) -> None:
    """Removes every doc string and metadata entry, at any depth. Exporters put source lines and paths there."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                _strip_metadata(inner)


def _executable(model: onnx.ModelProto, folder: Path | None) -> Executable:
    return Executable(np.frombuffer(model.SerializeToString(), np.uint8), folder)


class OnnxFile:
    def __init__(
        self,
        model: onnx.ModelProto,
        name: str,
        folder: Path | None,
        given: Executable | None = None,
        files: Sequence[Path] = (),
    ) -> None:
        """`folder` holds the external data of `model`."""
        self._model = inline_local_functions(model) if model.functions else model
        self._folder = folder
        self._given = given
        self._stored = reading.stored_tensors(self._model.graph)
        self.files = files
        self.graph = reading.graph_of(self._model, name, folder)

    @property
    def output_ports(self) -> list[Port]:
        return [reading.port_of(value) for value in self._model.graph.output]

    def as_given(self) -> Executable:
        return self._given or _executable(self._model, self._folder)

    def _model_of(self, part: Part) -> onnx.ModelProto:
        model, graph, stored = self._model, self.graph, self._stored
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
            declared_inputs.get(name)
            or helper.make_tensor_value_info(name, element_type(array.dtype.name), array.shape)
            for name, array in part.inputs.items()
        ]
        originals = {
            name: original for node in part.nodes for name, original in zip(node.outputs, proto_of(node).output)
        }
        outputs = [
            declared_outputs.get(name) or _output(name, graph.dtypes.get(originals[name])) for name in part.outputs
        ]
        body = helper.make_graph([_copy_of(node) for node in part.nodes], "part", inputs, outputs, weights)
        ir_version = max(model.ir_version, _FIRST_IR_WITH_PLAIN_INITIALIZERS)
        return helper.make_model(body, opset_imports=model.opset_import, ir_version=ir_version)

    def executable(self, part: Part) -> Executable:
        return _executable(self._model_of(part), self._folder)

    def _take_weights_inside(self, model: onnx.ModelProto) -> None:
        for tensor in weights.external_tensors(model):
            tensor.CopyFrom(numpy_helper.from_array(weights.read(tensor, self._folder), tensor.name))

    def shareable(self, part: Part) -> Executable:
        model = self._model_of(part)
        self._take_weights_inside(model)
        _strip_metadata(model)
        return _executable(model, None)

    def with_float32(self, nodes: Collection[Node]) -> OnnxFile:
        mixed = onnx.ModelProto()
        mixed.CopyFrom(self._model)
        del mixed.graph.node[:], mixed.graph.value_info[:]
        mixed.graph.node.extend(node for node in self._model.graph.node if reading.is_stored_tensor(node))
        mixed.graph.node.extend(_with_casts(self.graph, set(nodes)))
        return OnnxFile(mixed, self.graph.name, self._folder)

    def save(self, path: Path) -> None:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        is_large = sum(constant.nbytes for constant in self.graph.constants.values()) > _MOST_INLINE_BYTES
        self._take_weights_inside(model)
        onnx.save(model, path, "protobuf", save_as_external_data=is_large, location=f"{path.name}.data")


def _parsed(path: Path) -> onnx.ModelProto:
    if path.suffix.lower() == ".xml":
        raise UsageError(f"opdiff does not read OpenVINO's .xml; give the model from which {path} was converted")
    try:
        refuse_lfs_pointer(path)
        model = onnx.load_from_string(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise UsageError(f"{path} is truncated, or not an ONNX model") from None
    if not model.graph.output or not model.opset_import:
        raise UsageError(f"{path} is truncated, or not an ONNX model: it has no outputs or no opset")
    return model


def load(path: Path, scratch: Path | None = None) -> OnnxFile:
    """`scratch` is a folder to make, if the backend can read this machine's files."""
    model = _parsed(path)
    external = weights.external_files(model, path)
    folder = None
    if external:
        folder = weights.folder_without_links(external, path.parent, scratch) if scratch else path.parent.absolute()
    original = Executable(np.memmap(path, np.uint8, "r"), folder)
    if scratch and not external and path.stat().st_size > _SPILL_BYTES:
        model, folder = weights.spilled(model, scratch), scratch
    return OnnxFile(model, path.name, folder, original, [path, *external.values()])
