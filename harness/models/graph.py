"""An ONNX model, opened for reading. Its weights stay where they are until a node needs them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from ..core import dtypes
from ..core.errors import UsageError
from ..core.tensor import Array
from ..lookalikes import refuse_lfs_pointer

_SPILL_BYTES = 32 << 20
_SMALL = 1 << 16
_MOST_WIDENED = 24 << 20


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from the scope around them."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)} | {
            n for inner in graph.node for n in inner.output
        }
        used = [*(name for inner in graph.node for name in reads(inner)), *(value.name for value in graph.output)]
        names += [name for name in used if name not in own]
    return list(dict.fromkeys(names))


def label(node: onnx.NodeProto) -> str:
    return str(node.name or f"{node.op_type} -> {next(filter(None, node.output), '')}")


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in values.items()}


def dtype_of(element_type: int) -> str:
    return helper.tensor_dtype_to_np_dtype(element_type).name


def _tensors(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[TensorProto]:
    yield from getattr(graph, "initializer", ())
    for sparse in getattr(graph, "sparse_initializer", ()):
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        for inner in subgraphs(node):
            yield from _tensors(inner)


def weights_in(model: onnx.ModelProto) -> list[TensorProto]:
    """Every tensor that the model stores, in its subgraphs and attributes too."""
    return [tensor for graph in (model.graph, *model.functions) for tensor in _tensors(graph)]


def _external_file(tensor: TensorProto, path: Path) -> Path:
    try:
        info = external_data_helper.ExternalDataInfo(tensor)
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    file = (path.parent / info.location).resolve()
    # A hub's cache links a model and its data into one other folder, which is as good as their own.
    if not any(file.is_relative_to(folder) for folder in (path.parent.resolve(), path.resolve().parent)):
        raise UsageError(
            f"{path}: the external data of {tensor.name!r}, {info.location}, lies outside the model's folder"
        )
    if not file.is_file():
        raise UsageError(f"{path}: the external data file {info.location} is missing")
    refuse_lfs_pointer(file)
    if (info.offset or 0) + (info.length or 0) > file.stat().st_size:
        raise UsageError(f"{path}: the external data file {info.location} is truncated")
    return file


def _spilled(model: onnx.ModelProto, folder: Path) -> onnx.ModelProto:
    """With its large weights in a file, so that no copy of the model, here or in a worker, holds them again."""
    with (folder / "weights.bin").open("wb") as file:
        for tensor in model.graph.initializer:
            if math.prod(tensor.dims) > _SMALL and (data := tensor.raw_data):
                file.seek(-file.tell() % 4096, 1)
                external_data_helper.set_external_data(tensor, "weights.bin", file.tell(), len(data))
                file.write(data)
                tensor.ClearField("raw_data")
    return onnx.load_from_string(model.SerializeToString())  # a message gives back no memory while it lives


def load(path: Path, spill_to: Path | None = None) -> Graph:
    try:
        refuse_lfs_pointer(path)
        model = onnx.load_from_string(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise UsageError(f"{path} is truncated, or not an ONNX model") from None
    if not model.graph.output or not model.opset_import:
        raise UsageError(f"{path} is truncated, or not an ONNX model: it has no outputs or no opset")
    external = {_external_file(t, path) for t in weights_in(model) if t.data_location == TensorProto.EXTERNAL}
    if not external and spill_to and path.stat().st_size > _SPILL_BYTES:
        spill_to.mkdir()
        return Graph(_spilled(model, spill_to), spill_to, path.name, [path])
    return Graph(model, path.parent.absolute() if external else None, path.name, [path, *external])


class Graph:
    def __init__(self, model: onnx.ModelProto, folder: Path | None, name: str, files: Sequence[Path] = ()) -> None:
        """`folder` holds the external data, if there is any. `files` are the user's."""
        self.files = files
        self._arrays: dict[str, Array] = {}
        self._widened: dict[str, Array] = {}
        self._room = _MOST_WIDENED
        self.untouched = model
        self.folder = folder
        self.name = name
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        self.model = model
        self.opsets = {"" if one.domain == "ai.onnx" else one.domain: one.version for one in model.opset_import}
        self.constants: dict[str, TensorProto] = {tensor.name: tensor for tensor in model.graph.initializer}
        self.nodes = []
        for node in model.graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t
            else:
                self.nodes.append(node)
        self.inputs = [value for value in model.graph.input if value.name not in self.constants]
        self.outputs = [value.name for value in model.graph.output]
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.nodes = self._sorted()

    def _sorted(self) -> list[onnx.NodeProto]:
        """Converters append their casts at the end, and runtimes take that."""
        known = {*self.constants, *(value.name for value in self.inputs)}
        ordered: list[onnx.NodeProto] = []
        open_nodes: set[int] = set()
        done: set[int] = set()
        stack = self.nodes[::-1]
        while stack:
            node = stack[-1]
            waiting = [name for name in reads(node) if name not in known]
            if waiting and (id(node) in open_nodes or not all(name in self.producers for name in waiting)):
                raise UsageError(f"{self.name}: nothing computes {waiting[0]!r} before {label(node)} needs it")
            open_nodes.add(id(node))
            stack += [self.producers[name] for name in waiting]
            if not waiting and id(stack.pop()) not in done:
                done.add(id(node))
                ordered.append(node)
                known.update(node.output)
        for name in set(self.outputs) - known:
            raise UsageError(f"{self.name}: nothing computes the output {name!r}")
        return ordered

    def array(self, tensor: TensorProto) -> Array:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        assert self.folder is not None
        info = external_data_helper.ExternalDataInfo(tensor)
        size, file = math.prod(tensor.dims), self.folder / info.location
        if dtype.itemsize == 1 and info.length and info.length < size:  # several values to a byte
            with file.open("rb") as stream:
                stream.seek(info.offset or 0)
                return numpy_helper.to_array(
                    TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=stream.read(info.length))
                )
        try:
            return (
                np.asarray(np.memmap(file, dtype, "r", info.offset or 0, (size,))).reshape(tensor.dims)
                if size
                else np.empty(tensor.dims, dtype)
            )
        except ValueError:
            raise UsageError(f"{self.name}: the external data file {info.location} is truncated") from None

    def constant(self, name: str) -> Array:
        tensor = self.constants[name]
        if name not in self._arrays and (
            tensor.data_location == TensorProto.EXTERNAL or math.prod(tensor.dims) > _SMALL
        ):
            return self.array(tensor)  # a mapping that is dropped gives its pages back
        return self._arrays[name] if name in self._arrays else self._arrays.setdefault(name, self.array(tensor))

    def operand(self, name: str) -> Array:
        """A constant, in float64 while there is room to keep it so: a graph is run many times over."""
        if name not in self._widened:
            array = self.constant(name)
            if array.dtype.name not in dtypes.FLOATS or array.size > min(self._room, _MOST_WIDENED // 8):
                return array
            self._widened[name] = dtypes.widen(array)
            self._room -= array.size
        return self._widened[name]

    @cached_property
    def consumers(self) -> Mapping[str, list[onnx.NodeProto]]:
        found: dict[str, list[onnx.NodeProto]] = {}
        for node in self.nodes:
            for name in reads(node):
                found.setdefault(name, []).append(node)
        return found

    @cached_property
    def types(self) -> dict[str, str]:
        """The dtype of each tensor that ONNX can infer, in subgraphs too; "" for a sequence or another container."""
        weights = [helper.make_tensor_value_info(name, t.data_type, None) for name, t in self.constants.items()]
        inputs = [
            helper.make_tensor_value_info(v.name, v.type.tensor_type.elem_type, None)
            if v.type.HasField("tensor_type")
            else v
            for v in self.inputs
        ]
        bare = helper.make_model(
            helper.make_graph(self.nodes, "types", [*inputs, *weights], []), opset_imports=self.model.opset_import
        )
        try:
            pending = [onnx.shape_inference.infer_shapes(bare).graph]
        except onnx.shape_inference.InferenceError:
            pending = [bare.graph]
        values = [*self.model.graph.output]
        while pending:
            graph = pending.pop()
            values += [*graph.input, *graph.value_info, *graph.output]
            values += [helper.make_tensor_value_info(t.name, t.data_type, None) for t in graph.initializer]
            pending += [inner for node in graph.node for inner in subgraphs(node)]
        kinds = {
            value.name: (value.type.WhichOneof("value"), value.type.tensor_type.elem_type)
            for value in values
            if value.type.ByteSize()
        }
        return {
            name: dtype_of(element) if element else ""
            for name, (kind, element) in kinds.items()
            if element or kind != "tensor_type"
        }
